#pragma once

/// Marks a small function that kernels call, on the host and on a GPU.
#ifdef __CUDACC__
#define SHARDEX_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SHARDEX_HOST_DEVICE __attribute__((always_inline)) inline
#endif
