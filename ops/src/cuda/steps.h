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

/// Divides numbers below 2^31 by a multiplication and a shift.
struct Divisor {
  /// `value` is from 1 to 2^31.
  [[nodiscard]] static Divisor of(std::int64_t value);

  [[nodiscard]] SHARDEX_HOST_DEVICE std::uint32_t quotient(std::uint32_t number) const {
    return (static_cast<std::uint32_t>(std::uint64_t{number} * factor >> 32) + number) >> shift;
  }

  std::uint32_t value;
  std::uint32_t factor;
  std::uint32_t shift;
};

/// In words.
struct Stride {
  std::int32_t from;
  std::int32_t to;
};

/// The way through rows of words.
struct Steps {
  static constexpr int most_axes = 3;
  struct Axis {
    Divisor length;
    Stride stride;
  };

  /// From the axes of a row, the innermost first, and strides in bytes. Nothing if they do not fit.
  [[nodiscard]] static std::optional<Steps> of(std::span<const WalkAxis<2>> row,
                                               Offsets<2> between_rows, int width);

  Stride between_rows;
  std::int16_t width;  ///< The bytes of a word.
  std::int16_t ndim;   ///< 0 if a row is one word.
  Axis axes[most_axes];
};

/// A copy of rows. A side without positions has consecutive ones.
struct Job {
  const char* from;
  char* to;
  const std::int64_t* from_positions;
  const std::int64_t* to_positions;
  std::uint32_t words;
  Steps steps;
};

}  // namespace shardex::detail::cuda
