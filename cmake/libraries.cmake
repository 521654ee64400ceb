# The libraries of the store's daemon. A missing one stops the build, so that no feature is dropped in silence.
option(LOWLAND_STORE_HTTP "Build the store's --metrics, with libmicrohttpd" ON)
option(LOWLAND_STORE_CLUSTER "Build the store's --etcd and TLS, with libcurl, OpenSSL and Jansson" ON)

macro(note_missing debian fedora option)
    list(APPEND debian_packages ${debian})
    list(APPEND fedora_packages ${fedora})
    list(APPEND options_off -D${option}=OFF)
endmacro()

if(LOWLAND_STORE_HTTP)
    find_path(MICROHTTPD_INCLUDE_DIR microhttpd.h)
    find_library(MICROHTTPD_LIBRARY microhttpd)
    if(NOT MICROHTTPD_INCLUDE_DIR OR NOT MICROHTTPD_LIBRARY)
        note_missing(libmicrohttpd-dev libmicrohttpd-devel LOWLAND_STORE_HTTP)
    endif()
endif()

if(LOWLAND_STORE_CLUSTER)
    find_package(CURL 7.68)
    if(NOT CURL_FOUND)
        note_missing(libcurl4-openssl-dev libcurl-devel LOWLAND_STORE_CLUSTER)
    endif()
    find_package(OpenSSL 1.1.1)
    if(NOT OPENSSL_FOUND)
        note_missing(libssl-dev openssl-devel LOWLAND_STORE_CLUSTER)
    endif()
    find_path(JANSSON_INCLUDE_DIR jansson.h)
    find_library(JANSSON_LIBRARY jansson)
    if(NOT JANSSON_INCLUDE_DIR OR NOT JANSSON_LIBRARY)
        note_missing(libjansson-dev jansson-devel LOWLAND_STORE_CLUSTER)
    endif()
endif()

if(debian_packages)
    list(REMOVE_DUPLICATES options_off)
    foreach(words debian_packages fedora_packages options_off)
        list(JOIN ${words} " " ${words})
    endforeach()
    message(FATAL_ERROR
        "lowland's store needs libraries that are not installed.\n"
        "  Debian, Ubuntu: apt install ${debian_packages}\n"
        "  Fedora, RHEL:   dnf install ${fedora_packages}\n"
        "To build without what they provide, give CMake these options. With pip, put them in CMAKE_ARGS.\n"
        "  ${options_off}\n")
endif()
