if(NOT LOWLAND_PYTHON)
    return()
endif()
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
python_add_library(_core MODULE WITH_SOABI ${sources})
target_link_libraries(_core PRIVATE lowland)

# A folder NAME with a bind.c becomes the submodule lowland._core.NAME (see binding.h).
file(GLOB entries CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */bind.c)
list(TRANSFORM entries REPLACE "(.*)/bind.c" "X(\\1)")
list(JOIN entries " " entries)
file(CONFIGURE OUTPUT parts.h CONTENT "#define BINDING_PARTS(X) ${entries}\n")
target_include_directories(_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

install(TARGETS _core DESTINATION lowland COMPONENT python)
