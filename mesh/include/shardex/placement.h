#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "shardex/shape.h"

namespace shardex {

enum class ReduceOp { sum, prod, max, min, avg };

/// Whether coordinate 0 holds the first interval of an axis or the last.
enum class Direction { forward, backward };

/// Every coordinate holds the same. Text: `R`.
struct Replicate {
  bool operator==(const Replicate&) const = default;
};

/// Each coordinate holds one interval of `axis`. Text: `S0`, `S0[3,0,5]`, `S0back[1,2,1]`.
///
/// Several mesh dimensions may shard one axis, the first outermost. `sizes` and `direction` then
/// stand on the first of them, with one size for each combined coordinate.
struct Shard {
  explicit Shard(int axis, Shape sizes = {}, Direction direction = Direction::forward)
      : axis(axis), sizes(std::move(sizes)), direction(direction) {}

  int axis;     ///< A negative axis counts from the last.
  Shape sizes;  ///< In coordinate order. Empty means the default split: 5 over 4 is 2, 2, 1, 0.
  Direction direction;

  bool operator==(const Shard&) const = default;
};

/// The value is `op` over what the coordinates hold, in coordinate order. Text: `P`, `Pmax`.
struct Partial {
  explicit Partial(ReduceOp op = ReduceOp::sum) : op(op) {}

  ReduceOp op;

  bool operator==(const Partial&) const = default;
};

/// One coordinate holds the data and the others nothing. Text: `Only2`.
struct Only {
  explicit Only(int coordinate) : coordinate(coordinate) {}

  int coordinate;

  bool operator==(const Only&) const = default;
};

using Placement = std::variant<Replicate, Shard, Partial, Only>;

/// One placement for each mesh dimension.
using Placements = std::vector<Placement>;

/// Reads `S0,R` and the like. Spaces, any letter case and long forms (`Shard(0)`, `Replicate()`,
/// `Partial(max)`) are accepted, as is a list in brackets.
[[nodiscard]] Placements parse_placements(std::string_view text);
[[nodiscard]] std::string to_string(const Placements& placements);
[[nodiscard]] std::string to_string(ReduceOp op);

}  // namespace shardex
