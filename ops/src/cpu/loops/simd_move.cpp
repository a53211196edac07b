// Highway compiles this file once for each instruction set.

#include "ops/src/cpu/loops/lookahead.h"
#include "ops/src/cpu/loops/loops.h"
#include "ops/src/cpu/loops/word.h"
#include "ops/src/kernels/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/cpu/loops/simd_move.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardex::detail::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// A constant step lets the compiler load whole vectors and shuffle them.
template <class T, int step>
HWY_NOINLINE void copy_stepped(const Side& from_side, const Side& to_side, std::int64_t count,
                               std::int64_t) {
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

// The bytes before the next cache line starts.
HWY_INLINE std::int64_t head_of(const std::byte* address) {
  return static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(address) % cache_line);
}

// Writes one whole cache line.
HWY_INLINE void stream_line(const std::byte* from, std::byte* to) {
#if HWY_TARGET == HWY_SCALAR
  std::memcpy(to, from, cache_line);
#else
  const hn::CappedTag<std::uint8_t, cache_line> d;
  for (std::size_t k = 0; k < cache_line; k += hn::Lanes(d)) {
    hn::Stream(hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(from + k)), d,
               reinterpret_cast<std::uint8_t*>(to + k));
  }
#endif
}

// For a cache line or more. Lines that are only partly written go through the cache.
HWY_INLINE void stream_bytes(const std::byte* from, std::byte* to, std::int64_t bytes) {
  std::int64_t at = head_of(to);
  if (at > 0) std::memcpy(to, from, at);
  for (; at + cache_line <= bytes; at += cache_line) stream_line(from + at, to + at);
  if (at < bytes) std::memcpy(to + at, from + at, bytes - at);
}

void stream_units(const Side& from, const Side& to, std::int64_t count, std::int64_t unit) {
  const Lookahead lookahead(from, count, unit);
  for (std::int64_t j = 0; j < count; ++j) {
    lookahead.reach(j);
    stream_bytes(from[j], to[j], unit);
  }
}

// Shorter stretches have too few whole cache lines.
constexpr std::int64_t least_streamed = 1024;

void stream_dense(const Side& from, const Side& to, std::int64_t count, std::int64_t unit) {
  if (count * unit < least_streamed) return copy_dense(from, to, count, unit);
  stream_bytes(from.base, to.base, count * unit);
}

template <class T>
void stream_repeated(const Side& from, const Side& to, std::int64_t count, std::int64_t unit) {
  const std::int64_t bytes = count * unit;
  if (bytes < least_streamed) return repeat<T>(from, to, count, unit);
  std::byte pattern[2 * cache_line];
  for (std::size_t at = 0; at < sizeof(pattern); at += sizeof(T))
    store(load<T>(from.base), pattern + at);
  const std::int64_t head = head_of(to.base);
  std::int64_t at = head;
  if (head > 0) std::memcpy(to.base, pattern, head);
  for (; at + cache_line <= bytes; at += cache_line) stream_line(pattern + head, to.base + at);
  if (at < bytes) std::memcpy(to.base + at, pattern + head, bytes - at);
}

// By way of a buffer, in stretches that end on cache lines.
template <class T, int step>
void stream_stepped(const Side& from, const Side& to, std::int64_t count, std::int64_t unit) {
  constexpr std::int64_t stretch = least_streamed / sizeof(T);
  if (count < 2 * stretch) return copy_stepped<T, step>(from, to, count, unit);
  std::int64_t done = head_of(to.base) / unit;
  copy_stepped<T, step>(from, to, done, unit);
  alignas(cache_line) std::byte buffer[least_streamed];
  for (; done + stretch <= count; done += stretch) {
    copy_stepped<T, step>(from.after(done), {buffer, unit}, stretch, unit);
    stream_bytes(buffer, to[done], least_streamed);
  }
  copy_stepped<T, step>(from.after(done), to.after(done), count - done, unit);
}

template <class T, int step>
MoveLoop stepped(Stores stores) {
  return stores == Stores::streaming ? stream_stepped<T, step> : copy_stepped<T, step>;
}

template <class T>
MoveLoop stepped_loop(std::int64_t from_step, Stores stores) {
  constexpr std::int64_t unit = sizeof(T);
  if (from_step == 0) return stores == Stores::streaming ? stream_repeated<T> : repeat<T>;
  if (from_step == -unit) return stepped<T, -1>(stores);
  if (from_step == 2 * unit) return stepped<T, 2>(stores);
  if (from_step == -2 * unit) return stepped<T, -2>(stores);
  if constexpr (unit <= 4) {
    if (from_step == 3 * unit) return stepped<T, 3>(stores);
    if (from_step == 4 * unit) return stepped<T, 4>(stores);
  }
  return copy_loop(unit);
}

MoveLoop choose_stream() { return stream_units; }

MoveLoop choose_line(std::int64_t unit, std::int64_t from_step, std::int64_t to_step,
                     Stores stores) {
  if (to_step != unit) return copy_loop(unit, stores);
  if (from_step == unit) return stores == Stores::streaming ? stream_dense : copy_dense;
  if (!is_word(unit)) return copy_loop(unit, stores);
  return dispatch_size(static_cast<int>(unit),
                       [&](auto size) { return stepped_loop<Word<size>>(from_step, stores); });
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
HWY_EXPORT(choose_stream);
HWY_EXPORT(choose_transpose);
HWY_EXPORT(target);

MoveLoop line_loop(std::int64_t unit, std::int64_t from_step, std::int64_t to_step, Stores stores) {
  return HWY_DYNAMIC_DISPATCH(choose_line)(unit, from_step, to_step, stores);
}

MoveLoop stream_loop() { return HWY_DYNAMIC_DISPATCH(choose_stream)(); }

void finish(Stores stores) {
  if (stores == Stores::streaming) hwy::FlushStream();
}

TransposeLoop transpose_loop(std::int64_t unit) {
  return HWY_DYNAMIC_DISPATCH(choose_transpose)(unit);
}

std::int64_t simd_target() { return HWY_DYNAMIC_DISPATCH(target)(); }

}  // namespace shardex::detail::cpu
#endif
