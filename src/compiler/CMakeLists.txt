file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
target_sources(lowland PRIVATE ${sources})

# Makes a file's text the string NAME of emit/library.h.
function(embed name path)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} bytes HEX)
    string(REGEX REPLACE "(..)" "\\\\x\\1" bytes "${bytes}")
    file(CONFIGURE OUTPUT ${name}.c CONTENT "const char ${name}[] = \"${bytes}\";\n")
    target_sources(lowland PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/${name}.c)
endfunction()

embed(c_library emit/c/library.inc)
embed(cuda_library emit/cuda/library.cu)
