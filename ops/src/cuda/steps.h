#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ops/src/kernels/walk.h"

/// Moves in a compact form, which nearly all of them fit: few axes, and numbers of 31 bits. A word
/// then costs no division, and one launch has room for many moves among its parameters.
namespace shardex::detail::cuda {

/// A move in this form has fewer words than this.
inline constexpr std::int64_t compact_words = std::int64_t{1} << 31;
/// A *vector* is the most that a thread loads or stores at once.
inline constexpr int vector_bytes = 16;

[[nodiscard]] inline std::int64_t divide_up(std::int64_t count, std::int64_t unit) {
  return (count + unit - 1) / unit;
}

/// Divides numbers below 2^31 by a multiplication and a shift.
struct Divisor {
  /// `value` is from 1 to 2^31.
  [[nodiscard]] static Divisor of(std::int64_t value);

  [[nodiscard]] SHARDEX_HOST_DEVICE std::uint32_t quotient(std::uint32_t number) const {
#ifdef __CUDA_ARCH__
    const int shift = 32 - __clz(value - 1);
#else
    const int shift = value == 1 ? 0 : 32 - __builtin_clz(value - 1);
#endif
    return (static_cast<std::uint32_t>(std::uint64_t{number} * factor >> 32) + number) >> shift;
  }
  /// Returns the remainder, and leaves the quotient in `number`.
  SHARDEX_HOST_DEVICE std::uint32_t divide(std::uint32_t& number) const {
    const std::uint32_t whole = number;
    number = quotient(whole);
    return whole - number * value;
  }

  std::uint32_t value;
  std::uint32_t factor;
};

/// In words.
struct Stride {
  std::int32_t from;
  std::int32_t to;
};

/// The way through the words of a move. One of its axes counts *rows*, which a side may look up in
/// a list of positions.
struct Steps {
  static constexpr int most_axes = 3;
  struct Axis {
    Divisor length;
    Stride stride;
  };

  /// From axes with strides in bytes, the innermost first. Nothing if they do not fit.
  [[nodiscard]] static std::optional<Steps> of(std::span<const WalkAxis<2>> axes, int row_axis,
                                               int width);

  Axis axes[most_axes];  ///< All but the outermost. That of the rows has no stride here.
  Stride outermost;
  Stride between_rows;
  std::int8_t width;  ///< The bytes of a word.
  std::int8_t ndim;   ///< Of `axes`.
  std::int8_t row_axis;
};

/// Where a copy starts, and the positions of its rows. A side without any has consecutive ones. A
/// row whose position in `to` is negative is skipped.
struct Ends {
  const char* from;
  char* to;
  const std::int64_t* from_positions = nullptr;
  const std::int64_t* to_positions = nullptr;
};

/// A copy for `jobs_kernel`. Its items are words, unless those are narrow and the target has *runs*
/// of adjacent ones. Then an item is an aligned vector of a run, however the source lies.
struct Job {
  /// Whether a source with this stride in words is read in vectors too.
  [[nodiscard]] static SHARDEX_HOST_DEVICE bool has_window(std::int64_t step) {
    return step >= -1 && step <= 2;
  }
  static constexpr std::int8_t no_window = 3;

  /// From a walk in words of `width` bytes, with strides in bytes, ordered by the target. `rows` is
  /// one more axis, for positions. Nothing if it does not fit.
  [[nodiscard]] static std::optional<Job> of(Ends ends, const Walk<2>& walk, int width,
                                             const std::optional<WalkAxis<2>>& rows = {});

  Ends ends;
  std::uint32_t items;
  std::uint32_t run_words;  ///< 0 if the items are words.
  Divisor run_vectors;      ///< The most that a run meets.
  Steps steps;
  std::int8_t step;  ///< The source's stride along the innermost axis, or `no_window`.
};

/// Turns round the axes along which the target runs backwards, on both sides.
void run_forwards(Ends& ends, std::span<WalkAxis<2>> axes);

/// The most aligned vectors that a run of `bytes` meets, if it starts at `start` plus any sum of
/// strides whose bits are among `stride_bits`.
[[nodiscard]] std::int64_t vectors_met(const char* start, std::uint64_t stride_bits,
                                       std::int64_t bytes);

}  // namespace shardex::detail::cuda
