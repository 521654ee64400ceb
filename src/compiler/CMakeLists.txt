file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
target_sources(lowland PRIVATE ${sources})

# Makes the text of some files the string NAME of emit/printer.h.
function(embed name)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
    foreach(path ${ARGN})
        file(READ ${path} bytes HEX)
        string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}0a")
        string(APPEND text "${bytes}")
    endforeach()
    file(CONFIGURE OUTPUT ${name}.c CONTENT "const char ${name}[] = \"${text}\";\n")
    target_sources(lowland PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
endfunction()

embed(cpu_helpers target/cpu/helpers.inc target/x86/helpers.inc)
embed(cuda_helpers target/cuda/helpers.cu)
