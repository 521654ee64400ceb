set(sanitize "")
if(LOWLAND_SANITIZE)
    set(sanitize -fsanitize=${LOWLAND_SANITIZE})
endif()
add_test(NAME install COMMAND bash ${CMAKE_CURRENT_LIST_DIR}/check.sh ${CMAKE_COMMAND} ${PROJECT_BINARY_DIR}
                              ${CMAKE_C_COMPILER} ${sanitize})
set_tests_properties(install PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)

# Targets that nothing builds, so that the linter sees the examples.
foreach(name kernel all_reduce store)
    add_executable(example_${name} EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/examples/c/${name}.c)
    target_link_libraries(example_${name} PRIVATE lowland)
endforeach()
