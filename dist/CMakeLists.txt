shardex_library(dist
  src/agreement.cpp
  src/array_hashes.cpp
  src/box_reads.cpp
  src/checker.cpp
  src/communicator.cpp
  src/create.cpp
  src/description.cpp
  src/elementwise.cpp
  src/exchange.cpp
  src/gradients.cpp
  src/mask_routes.cpp
  src/mpi_library.cpp
  src/node.cpp
  src/orders.cpp
  src/paddle.cpp
  src/position_routes.cpp
  src/prepared.cpp
  src/process.cpp
  src/read.cpp
  src/redistribute.cpp
  src/rounds.cpp
  src/run_lists.cpp
  src/runtime.cpp
  src/selections.cpp
  src/serials.cpp
  src/shared_elements.cpp
  src/survey.cpp
  src/tensor.cpp
  src/tensor_access.cpp
  src/tensor_operations.cpp
  src/transfer.cpp
  src/transport/mpi_transport.cpp
  src/transport/node_transport.cpp
  src/transport/staged_transport.cpp
  src/view_steps.cpp
  src/world.cpp
  src/write.cpp)
target_link_libraries(shardex_dist PUBLIC shardex_ops MPI::MPI_CXX)

add_subdirectory(src/transport)
add_subdirectory(src/files)
add_subdirectory(src/checkpoint)

# What users link: all the public headers.
add_library(shardex_all INTERFACE)
add_library(shardex::shardex ALIAS shardex_all)
set_target_properties(shardex_all PROPERTIES EXPORT_NAME shardex)
target_link_libraries(shardex_all INTERFACE shardex_dist shardex_proto)
