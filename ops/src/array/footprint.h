#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "shardex/array.h"

namespace shardex::detail {

/// Whether two elements may lie at one address, as along an axis of stride 0. No slice or
/// transposition of ordinary memory does.
[[nodiscard]] bool may_overlap_itself(const Array& array);

/// Groups the arrays whose address ranges overlap. For each array, gives the number of the lowest
/// one in its group, and the bytes from that one's start to its own.
[[nodiscard]] std::vector<std::pair<std::size_t, std::uintptr_t>> overlaps_among(
    std::span<const Array> arrays);

/// The address ranges of many arrays, to compare others with in logarithmic time.
class Footprint {
 public:
  explicit Footprint(std::span<const Array> arrays);

  /// Whether the range of `array` meets that of any of them, on whichever device.
  [[nodiscard]] bool may_overlap(const Array& array) const;

 private:
  /// Where ranges begin and end, in turn and ascending. Those that meet are joined.
  std::vector<std::uintptr_t> bounds_;
};

}  // namespace shardex::detail
