cmake_minimum_required(VERSION 3.20)
file(STRINGS pyproject.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(lowland VERSION ${version} LANGUAGES C)

option(LOWLAND_PYTHON "Build the CPython extension" ON)
option(LOWLAND_TESTS "Build the C tests" OFF)
set(LOWLAND_SANITIZE "" CACHE STRING "Sanitizers, as -fsanitize takes them")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
# Assertions guard against wrong answers, so they stay in release builds.
set(CMAKE_C_FLAGS_RELEASE "-O2")

add_compile_definitions(_GNU_SOURCE LOWLAND_VERSION="${PROJECT_VERSION}")
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wno-missing-field-initializers -ffp-contract=off)
if(LOWLAND_SANITIZE)
    add_compile_options(-fsanitize=${LOWLAND_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -g -O1)
    add_link_options(-fsanitize=${LOWLAND_SANITIZE})
endif()

find_package(Threads REQUIRED)
include(cmake/libraries.cmake)

add_library(lowland STATIC)
target_include_directories(lowland PUBLIC include src)
target_link_libraries(lowland PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m rt)

# Each folder of src/ adds its own sources to the library, or its own targets beside it.
file(GLOB parts CONFIGURE_DEPENDS src/*/CMakeLists.txt)
foreach(part ${parts})
    get_filename_component(folder ${part} DIRECTORY)
    add_subdirectory(${folder})
endforeach()

include(cmake/install.cmake)

if(LOWLAND_TESTS)
    enable_testing()
    add_subdirectory(tests/c)
endif()
