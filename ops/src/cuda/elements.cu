// Kernels that compute element by element.

#include "ops/src/cuda/kernel.cuh"
#include "ops/src/kernels/arithmetic.h"
#include "ops/src/kernels/cast_warnings.h"

namespace shardex::detail::cuda {
namespace {

template <class To>
__global__ void __launch_bounds__(block_threads)
    cast_kernel(const void* from, DType dtype, To* to, unsigned long long* warnings,
                const __grid_constant__ Walk<1> walk) {
  constexpr int together = 2;  // Each one more is another copy of all 289 conversions.
  int found = 0;
  const Count step = grid_threads();
  for (Count i = grid_thread(); i < walk.size; i += together * step) {
    std::int64_t at[together];
    To values[together];
#pragma unroll
    for (int k = 0; k < together; ++k) {
      at[k] = i + k * step < walk.size ? walk.offsets(i + k * step)[0] : 0;
    }
    dispatch_dtype(dtype, [&](auto type) {
      const auto* source = static_cast<const decltype(type)*>(from);
#pragma unroll
      for (int k = 0; k < together; ++k) {
        values[k] = convert<To>(source[at[k]]);
        found |= cast_warnings<To>(source[at[k]]);
      }
    });
#pragma unroll
    for (int k = 0; k < together; ++k) {
      if (i + k * step < walk.size) to[i + k * step] = values[k];
    }
  }
  if (found != 0 && warnings != nullptr) atomicOr(warnings, found);
}

/// Adjacent elements that are loaded or stored at once.
template <class T, int N>
struct alignas(N == 1 ? alignof(T) : N * sizeof(T)) Pack {
  T of[N];
};
template <class T>
constexpr int pack_size = 16 / sizeof(T);

template <BinaryOp op, class T, int N>
__device__ __forceinline__ void apply_to(Pack<T, N> a, Pack<T, N> b, void* to, std::int64_t at) {
  if constexpr (applies_to<op, T>) {
    Pack<BinaryResult<op, T>, N> result;
#pragma unroll
    for (int k = 0; k < N; ++k) result.of[k] = apply<op>(a.of[k], b.of[k]);
    static_cast<decltype(result)*>(to)[at] = result;
  }
}

/// Stores pack number `at` of the result.
template <class T, int N>
__device__ __forceinline__ void apply_to(BinaryOp op, Pack<T, N> a, Pack<T, N> b, void* to,
                                         std::int64_t at) {
  // clang-format off
  switch (op) {
    case BinaryOp::equal: return apply_to<BinaryOp::equal>(a, b, to, at);
    case BinaryOp::not_equal: return apply_to<BinaryOp::not_equal>(a, b, to, at);
    case BinaryOp::less: return apply_to<BinaryOp::less>(a, b, to, at);
    case BinaryOp::less_equal: return apply_to<BinaryOp::less_equal>(a, b, to, at);
    case BinaryOp::bit_and: return apply_to<BinaryOp::bit_and>(a, b, to, at);
    case BinaryOp::bit_or: return apply_to<BinaryOp::bit_or>(a, b, to, at);
    case BinaryOp::bit_xor: return apply_to<BinaryOp::bit_xor>(a, b, to, at);
    case BinaryOp::add: return apply_to<BinaryOp::add>(a, b, to, at);
  }
  // clang-format on
}

template <class T>
__device__ __forceinline__ Pack<T, pack_size<T>> load_pack(const T* from, bool repeated, Count at) {
  using Result = Pack<T, pack_size<T>>;
  if (!repeated) return bits_as<Result>(reinterpret_cast<const uint4*>(from)[at]);
  Result result;
#pragma unroll
  for (int k = 0; k < pack_size<T>; ++k) result.of[k] = *from;
  return result;
}

/// The first `packs` times 16 bytes of the inputs go at once, and the rest one by one.
template <class T>
__global__ void __launch_bounds__(block_threads)
    binary_kernel(BinaryOp op, const T* a, const T* b, void* to, Count packs,
                  const __grid_constant__ Walk<3> walk) {
  const Offsets<3> strides = walk.axes[0].strides;
  for (Count i = grid_thread(); i < packs; i += grid_threads()) {
    apply_to(op, load_pack(a, strides[0] == 0, i), load_pack(b, strides[1] == 0, i), to, i);
  }
  for (Count i = packs * pack_size<T> + grid_thread(); i < walk.size; i += grid_threads()) {
    const Offsets<3> at = walk.offsets(i);
    apply_to(op, Pack<T, 1>{{a[at[0]]}}, Pack<T, 1>{{b[at[1]]}}, to, at[2]);
  }
}

/// Whether each operand is dense and aligned, or is an input of one repeated element.
bool can_pack(const Walk<3>& walk, const std::array<const void*, 3>& operands) {
  for (int k = 0; k < 3; ++k) {
    const std::int64_t stride = walk.axes[0].strides[k];
    const bool aligned = reinterpret_cast<std::uintptr_t>(operands[k]) % 16 == 0;
    if (stride != 0 && !(stride == 1 && aligned)) return false;
  }
  return walk.ndim == 1;
}

template <class T>
__global__ void __launch_bounds__(block_threads)
    fold_kernel(ReduceOp op, const T* terms, std::int64_t count, T* to, std::int64_t size) {
  for (Count i = grid_thread(); i < size; i += grid_threads()) {
    to[i] = fold_terms(op, terms + i, count, size);
  }
}

}  // namespace

void CudaBackend::cast(const Array& from, const Array& to, std::int64_t* warnings) {
  if (to.size() == 0) return;
  dispatch_dtype(to.dtype(), [&]<class To>(To) {
    launch(cast_kernel<To>, batched_blocks_for(to.size()), from.data(), from.dtype(),
           data_of<To>(to), reinterpret_cast<unsigned long long*>(warnings), walk_of(from));
  });
}

void CudaBackend::binary(BinaryOp op, const Array& a, const Array& b, const Array& to) {
  if (to.size() == 0) return;
  Walk<3> walk = walk_of(a, b, to);
  order_by(walk, 2);
  const bool packed = can_pack(walk, {a.data(), b.data(), to.data()});
  dispatch_dtype(a.dtype(), [&]<class T>(T) {
    const std::int64_t packs = packed ? walk.size / pack_size<T> : 0;
    launch(binary_kernel<T>, blocks_for(packs > 0 ? packs : walk.size), op, data_of<T>(a),
           data_of<T>(b), to.data(), packs, walk);
  });
}

void CudaBackend::fold(ReduceOp op, const Array& terms, const Array& to) {
  if (to.size() == 0) return;
  dispatch_dtype(to.dtype(), [&]<class T>(T) {
    launch(fold_kernel<T>, blocks_for(to.size()), op, data_of<T>(terms), terms.shape()[0],
           data_of<T>(to), to.size());
  });
}

}  // namespace shardex::detail::cuda
