cmake_minimum_required(VERSION 3.25)
project(shardex VERSION 0.1.0 LANGUAGES CXX)

set(SHARDEX_CUDA AUTO CACHE STRING "Build the CUDA backend: AUTO (if nvcc is found), ON or OFF")
option(SHARDEX_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(SHARDEX_PRECOMPILE "Build faster with precompiled headers" ${PROJECT_IS_TOP_LEVEL})
option(SHARDEX_WERROR "Treat warnings as errors" OFF)
set(SHARDEX_PYTHON ${PROJECT_SOURCE_DIR}/build/venv/bin/python
    CACHE FILEPATH "The Python of the tests, whose packages tests/run installs")

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

include(cmake/targets.cmake)
include(cmake/precompile.cmake)
include(cmake/cuda.cmake)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS CXX)
find_package(fmt REQUIRED)

add_subdirectory(mesh)
add_subdirectory(ops)
add_subdirectory(proto)
add_subdirectory(dist)
add_subdirectory(launch)
if(SKBUILD OR SHARDEX_TESTS)
  add_subdirectory(python)
endif()

if(SHARDEX_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
