// Highway compiles this file once for each instruction set.

#include "ops/src/cpu/loops/loops.h"
#include "ops/src/cpu/loops/word.h"
#include "ops/src/kernels/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/cpu/loops/simd_move.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardex::detail::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A constant step lets the compiler load whole vectors and shuffle them.
template <class T, int step>
void copy_stepped(const Side& from_side, const Side& to_side, std::int64_t count, std::int64_t) {
  const std::byte* __restrict from = from_side.base;
  std::byte* __restrict to = to_side.base;
  SHARDEX_INDEPENDENT
  for (std::int64_t j = 0; j < count; ++j) store(load<T>(from, j * step), to, j);
}

template <class T>
void repeat(const Side& from, const Side& to_side, std::int64_t count, std::int64_t) {
  const T value = load<T>(from.base);
  std::byte* to = to_side.base;
  for (std::int64_t j = 0; j < count; ++j) store(value, to, j);
}

void copy_dense(const Side& from, const Side& to, std::int64_t count, std::int64_t unit) {
  std::memcpy(to.base, from.base, count * unit);
}

template <class T>
MoveLoop stepped_loop(std::int64_t from_step) {
  constexpr std::int64_t unit = sizeof(T);
  if (from_step == 0) return repeat<T>;
  if (from_step == -unit) return copy_stepped<T, -1>;
  if (from_step == 2 * unit) return copy_stepped<T, 2>;
  if (from_step == -2 * unit) return copy_stepped<T, -2>;
  return copy_loop(unit);
}

MoveLoop choose_line(std::int64_t unit, std::int64_t from_step, std::int64_t to_step) {
  if (to_step != unit) return copy_loop(unit);
  if (from_step == unit) return copy_dense;
  if (!is_word(unit)) return copy_loop(unit);
  return dispatch_size(static_cast<int>(unit),
                       [&](auto size) { return stepped_loop<Word<size>>(from_step); });
}

#if HWY_TARGET == HWY_SCALAR

TransposeLoop choose_transpose(std::int64_t) { return nullptr; }

#else

// Interleaving the two halves of n vectors, log2(n) times, transposes them.
template <class T>
HWY_INLINE void transpose_square(const std::byte* from, std::int64_t from_pitch, std::byte* to,
                                 std::int64_t to_pitch) {
  constexpr std::int64_t n = 16 / sizeof(T);
  const hn::Full128<T> d;
  const hn::Full128<std::uint8_t> bytes;
  hn::Vec<decltype(d)> rows[n];
  for (std::int64_t k = 0; k < n; ++k) {
    const auto* row = reinterpret_cast<const std::uint8_t*>(from + k * from_pitch);
    rows[k] = hn::BitCast(d, hn::LoadU(bytes, row));
  }
#pragma GCC unroll 4
  for (std::int64_t round = 1; round < n; round *= 2) {
    hn::Vec<decltype(d)> mixed[n];
    for (std::int64_t k = 0; k < n / 2; ++k) {
      mixed[2 * k] = hn::InterleaveLower(d, rows[k], rows[k + n / 2]);
      mixed[2 * k + 1] = hn::InterleaveUpper(d, rows[k], rows[k + n / 2]);
    }
    for (std::int64_t k = 0; k < n; ++k) rows[k] = mixed[k];
  }
  for (std::int64_t k = 0; k < n; ++k) {
    auto* column = reinterpret_cast<std::uint8_t*>(to + k * to_pitch);
    hn::StoreU(hn::BitCast(bytes, rows[k]), bytes, column);
  }
}

// Needs at least 16 bytes each way. The last squares overlap their neighbours.
template <class T>
void transpose(const std::byte* from, std::int64_t from_pitch, std::byte* to, std::int64_t to_pitch,
               std::int64_t rows, std::int64_t columns) {
  constexpr std::int64_t unit = sizeof(T);
  constexpr std::int64_t n = 16 / unit;
  for (std::int64_t next_row = 0; next_row < rows; next_row += n) {
    const std::int64_t row = HWY_MIN(next_row, rows - n);
    for (std::int64_t next_column = 0; next_column < columns; next_column += n) {
      const std::int64_t column = HWY_MIN(next_column, columns - n);
      transpose_square<T>(from + row * from_pitch + column * unit, from_pitch,
                          to + column * to_pitch + row * unit, to_pitch);
    }
  }
}

TransposeLoop choose_transpose(std::int64_t unit) {
  if (unit == 1) return transpose<std::uint8_t>;
  if (unit == 2) return transpose<std::uint16_t>;
  if (unit == 4) return transpose<std::uint32_t>;
  return unit == 8 ? transpose<std::uint64_t> : nullptr;
}

#endif

std::int64_t target() { return HWY_TARGET; }

}  // namespace shardex::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardex::detail::cpu {

HWY_EXPORT(choose_line);
HWY_EXPORT(choose_transpose);
HWY_EXPORT(target);

MoveLoop line_loop(std::int64_t unit, std::int64_t from_step, std::int64_t to_step) {
  return HWY_DYNAMIC_DISPATCH(choose_line)(unit, from_step, to_step);
}

TransposeLoop transpose_loop(std::int64_t unit) {
  return HWY_DYNAMIC_DISPATCH(choose_transpose)(unit);
}

std::int64_t simd_target() { return HWY_DYNAMIC_DISPATCH(target)(); }

}  // namespace shardex::detail::cpu
#endif
