# CMake 3.25.1 fails on a toolkit without nvToolsExt, such as CUDA 13, if a project requires 3.25.
macro(shardex_find_cuda version)
  set(shardex_required_cmake ${CMAKE_MINIMUM_REQUIRED_VERSION})
  set(CMAKE_MINIMUM_REQUIRED_VERSION 3.24)
  find_package(CUDAToolkit ${version} QUIET)
  set(CMAKE_MINIMUM_REQUIRED_VERSION ${shardex_required_cmake})
endmacro()
