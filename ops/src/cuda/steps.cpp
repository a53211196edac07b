#include "ops/src/cuda/steps.h"

#include <bit>
#include <utility>

namespace shardex::detail::cuda {
namespace {

std::optional<Stride> in_words(Offsets<2> bytes, int width) {
  const std::int64_t from = bytes[0] / width;
  const std::int64_t to = bytes[1] / width;
  if (!std::in_range<std::int32_t>(from) || !std::in_range<std::int32_t>(to)) return std::nullopt;
  return Stride{static_cast<std::int32_t>(from), static_cast<std::int32_t>(to)};
}

}  // namespace

// The reciprocal, rounded up to 33 bits, of which the top one is left to `quotient`.
Divisor Divisor::of(std::int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(value);
  const auto shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
  const std::uint64_t factor = (std::uint64_t{1} << (32 + shift)) / divisor + 1;
  return {static_cast<std::uint32_t>(divisor), static_cast<std::uint32_t>(factor), shift};
}

std::optional<Steps> Steps::of(std::span<const WalkAxis<2>> row, Offsets<2> between_rows,
                               int width) {
  const std::optional<Stride> outer = in_words(between_rows, width);
  if (!outer) return std::nullopt;
  Steps steps{*outer, static_cast<std::int16_t>(width), 0, {}};
  for (const WalkAxis<2>& axis : row) {
    if (axis.length == 1) continue;
    const std::optional<Stride> stride = in_words(axis.strides, width);
    if (!stride || steps.ndim == most_axes || axis.length >= compact_words) return std::nullopt;
    steps.axes[steps.ndim++] = {Divisor::of(axis.length), *stride};
  }
  return steps;
}

}  // namespace shardex::detail::cuda
