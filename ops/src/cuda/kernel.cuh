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

/// Where one word is read and written.
struct Move {
  const char* from;
  char* to;
  bool skipped = false;
};

/// Makes `move_of(i)` for `i` from `first` to before `end`, in steps of `step`.
template <class Word, class MoveOf>
__device__ __forceinline__ void move_words(Count first, Count end, Count step, MoveOf move_of) {
  for (Count i = first; i < end; i += batch * step) {
    Word words[batch];
    Move moves[batch];
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      const bool past_end = i + k * step >= end;
      moves[k] = move_of(past_end ? i : i + k * step);
      moves[k].skipped |= past_end;
      words[k] = *reinterpret_cast<const Word*>(moves[k].from);
    }
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      if (!moves[k].skipped) *reinterpret_cast<Word*>(moves[k].to) = words[k];
    }
  }
}

/// Where some words lie on both sides, in words.
template <int N>
struct Places {
  std::int64_t from[N];
  std::int64_t to[N];
  bool skipped[N];
};

/// A side with positions has its row `j` at `positions[j]`. Each stage is done for all words and
/// without a branch between them, so that their look-ups are in flight together.
template <class Position, int N>
__device__ __forceinline__ Places<N> places_of(const Steps& steps, const unsigned (&numbers)[N],
                                               const Position* from_positions,
                                               const Position* to_positions) {
  Places<N> places{};
  const auto advance = [&](int k, std::int32_t place, Stride stride) {
    places.from[k] += std::int64_t{place} * stride.from;
    places.to[k] += std::int64_t{place} * stride.to;
  };
  unsigned outer[N];
  std::int32_t rows[N];
#pragma unroll
  for (int k = 0; k < N; ++k) rows[k] = static_cast<std::int32_t>(outer[k] = numbers[k]);
  SHARDEX_KEEP_LOOP
  for (int at = 0; at < steps.ndim; ++at) {
    const Steps::Axis axis = steps.axes[at];
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const auto place = static_cast<std::int32_t>(axis.length.divide(outer[k]));
      advance(k, place, axis.stride);
      if (at <= steps.row_axis) rows[k] = at == steps.row_axis ? place : std::int32_t(outer[k]);
    }
  }
#pragma unroll
  for (int k = 0; k < N; ++k) advance(k, static_cast<std::int32_t>(outer[k]), steps.outermost);

  const Stride stride = steps.between_rows;
  if (from_positions != nullptr) {
#pragma unroll
    for (int k = 0; k < N; ++k)
      places.from[k] += std::int64_t{from_positions[rows[k]]} * stride.from;
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) advance(k, rows[k], {stride.from, 0});
  }
  if (to_positions != nullptr) {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      const std::int64_t position = to_positions[rows[k]];
      places.skipped[k] = position < 0;
      places.to[k] += position * stride.to;
    }
  } else {
#pragma unroll
    for (int k = 0; k < N; ++k) advance(k, rows[k], {0, stride.to});
  }
  return places;
}

/// Moves word `first` and those that follow at distances of a block, a batch in all, as far as they
/// are before `end`. `first` is. So that all loads are in flight together, a word past the end
/// loads the last one.
template <class Word, class Position>
__device__ __forceinline__ void move_batch(const Word* from, const Position* from_positions,
                                           Word* to, const Position* to_positions,
                                           const Steps& steps, unsigned first, unsigned end) {
  unsigned numbers[batch];
#pragma unroll
  for (int k = 0; k < batch; ++k) {
    const unsigned number = first + k * block_threads;
    numbers[k] = number < end ? number : end - 1;
  }
  const Places<batch> places = places_of(steps, numbers, from_positions, to_positions);
  Word words[batch];
#pragma unroll
  for (int k = 0; k < batch; ++k) words[k] = from[places.from[k]];
#pragma unroll
  for (int k = 0; k < batch; ++k) {
    if (first + k * block_threads < end && !places.skipped[k]) to[places.to[k]] = words[k];
  }
}

}  // namespace shardex::detail::cuda
