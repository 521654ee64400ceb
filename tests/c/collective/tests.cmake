add_executable(example_all_reduce ${PROJECT_SOURCE_DIR}/examples/all_reduce.c)
target_link_libraries(example_all_reduce PRIVATE lowland)
add_test(NAME collective_example COMMAND example_all_reduce)
set_tests_properties(collective_example PROPERTIES PASS_REGULAR_EXPRESSION "rank 3: 4 6")
