file(GLOB_RECURSE sources CONFIGURE_DEPENDS protocol/*.c client/*.c)
target_sources(lowland PRIVATE ${sources})

# All of the daemon but main() is a library, so that tests can reach its parts.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS engine/*.c daemon/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(lowland_store_daemon STATIC ${sources})
target_link_libraries(lowland_store_daemon PUBLIC lowland)

# cmake/libraries.cmake has found the libraries.
if(LOWLAND_STORE_HTTP)
    target_compile_definitions(lowland_store_daemon PRIVATE HAVE_MICROHTTPD)
    target_include_directories(lowland_store_daemon SYSTEM PRIVATE ${MICROHTTPD_INCLUDE_DIR})
    target_link_libraries(lowland_store_daemon PRIVATE ${MICROHTTPD_LIBRARY})
endif()

if(LOWLAND_STORE_CLUSTER)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS cluster/*.c)
    list(FILTER sources EXCLUDE REGEX "/absent\\.c$")
    target_sources(lowland_store_daemon PRIVATE ${sources})
    target_compile_definitions(lowland_store_daemon PUBLIC HAVE_CLUSTER)
    target_link_libraries(lowland_store_daemon PUBLIC CURL::libcurl OpenSSL::SSL ${JANSSON_LIBRARY})
    target_include_directories(lowland_store_daemon SYSTEM PUBLIC ${JANSSON_INCLUDE_DIR})
else()
    target_sources(lowland_store_daemon PRIVATE cluster/absent.c cluster/address.c)
endif()

add_executable(lowland-store daemon/main.c)
target_link_libraries(lowland-store PRIVATE lowland_store_daemon)
install(TARGETS lowland-store DESTINATION lowland/bin COMPONENT python)
install(TARGETS lowland-store COMPONENT c)
