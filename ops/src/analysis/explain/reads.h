#pragma once

#include "ops/src/analysis/explain/known_index.h"
#include "ops/src/analysis/symbolic/sketch.h"

/// What reads cost. `result` is what was inferred. Where the elements of a mask are known, the
/// sizes of its shards are filled in.
namespace shardex::detail {

/// Records the cost of `x[index]`.
void cost_read(Costs& costs, const Sketch& x, const SketchIndex& index, Sketch& result);

/// Records the cost of a read by the Strategy that it follows, into each of `results`, which are
/// placed alike.
void cost_read(Costs& costs, std::string_view operation, const KnownIndex& index,
               const std::vector<Sketch*>& results);

/// Records the cost of a read of which no more is known than its result and the kind of its
/// traffic.
void cost_open_read(Costs& costs, const Sketch& result);

}  // namespace shardex::detail
