#include "shardex/infer.h"

#include <algorithm>

#include "ops/src/rules.h"
#include "ops/src/views.h"

namespace shardex {

using namespace detail;

namespace {

constexpr std::string_view operation = "get";

// Fills in where the result is, given its shape.
void place(Inference& result, const Layout& source, const Resolved& index) {
  Layout layout = view_of(source, index.view);
  if (!index.selectors.empty()) {
    const ReadRule rule = read_rule(operation, layout, index);
    layout = selection_layout(rule.data, index.selected_axes, rule.splits);
    const std::vector<int> order = index.to_numpy_order(static_cast<int>(rule.splits.size()));
    layout = with_splits(layout, permuted(splits_of(layout), order));
    result.traffic = rule.traffic;
  }
  result.mesh = layout.mesh();
  result.placements = layout.placements();
  bool known = std::count(result.shape.begin(), result.shape.end(), std::nullopt) == 0;
  for (Placement& placement : result.placements) {
    auto* shard = std::get_if<Shard>(&placement);
    if (shard != nullptr && !result.shape[shard->axis]) shard->sizes.clear();
  }
  for (const int axis : index.unknown_picks) {
    for (const int dim : splits_of(source)[axis].dims) {
      result.placements[dim] = Only(-1);
      known = false;
    }
  }
  if (known) result.layout = layout;
}

}  // namespace

Inference infer(const Spec& x, const Index& index) {
  (void)element_count(x.shape());
  const Resolved resolved = resolve(operation, x.shape(), index);
  Lengths lengths = broadcast_selectors(operation, resolved.selectors);
  const std::vector<int> order = resolved.to_numpy_order(static_cast<int>(lengths.size()));
  const Shape view = resolved.view.shape();
  lengths.insert(lengths.end(), view.begin() + resolved.selected_axes, view.end());

  Inference result{.dtype = x.dtype(), .shape = permuted(lengths, order)};
  result.is_view = index.is_basic();
  if (x.layout()) {
    place(result, *x.layout(), resolved);
  } else if (const std::optional<Mesh> mesh = mesh_of(index)) {
    place(result, Layout(*mesh, x.shape()), resolved);
  }
  return result;
}

}  // namespace shardex
