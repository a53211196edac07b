#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "shardex/error.h"

namespace shardex {

/// One number for each axis: lengths, offsets or strides.
using Shape = std::vector<std::int64_t>;

/// The most axes that an array or tensor may have.
inline constexpr int max_axes = 64;

/// The product of the lengths. Throws for a negative length, too many axes, or overflow.
[[nodiscard]] std::int64_t element_count(const Shape& shape);

/// "[10, 6]".
[[nodiscard]] std::string to_string(const Shape& shape);

/// A rectangular part of a tensor, in global coordinates.
struct Box {
  Shape offset;
  Shape shape;

  bool operator==(const Box&) const = default;
};

/// "[0:3, 2:6]".
[[nodiscard]] std::string to_string(const Box& box);
std::ostream& operator<<(std::ostream& out, const Box& box);

}  // namespace shardex
