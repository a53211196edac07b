shardex_test_objects(ops_tests
  array_test.cpp
  dlpack_test.cpp
  elementwise_test.cpp
  explain_test.cpp
  grad_test.cpp
  index_test.cpp
  infer_test.cpp
  paddle_test.cpp)
target_link_libraries(ops_tests PUBLIC test_reference)
add_executable(ops_test)
target_link_libraries(ops_test PRIVATE ops_tests test_support GTest::gtest_main)
shardex_test(ops COMMAND ops_test)
