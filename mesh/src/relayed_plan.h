#pragma once

#include <span>

#include "shardex/plan.h"

namespace shardex::detail {

/// A plan with a third step, for sums across nodes. Say that rank 0 has added up a box, and that
/// ranks 8 to 15 on another node need it. A public Plan sends it across 8 times in `share`. Here
/// `share` sends it once, and `relay` passes it on within that node.
struct RelayedPlan : Plan {
  /// Last, between the new pieces of a node: what came from another node in `share` is passed on.
  Step relay;
};

[[nodiscard]] RelayedPlan relayed_plan(const Layout& from, const Layout& to, int rank,
                                       std::span<const int> nodes);

}  // namespace shardex::detail
