#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ops/src/analysis/explain/costs.h"
#include "ops/src/index/strategy.h"

namespace shardex::detail {

/// An index into a tensor, where all shapes and layouts are numbers: what a call decides its
/// Strategy from.
struct KnownIndex {
  /// Nothing if a length, a bound or a placement is open. `x` is distributed.
  [[nodiscard]] static std::optional<KnownIndex> of(std::string_view operation,
                                                    const SymbolicSpec& x,
                                                    const SymbolicIndex& index);
  /// One mask, which broadcasts to all of `view`.
  [[nodiscard]] static KnownIndex of_mask(std::string_view operation, const Layout& view,
                                          const SymbolicSpec& mask);

  Layout view;
  /// Its selectors are Specs, and so are those `listed`, which are as a Strategy takes them.
  Resolved resolved;
  std::vector<Selector> listed;
  /// The elements of each that is listed. Empty unless all are known.
  std::vector<Array> elements = {};
};

/// The Index, with a Spec for each array that has axes. Nothing if that leaves anything open.
[[nodiscard]] std::optional<Index> index_of_specs(const SymbolicIndex& index);

/// Records what it takes to have the 0-D tensors of an index on every rank.
void cost_scalars(Costs& costs, const SymbolicIndex& index);
/// Records the cost of bringing the arrays of an index to where `strategy` wants them. Throws for a
/// position that is known to be out of range.
void cost_placing(Costs& costs, std::string_view operation, const KnownIndex& index,
                  const Strategy& strategy);
/// Records the cost of counting a lone mask and, if its rows are `delivered`, finding where they
/// go.
void cost_counting(Costs& costs, const KnownIndex& index, const Strategy& strategy, bool delivered);
/// Records the control traffic of an index that is no KnownIndex.
void cost_open_index(Costs& costs, const SymbolicIndex& index);

}  // namespace shardex::detail
