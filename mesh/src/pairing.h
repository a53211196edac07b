#pragma once

#include <functional>
#include <vector>

#include "mesh/src/split.h"

/// The one place where segments are joined: a move between any two layouts is a list of moves
/// between layouts without segments.
namespace shardex::detail {

/// A region of a tensor on which neither of two layouts has segments. From `S0{8,4}` to `R` there
/// are two: rows 0 to 7, and rows 8 to 11.
struct Pairing {
  struct Repeat {
    std::int64_t count;
    std::int64_t period;
  };
  /// Where the region starts on one axis. With repeats it is several stretches that are split
  /// alike, `period` elements apart.
  struct Stretch {
    int axis;
    std::int64_t offset;
    std::vector<Repeat> repeats;
  };

  /// The two layouts on the region. Each repeat of a stretch adds an axis in front of that
  /// stretch's.
  Layout from;
  Layout to;
  std::vector<Stretch> stretches =
      {};  ///< In ascending order of axis. Other axes are taken as stored.
};

/// With `together`, repeated segments make one pairing, and so does an axis that has the same
/// segments in both layouts. With `apart`, each segment has its own, so that adding the offsets of
/// the stretches turns a box of the pairing into a box of the tensor.
enum class Grouping { together, apart };

/// Visits pairings that cover the tensor once, in the same order on every rank. `from` has the
/// shape of `to`, or broadcasts to it as in `plan`.
void for_each_pairing(const Layout& from, const Layout& to,
                      const std::function<void(const Pairing&)>& visit,
                      Grouping grouping = Grouping::together);

}  // namespace shardex::detail
