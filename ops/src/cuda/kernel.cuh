#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/src/cuda/cuda_backend.h"
#include "ops/src/kernels/element.h"
#include "ops/src/kernels/walk.h"

/// What kernels share. Those that take a `Walk` stride over their items, so any grid is right, and
/// count in 64 bits.
namespace shardex::detail::cuda {

/// Unsigned, because that divides faster. The GPU takes a short cut when both numbers fit 32 bits.
using Count = std::uint64_t;

/// Calls `f` with a value of the type that is loaded and stored as `width` bytes at once.
SHARDEX_DISPATCHER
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

/// Moves word `first` and those that follow at distances of a block, a batch in all, as far as they
/// are before `end`. `first` is. A side with positions has its row `j` at `positions[j]`.
///
/// Each stage is done for the whole batch and without a branch between words, so that all look-ups
/// are in flight together, and then all loads. To that end, a word past the end loads the last one.
template <class Word, class Position>
__device__ __forceinline__ void move_batch(const Word* from, const Position* from_positions,
                                           Word* to, const Position* to_positions,
                                           const Steps& steps, unsigned first, unsigned end) {
  unsigned rows[batch];
  std::int64_t sources[batch] = {};
  std::int64_t targets[batch] = {};
#pragma unroll
  for (int k = 0; k < batch; ++k) {
    const unsigned number = first + k * block_threads;
    rows[k] = number < end ? number : end - 1;
  }
  SHARDEX_KEEP_LOOP
  for (int at = 0; at < steps.ndim; ++at) {
    const Steps::Axis axis = steps.axes[at];
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      const unsigned outer = axis.length.quotient(rows[k]);
      const auto place = static_cast<std::int32_t>(rows[k] - outer * axis.length.value);
      sources[k] += std::int64_t{place} * axis.stride.from;
      targets[k] += std::int64_t{place} * axis.stride.to;
      rows[k] = outer;
    }
  }
  const auto add_rows = [&](std::int64_t* offsets, const Position* positions, std::int32_t stride) {
    if (positions != nullptr) {
#pragma unroll
      for (int k = 0; k < batch; ++k) offsets[k] += std::int64_t{positions[rows[k]]} * stride;
    } else {
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        offsets[k] += std::int64_t{static_cast<std::int32_t>(rows[k])} * stride;
      }
    }
  };
  add_rows(sources, from_positions, steps.between_rows.from);
  add_rows(targets, to_positions, steps.between_rows.to);

  Word words[batch];
#pragma unroll
  for (int k = 0; k < batch; ++k) words[k] = from[sources[k]];
#pragma unroll
  for (int k = 0; k < batch; ++k) {
    if (first + k * block_threads < end) to[targets[k]] = words[k];
  }
}

}  // namespace shardex::detail::cuda
