#pragma once

/// Marks a small function that kernels call, on the host and on a GPU.
#ifdef __CUDACC__
#define SHARDEX_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SHARDEX_HOST_DEVICE __attribute__((always_inline)) inline
#endif

/// Stands before a short loop that nvcc would unroll, at a cost in registers and compile time.
#ifdef __CUDA_ARCH__
#define SHARDEX_KEEP_LOOP _Pragma("unroll 1")
#else
#define SHARDEX_KEEP_LOOP
#endif
