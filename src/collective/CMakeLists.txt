file(GLOB sources CONFIGURE_DEPENDS *.c)
target_sources(lowland PRIVATE ${sources})

function(add_collective_kernels isa)
    target_sources(lowland PRIVATE kernels/${isa}.c)
    set(options ${ARGN})
    if(NOT LOWLAND_SANITIZE)
        list(APPEND options -O3) # the integer loops are left to the vectoriser
    endif()
    set_source_files_properties(kernels/${isa}.c TARGET_DIRECTORY lowland PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

add_collective_kernels(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    add_collective_kernels(avx2 -mavx2 -mf16c)
    add_collective_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
endif()

add_executable(lowland-collective-timer timer/main.c)
target_link_libraries(lowland-collective-timer PRIVATE lowland)
install(TARGETS lowland-collective-timer DESTINATION lowland/bin COMPONENT python)
