shardex_test_objects(proto_tests paddle_test.cpp proto_test.cpp)
target_link_libraries(proto_tests PUBLIC shardex_ops shardex_proto)

add_executable(proto_test)
target_link_libraries(proto_test PRIVATE proto_tests test_support GTest::gtest_main)
shardex_test(proto COMMAND proto_test)
