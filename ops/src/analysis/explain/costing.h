#pragma once

#include "ops/src/analysis/explain/costs.h"
#include "ops/src/analysis/symbolic/expression.h"

namespace shardex::detail {

/// Records the cost of the inputs and every step of a statement, as often as it would run. Returns
/// the value of its expression, with the sizes of the shards that the elements of masks decide.
[[nodiscard]] Sketch cost_statement(Costs& costs, const Statement& statement, const Trace& trace,
                                    Symbols& symbols);

}  // namespace shardex::detail
