shardex_library(ops
  src/array.cpp
  src/basic_view.cpp
  src/device.cpp
  src/dlpack.cpp
  src/dtypes.cpp
  src/elementwise.cpp
  src/fork.cpp
  src/gradients.cpp
  src/index.cpp
  src/local_read.cpp
  src/local_write.cpp
  src/meter.cpp
  src/operand.cpp
  src/positions.cpp
  src/resolve.cpp
  src/rules.cpp
  src/scalar.cpp
  src/selections.cpp
  src/views.cpp)
target_link_libraries(shardex_ops PUBLIC shardex_mesh)

add_subdirectory(src/cpu)
add_subdirectory(src/cuda)
add_subdirectory(src/explain)
add_subdirectory(src/expression)
add_subdirectory(src/paddle)
add_subdirectory(src/symbolic)
