#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "shardex/shape.h"

namespace shardex::detail {

/// The most elements of an array. It leaves room for the widest element, so that sizes and strides
/// in bytes cannot overflow.
inline constexpr std::int64_t longest_axis = INT64_MAX / 16;

/// For `a >= 0` and `b > 0`, without overflow.
[[nodiscard]] constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return a / b + (a % b != 0 ? 1 : 0);
}

/// The product of lengths that are known to be valid.
[[nodiscard]] inline std::int64_t product(std::span<const std::int64_t> lengths) {
  std::int64_t count = 1;
  for (const std::int64_t length : lengths) count *= length;
  return count;
}

[[nodiscard]] inline Shape head(const Shape& shape, int axes) {
  return {shape.begin(), shape.begin() + axes};
}
[[nodiscard]] inline Shape tail(const Shape& shape, int from_axis) {
  return {shape.begin() + from_axis, shape.end()};
}
[[nodiscard]] inline Shape concat(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// `box` in the coordinates of a `piece` that contains it.
[[nodiscard]] inline Box relative_to(Box box, const Box& piece) {
  for (std::size_t axis = 0; axis < box.offset.size(); ++axis) {
    box.offset[axis] -= piece.offset[axis];
  }
  return box;
}

[[nodiscard]] inline Box shifted(Box box, const Shape& origin) {
  for (std::size_t axis = 0; axis < origin.size(); ++axis) box.offset[axis] += origin[axis];
  return box;
}

/// Nothing if they have no element in common.
[[nodiscard]] inline std::optional<Box> overlap(const Box& a, const Box& b) {
  Box both = a;
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    both.offset[axis] = std::max(a.offset[axis], b.offset[axis]);
    both.shape[axis] = std::min(a.offset[axis] + a.shape[axis], b.offset[axis] + b.shape[axis]) -
                       both.offset[axis];
    if (both.shape[axis] <= 0) return std::nullopt;
  }
  return both;
}

/// NumPy's broadcast of two shapes, if there is one.
[[nodiscard]] std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// Counts a negative axis from the last; throws if it is out of range.
[[nodiscard]] int checked_axis(std::string_view operation, int axis, const Shape& shape);

/// Steps `at` to the next coordinates below `limits` in row-major order. False after the last.
bool advance(Shape& at, const Shape& limits);

/// Cuts a shape into boxes of at most `limit` elements, each a stretch of row-major order.
class Chunks {
 public:
  Chunks(Shape shape, std::int64_t limit);

  void set_limit(std::int64_t limit);
  [[nodiscard]] std::int64_t count() const { return count_; }
  [[nodiscard]] Box operator[](std::int64_t number) const;
  /// The same into a box with as many axes as the shape. Neither this nor the constructor
  /// allocates.
  void get(std::int64_t number, Box& box) const;

 private:
  Shape shape_;
  int axis_ = -1;  // Axes before it are cut to one entry, and those after it are whole.
  std::int64_t step_ = 1;
  std::int64_t count_ = 0;
};

}  // namespace shardex::detail
