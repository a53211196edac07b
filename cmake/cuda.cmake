# Sets SHARDEX_HAS_CUDA, and SHARDEX_HAS_NCCL if nccl.h is there too. NCCL is loaded at run time.
include(${CMAKE_CURRENT_LIST_DIR}/find_cuda.cmake)
set(SHARDEX_HAS_CUDA OFF)
set(SHARDEX_HAS_NCCL OFF)

string(TOUPPER "${SHARDEX_CUDA}" cuda_choice)
if(cuda_choice STREQUAL "AUTO" OR SHARDEX_CUDA)
  if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
    find_program(CMAKE_CUDA_COMPILER nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDA_PATH
                 PATHS /usr/local/cuda PATH_SUFFIXES bin)
  endif()
  if(CMAKE_CUDA_COMPILER OR DEFINED ENV{CUDACXX})
    shardex_find_cuda(12)  # The first whose nvcc knows C++20.
  endif()

  if(CUDAToolkit_FOUND)
    set(CMAKE_CUDA_RUNTIME_LIBRARY Static)
    # Unless architectures are chosen, CMake caches nvcc's default, which a parent project needs.
    if(DEFINED CMAKE_CUDA_ARCHITECTURES OR DEFINED ENV{CUDAARCHS})
      enable_language(CUDA)
    else()
      enable_language(CUDA)
      set(SHARDEX_NVCC_DEFAULT "${CMAKE_CUDA_ARCHITECTURES}" CACHE INTERNAL "")
    endif()
    if("${CMAKE_CUDA_ARCHITECTURES}" STREQUAL "${SHARDEX_NVCC_DEFAULT}")
      # Code for Ampere, Hopper and Blackwell. PTX serves the others from Turing on, but only with
      # a driver as new as the toolkit.
      set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90-real)
      if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
        list(APPEND CMAKE_CUDA_ARCHITECTURES 100-real 120-real)
      endif()
    endif()
    set(SHARDEX_HAS_CUDA ON)
    find_path(SHARDEX_NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    if(SHARDEX_NCCL_INCLUDE_DIR)
      set(SHARDEX_HAS_NCCL ON)
    endif()
  elseif(NOT cuda_choice STREQUAL "AUTO")
    message(FATAL_ERROR "SHARDEX_CUDA is ON, but no nvcc of CUDA 12 or later was found; "
                        "set CMAKE_CUDA_COMPILER, or SHARDEX_CUDA to AUTO or OFF")
  endif()
endif()
message(STATUS "Shardex: CUDA ${SHARDEX_HAS_CUDA}, NCCL ${SHARDEX_HAS_NCCL}")
