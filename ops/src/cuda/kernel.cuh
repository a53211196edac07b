#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/src/cuda/cuda_backend.h"
#include "ops/src/kernels/element.h"
#include "ops/src/kernels/walk.h"

/// What kernels share. They stride over their items, so any grid is right, and count in 64 bits.
namespace shardex::detail::cuda {

/// Unsigned, because that divides faster. The GPU takes a short cut when both numbers fit 32 bits.
using Count = std::uint64_t;

/// Calls `f` with a value of the type that is loaded and stored as `width` bytes at once.
template <class F>
void dispatch_word(int width, F f) {
  // clang-format off
  switch (width) {
    case 1: return f(std::uint8_t{});
    case 2: return f(std::uint16_t{});
    case 4: return f(std::uint32_t{});
    case 8: return f(std::uint64_t{});
    default: return f(uint4{});
  }
  // clang-format on
}

/// `dispatch_integer` inside a kernel, where it saves an instance of the kernel for each dtype.
template <class F>
__device__ __forceinline__ void visit_integer(DType dtype, F f) {
  // clang-format off
  switch (dtype) {
    case DType::int8: return f(std::int8_t{});
    case DType::int16: return f(std::int16_t{});
    case DType::int32: return f(std::int32_t{});
    case DType::uint8: return f(std::uint8_t{});
    case DType::uint16: return f(std::uint16_t{});
    case DType::uint32: return f(std::uint32_t{});
    case DType::uint64: return f(std::uint64_t{});
    default: return f(std::int64_t{});
  }
  // clang-format on
}

__device__ __forceinline__ Count grid_thread() {
  return Count{blockIdx.x} * block_threads + threadIdx.x;
}
__device__ __forceinline__ Count grid_threads() { return Count{gridDim.x} * block_threads; }

/// An item of a sequence of rows.
struct InRow {
  Count row;
  Count column;
};
__device__ __forceinline__ InRow in_row(Count item, Count row_size) {
  if (row_size == 1) return {item, 0};
  return {item / row_size, item % row_size};
}

/// Where one word is read and written. Without `to` it is skipped.
struct Move {
  const char* from;
  char* to;
};

/// Makes `move_of(i)` for `i` from `first` to before `end`, in steps of `step`.
template <class Word, class MoveOf>
__device__ __forceinline__ void move_words(Count first, Count end, Count step, MoveOf move_of) {
  for (Count i = first; i < end; i += batch * step) {
    Word words[batch];
    char* targets[batch];
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      const Move move = i + k * step < end ? move_of(i + k * step) : Move{};
      targets[k] = move.to;
      if (move.to != nullptr) words[k] = *reinterpret_cast<const Word*>(move.from);
    }
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      if (targets[k] != nullptr) *reinterpret_cast<Word*>(targets[k]) = words[k];
    }
  }
}

}  // namespace shardex::detail::cuda
