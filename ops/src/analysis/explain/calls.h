#pragma once

#include <set>

#include "ops/src/analysis/explain/costs.h"
#include "ops/src/analysis/symbolic/engine.h"

namespace shardex::detail {

/// Records what gathering would move, for comparison: that of each axis of `x` on which `index` has
/// anything but `:`. Returns the dimensions that are gathered then.
std::set<int> cost_gathering(Costs& costs, const Sketch& x, const SketchIndex& index);

/// Infers each step, and records its traffic and memory in a `Costs`. It decides nothing itself,
/// but asks the rules that the real step asks.
class CostingEngine final : public InferringEngine {
 public:
  CostingEngine(Costs& costs, Symbols& symbols) : InferringEngine(symbols), costs_(costs) {}

  /// `x[index]`.
  [[nodiscard]] Sketch get(const Sketch& x, const SketchIndex& index);

  Length integer(const Variable& x) override;
  Variable repetitions(const Variable& counts) override;
  Variable coordinates(const Variable& x, int axis) override;

  Variable view(const Variable& x, const SymbolicView& view) override;
  Variable reshape(const Variable& x, const SymbolicShape& shape, Sharing sharing) override;
  Variable join(const Joining& joining) override;
  Variable remap(const Variable& x, const std::vector<AxisMap>& maps) override;

  Variable astype(const Variable& x, DType dtype) override;
  Variable apply(Operator op, const Variable& a, const Variable& b) override;
  Variable where(const Variable& condition, const Variable& a, const Variable& b) override;
  Variable reduce(const Variable& x, ReduceOp op, const std::vector<int>& axes) override;

  Variable select(const Variable& x, int axis, const Variables& arrays) override;
  void put(const Variable& x, const Variables& arrays, const Variable& value) override;
  Variables nonzero(const Variable& x) override;
  Variable masked_select(const Variable& x, const Variable& mask) override;
  Variable gather_nd(const Variable& x, const Variable& index) override;

 private:
  /// Each operand goes to where the result is, which is new memory.
  [[nodiscard]] Variable elementwise(const Variable& result, const Variables& operands);
  /// A read through `mask` of all of `view`, which is absent if it has names.
  void cost_masking(std::vector<Sketch>& results, const std::optional<Layout>& view,
                    const SymbolicSpec& mask);
  /// For comparison: gathering each axis of `x` that the step changes.
  void cost_gathered_axes(const Sketch& x, const std::function<bool(int)>& is_changed);

  Costs& costs_;
};

}  // namespace shardex::detail
