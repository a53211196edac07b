shardex_library(ops
  src/array.cpp
  src/device.cpp
  src/dtypes.cpp
  src/index.cpp
  src/operand.cpp
  src/scalar.cpp
  src/views.cpp)
target_link_libraries(shardex_ops PUBLIC shardex_mesh)

add_subdirectory(src/cpu)
add_subdirectory(src/cuda)
