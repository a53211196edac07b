#pragma once

#include <vector>

#include "ops/src/analysis/explain/costs.h"
#include "ops/src/index/strategy.h"

/// The selected rows that cross ranks under a Strategy. A read brings them from the ranks that hold
/// the data, and a write, which passes its mode, takes them there. They travel as `dtype`.
namespace shardex::detail {

/// Whether the elements of a mask of this shape are few enough to go through.
[[nodiscard]] bool can_walk(const Shape& mask);

/// Exact if the `positions` of every selected axis are given, and there are not too many.
void cost_position_rows(Costs& costs, const Strategy& strategy, const std::vector<Array>& positions,
                        DType dtype, const WriteMode* write = nullptr);

/// Which peer holds each row that a mask selects.
class MaskedRows {
 public:
  /// `mask` has all the elements. `strategy` must outlive this.
  MaskedRows(const Strategy& strategy, const Array& mask);

  [[nodiscard]] Split counted() const;
  /// Records the cost of moving the rows between their holders and the parts of `split`.
  void add_cost(Costs& costs, const Split& split, DType dtype,
                const WriteMode* write = nullptr) const;

 private:
  const Strategy& strategy_;
  // Coordinates on the strategy's `peer_dims`, in the order of the rows.
  std::vector<int> holders_;
};

}  // namespace shardex::detail
