#include "ops/src/analysis/explain/reads.h"

#include "ops/src/analysis/explain/rows.h"

namespace shardex::detail {
namespace {

// Gives `result` the layout of a read whose broadcast index is cut by `splits`.
void place_result(Sketch& result, const KnownIndex& index, const Strategy& strategy,
                  const std::vector<Split>& splits) {
  const Layout layout = selection_layout(strategy.data, strategy.axes, splits);
  const BasicView to_numpy =
      BasicView::padded(layout.shape(), layout.ndim())
          .transposed(index.resolved.to_numpy_order(static_cast<int>(splits.size())));
  result.known.placements =
      SymbolicSpec(Spec(result.dtype(), view_of(layout, to_numpy))).placements;
}

void cost_masked_read(Costs& costs, const KnownIndex& index, const Strategy& strategy,
                      const std::vector<Sketch*>& results) {
  cost_counting(costs, index, strategy, strategy.interleaved);
  std::optional<MaskedRows> rows;
  if (!index.elements.empty()) rows.emplace(strategy, index.elements[0]);
  for (Sketch* result : results) {
    // A rank selects no more than it holds.
    if (!rows || strategy.interleaved) {
      costs.allocate(Spec(result->dtype(), strategy.data), Amount::Precision::at_most);
    }
    if (rows) {
      const Split split = strategy.read_split(rows->counted());
      if (strategy.interleaved) rows->add_cost(costs, split, result->dtype());
      place_result(*result, index, strategy, {split});
      costs.allocate(result->known);
    } else if (strategy.interleaved) {
      cost_open_read(costs, *result);
    }
  }
}

}  // namespace

void cost_read(Costs& costs, const Sketch& x, const SketchIndex& index, Sketch& result) {
  if (!read_copies(x, index)) return;
  const std::optional<Mesh>& mesh = result.known.mesh;
  if (!mesh || has_no_array(index)) return costs.allocate(result.known);
  const SymbolicIndex items = known_index(index);
  cost_scalars(costs, items);
  if (const auto known = KnownIndex::of("get", placed_on(*mesh, x.known), items)) {
    return cost_read(costs, "get", *known, {&result});
  }
  cost_open_index(costs, items);
  cost_open_read(costs, result);
}

void cost_read(Costs& costs, std::string_view operation, const KnownIndex& index,
               const std::vector<Sketch*>& results) {
  const Strategy strategy = decide_read(operation, index.view, index.resolved, index.listed);
  cost_placing(costs, operation, index, strategy);
  if (strategy.method == Strategy::Method::mask) {
    return cost_masked_read(costs, index, strategy, results);
  }
  for (Sketch* result : results) {
    if (strategy.method == Strategy::Method::positions) {
      cost_position_rows(costs, strategy, index.elements, result->dtype());
      place_result(*result, index, strategy, splits_of(*strategy.parts));
    }
    costs.allocate(result->known);
  }
}

void cost_open_read(Costs& costs, const Sketch& result) {
  costs.allocate(result.known);
  if (result.traffic != Traffic::selected) return;
  costs.add(Costs::Cargo::data,
            {bytes_of(result.known) * holders_of(result.known), Amount::Precision::at_most});
}

}  // namespace shardex::detail
