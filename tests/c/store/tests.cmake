file(GLOB store_programs RELATIVE ${CMAKE_CURRENT_LIST_DIR} ${CMAKE_CURRENT_LIST_DIR}/test_*.c)
foreach(program ${store_programs})
    string(REGEX REPLACE "test_(.*)\\.c" "test_store_\\1" target ${program})
    target_link_libraries(${target} PRIVATE lowland_store_daemon)
endforeach()

# Linked under the driver's name, so that dlopen finds it in place of a real one.
add_library(store_fake_cuda SHARED store/fake_cuda.c store/fake_cuda_rest.c)
set_target_properties(store_fake_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1 C_VISIBILITY_PRESET default
                                                 LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/store_fake_cuda)
target_include_directories(store_fake_cuda PRIVATE . ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(test_store_gpu PRIVATE store_fake_cuda)
