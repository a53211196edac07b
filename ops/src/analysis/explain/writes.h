#pragma once

#include "ops/src/analysis/explain/costs.h"
#include "ops/src/analysis/symbolic/symbols.h"
#include "ops/src/index/strategy.h"

namespace shardex::detail {

/// `x[index] = value`, or `+=`.
struct Write {
  WriteMode mode;
  Sketch x;
  SketchIndex index;
  Sketch value;
  /// Whether the value is a view of the same memory as `x`.
  bool overlaps;
};

/// Records what a write costs. Throws what it would, as far as that is known. `symbols` gains what
/// it takes for the value to fit.
void cost_write(Costs& costs, Symbols& symbols, const Write& write);

/// A Spec with the kinds of placement of `spec`, and no elements. One that is not known counts as
/// the costliest, which is a pending maximum.
[[nodiscard]] Spec kinds_only(const SymbolicSpec& spec);

}  // namespace shardex::detail
