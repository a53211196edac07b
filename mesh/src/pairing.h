#pragma once

#include <functional>
#include <vector>

#include "mesh/src/split.h"

/// The one place where segments are joined: a move between any two layouts is a list of moves
/// between layouts without segments.
namespace shardex::detail {

/// A part of a tensor, on which neither of two layouts is segmented.
struct Pairing {
  struct Repeat {
    std::int64_t count;
    std::int64_t period;
  };
  /// The part takes a stretch of this axis, and with repeats several that are split alike.
  struct Stretch {
    int axis;
    std::int64_t offset;
    std::vector<Repeat> repeats;
  };

  /// Before each axis that is cut, these have one more for each of its repeats.
  Layout from;
  Layout to;
  std::vector<Stretch> stretches =
      {};  ///< In ascending order of axis. Other axes are taken as stored.
};

/// Whether equal segments, and axes that are segmented alike on both sides, are taken at once.
/// Otherwise a box of a part, moved by the offsets of its cuts, is a box of the tensor.
enum class Grouping { together, apart };

/// Visits parts that cover the tensor once, in the same order on every rank. `from` has the shape
/// of `to`, or broadcasts to it as in `plan`.
void for_each_pairing(const Layout& from, const Layout& to,
                      const std::function<void(const Pairing&)>& visit,
                      Grouping grouping = Grouping::together);

}  // namespace shardex::detail
