file(GLOB sources CONFIGURE_DEPENDS *.c client/*.c)
target_sources(lowland PRIVATE ${sources})

# All of the daemon but main() is a library, so that tests can reach its parts.
file(GLOB sources CONFIGURE_DEPENDS daemon/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(lowland_store_daemon STATIC ${sources})
target_link_libraries(lowland_store_daemon PUBLIC lowland)

option(LOWLAND_STORE_HTTP "Serve the store's metrics, if libmicrohttpd is installed" ON)
find_path(MICROHTTPD_INCLUDE_DIR microhttpd.h)
find_library(MICROHTTPD_LIBRARY microhttpd)
if(LOWLAND_STORE_HTTP AND MICROHTTPD_INCLUDE_DIR AND MICROHTTPD_LIBRARY)
    target_compile_definitions(lowland_store_daemon PRIVATE HAVE_MICROHTTPD)
    target_include_directories(lowland_store_daemon SYSTEM PRIVATE ${MICROHTTPD_INCLUDE_DIR})
    target_link_libraries(lowland_store_daemon PRIVATE ${MICROHTTPD_LIBRARY})
else()
    message(STATUS "Building without libmicrohttpd: the store's --metrics will not work")
endif()

add_executable(lowland-store daemon/main.c)
target_link_libraries(lowland-store PRIVATE lowland_store_daemon)
install(TARGETS lowland-store DESTINATION lowland/bin COMPONENT python)
install(TARGETS lowland-store COMPONENT c)
