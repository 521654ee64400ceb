# What C programs build against: the headers, the library and its pkg-config file.
include(GNUInstallDirs)

# The library's files share names such as `fail`, which would clash with a program's own. So the installed archive is
# one object, in which only the public names are global.
set(public ${PROJECT_BINARY_DIR}/public)
add_custom_command(
    OUTPUT ${public}/liblowland.a
    COMMAND ${CMAKE_COMMAND} -E make_directory ${public}
    COMMAND ${CMAKE_LINKER} -r --whole-archive $<TARGET_FILE:lowland> -o ${public}/lowland.o
    COMMAND ${CMAKE_OBJCOPY} --wildcard --keep-global-symbol=ll_* ${public}/lowland.o
    COMMAND ${CMAKE_AR} rcs ${public}/liblowland.a ${public}/lowland.o
    DEPENDS lowland
    VERBATIM)
add_custom_target(lowland_public ALL DEPENDS ${public}/liblowland.a)

# The paths are relative to the file, so they hold under any --prefix.
foreach(folder INCLUDEDIR BINDIR)
    file(RELATIVE_PATH to_${folder} ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_${folder}})
endforeach()
configure_file(cmake/lowland.pc.in lowland.pc @ONLY)

install(FILES ${public}/liblowland.a TYPE LIB COMPONENT c)
install(DIRECTORY include/lowland TYPE INCLUDE COMPONENT c)
install(FILES ${PROJECT_BINARY_DIR}/lowland.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig COMPONENT c)
