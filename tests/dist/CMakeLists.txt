shardex_test_objects(dist_tests
  create_test.cpp
  elementwise_test.cpp
  failure_test.cpp
  grad_test.cpp
  placed.cpp
  read_test.cpp
  reshard_test.cpp
  write_test.cpp)
target_link_libraries(dist_tests PUBLIC shardex_dist test_reference)
add_executable(dist_test)
target_link_libraries(dist_test PRIVATE dist_tests test_mpi test_support)
foreach(ranks 1 2 3 4 6)
  shardex_test(dist_${ranks} RANKS ${ranks} COMMAND dist_test)
endforeach()
