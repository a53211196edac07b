#pragma once

/// Marks a small function that kernels call, on the host and on a GPU.
#ifdef __CUDACC__
#define SHARDEX_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define SHARDEX_HOST_DEVICE __attribute__((always_inline)) inline
#endif

/// Begins a template whose only call is to its parameter `F`, which may be code of the host or of
/// a GPU. nvcc would otherwise expect `F` to be both.
#ifdef __CUDACC__
#define SHARDEX_DISPATCHER                            \
  _Pragma("nv_exec_check_disable") template <class F> \
  SHARDEX_HOST_DEVICE
#else
#define SHARDEX_DISPATCHER template <class F>
#endif

/// Stands before a short loop that nvcc would unroll, at a cost in registers and compile time.
#ifdef __CUDA_ARCH__
#define SHARDEX_KEEP_LOOP _Pragma("unroll 1")
#else
#define SHARDEX_KEEP_LOOP
#endif
