#include "ops/src/analysis/explain/calls.h"

#include "mesh/src/reshape.h"
#include "ops/src/analysis/explain/reads.h"
#include "ops/src/analysis/explain/writes.h"
#include "ops/src/analysis/symbolic/reshape.h"
#include "ops/src/index/placer.h"
#include "ops/src/index/selections.h"
#include "ops/src/operations/remap.h"

namespace shardex::detail {
namespace {

// Whether `index` has anything but `:` on each of `ndim` axes.
std::vector<bool> axes_indexed(int ndim, const SketchIndex& index) {
  std::vector<bool> indexed;
  std::optional<std::ptrdiff_t> ellipsis_at;
  for (const SketchItem& item : index) {
    if (const auto* array = std::get_if<Sketch>(&item)) {
      indexed.insert(indexed.end(), array->dtype() == DType::bool_ ? array->ndim() : 1, true);
    } else if (std::holds_alternative<Ellipsis>(item)) {
      ellipsis_at = std::ssize(indexed);
    } else if (!std::holds_alternative<NewAxis>(item)) {
      const auto* slice = std::get_if<SymbolicSlice>(&item);
      indexed.push_back(slice == nullptr || *slice != SymbolicSlice{});
    }
  }
  indexed.insert(indexed.begin() + ellipsis_at.value_or(std::ssize(indexed)), ndim - indexed.size(),
                 false);
  return indexed;
}

}  // namespace

// Each copy of an element goes to every rank that differs on the newly gathered dimensions.
std::set<int> cost_gathering(Costs& costs, const Sketch& x, const SketchIndex& index) {
  std::set<int> dims = x.gathered;
  if (!x.known.mesh) return dims;
  const auto span = [&] { return span_of(*x.known.mesh, {dims.begin(), dims.end()}); };
  const int before = span();
  const std::vector<bool> indexed = axes_indexed(x.ndim(), index);
  for (int dim = 0; dim < x.known.placements.size(); ++dim) {
    const std::optional<int> axis = axis_cut(x.known.placements[dim]);
    if (axis && indexed[*axis]) dims.insert(dim);
  }
  costs.compare_with(Length(span() - before) * holders_of(x.known) * bytes_of(x.known));
  return dims;
}

void CostingEngine::cost_gathered_axes(const Sketch& x,
                                       const std::function<bool(int)>& is_changed) {
  SketchIndex index;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    index.push_back(is_changed(axis) ? SketchItem(Length(0)) : SymbolicSlice{});
  }
  cost_gathering(costs_, x, index);
}

Sketch CostingEngine::get(const Sketch& x, const SketchIndex& index) {
  Sketch result = reads_.get(x, index);
  cost_read(costs_, x, index, result);
  result.gathered = cost_gathering(costs_, x, index);
  return result;
}

Length CostingEngine::integer(const Variable& x) {
  costs_.collect(Costs::Cargo::control, sketch_of(x).known);
  return InferringEngine::integer(x);
}

Variable CostingEngine::repetitions(const Variable& counts) {
  costs_.collect(Costs::Cargo::control, sketch_of(counts).known);
  return InferringEngine::repetitions(counts);
}

Variable CostingEngine::coordinates(const Variable& x, int axis) {
  Variable result = InferringEngine::coordinates(x, axis);
  costs_.allocate(sketch_of(result).known);
  return result;
}

Variable CostingEngine::view(const Variable& x, const SymbolicView& view) {
  Sketch result = sketch_of(InferringEngine::view(x, view));
  result.gathered = sketch_of(x).gathered;
  return variable_of(result);
}

Variable CostingEngine::reshape(const Variable& x, const SymbolicShape& shape, Sharing sharing) {
  const SymbolicSpec& source = sketch_of(x).known;
  const auto [result, may_move, may_copy] = infer_reshape(symbols_, sketch_of(x), shape, sharing);
  const bool is_sure = sharing == Sharing::never && !may_move;
  if (may_copy)
    costs_.allocate(result.known, is_sure ? Amount::Precision::exact : Amount::Precision::at_most);
  if (!may_move) return variable_of(result);
  if (!sketch_of(x).is_row_major) costs_.allocate(source, Amount::Precision::at_most);
  const std::optional<Spec> known = source.concrete();
  if (const std::optional<Shape> lengths = known ? numbers_of(shape) : std::nullopt) {
    const Reshaping rule = reshaping(*known->layout(), *lengths);
    costs_.move(Costs::Cargo::data, Spec(x.dtype, rule.merged_from), Spec(x.dtype, rule.merged_to));
  } else {
    costs_.add(Costs::Cargo::data,
               {bytes_of(source) * holders_of(source), Amount::Precision::at_most});
  }
  cost_gathered_axes(sketch_of(x), [](int /*axis*/) { return true; });
  return variable_of(result);
}

Variable CostingEngine::join(const Joining& joining) {
  Variable result = InferringEngine::join(joining);
  costs_.allocate(sketch_of(result).known);
  const SketchIndex whole{ellipsis};
  for (const auto& [from, to] : joining.copies) {
    cost_write(costs_, symbols_,
               {{operation}, reads_.view(sketch_of(result), to), whole, sketch_of(from), false});
  }
  for (const Variable& model : joining.models) {
    cost_gathered_axes(sketch_of(model), [&](int axis) {
      return joining.copies.front().to.axes[axis].length != joining.shape[axis];
    });
  }
  return result;
}

Variable CostingEngine::remap(const Variable& x, const std::vector<AxisMap>& maps) {
  Variable result = InferringEngine::remap(x, maps);
  const SymbolicSpec& source = sketch_of(x).known;
  const SymbolicSpec& target = sketch_of(result).known;
  // The last two steps of spreading each take no more than the result.
  for (int step = 0; step < 2; ++step) costs_.allocate(target);
  if (!source.mesh || bytes_of(target) == 0) return result;
  const std::optional<Spec> from = source.concrete();
  const std::optional<Spec> to = target.concrete();
  const bool are_numbers =
      std::ranges::all_of(maps, [](const AxisMap& map) { return map.amount.number().has_value(); });
  if (from && to && are_numbers) {
    for_each_supply(*to->layout(), maps, [&](const Supply& supply) {
      for (const auto& [taken, filled] : supply.copies) {
        costs_.move(Costs::Cargo::data, Spec(x.dtype, view_of(*from->layout(), taken)),
                    Spec(x.dtype, view_of(supply.layout, filled)));
      }
    });
  } else {
    costs_.bound(Costs::Cargo::data, source, target);
  }
  cost_gathered_axes(sketch_of(x), [&](int axis) { return x.shape[axis] != result.shape[axis]; });
  return result;
}

Variable CostingEngine::elementwise(const Variable& result, const Variables& operands) {
  Sketch sketch = sketch_of(result);
  for (const Variable& operand : operands) {
    costs_.fetch(Costs::Cargo::data, sketch_of(operand).known, sketch.known);
  }
  costs_.allocate(sketch.known);
  if (operands.size() == 1) sketch.gathered = sketch_of(operands[0]).gathered;
  return variable_of(sketch);
}

Variable CostingEngine::astype(const Variable& x, DType dtype) {
  return elementwise(InferringEngine::astype(x, dtype), {x});
}

Variable CostingEngine::apply(Operator op, const Variable& a, const Variable& b) {
  return elementwise(InferringEngine::apply(op, a, b), &a == &b ? Variables{a} : Variables{a, b});
}

Variable CostingEngine::where(const Variable& condition, const Variable& a, const Variable& b) {
  return elementwise(InferringEngine::where(condition, a, b), {condition, a, b});
}

Variable CostingEngine::reduce(const Variable& x, ReduceOp op, const std::vector<int>& axes) {
  Variable result = InferringEngine::reduce(x, op, axes);
  const SymbolicSpec& target = sketch_of(result).known;
  costs_.allocate(target);
  if (!target.mesh) return result;
  const bool stays_pending = reduces_terms(kinds_only(sketch_of(x).known), op);
  SymbolicSpec partial = target;
  partial.placements = sketch_of(stays_pending ? x : astype(x, x.dtype)).known.placements;
  for (SymbolicPlacement& placement : partial.placements) {
    if (contains(axes, axis_cut(placement).value_or(-1))) placement = Partial(op);
  }
  if (partial.placements != target.placements) costs_.allocate(partial);
  costs_.move(Costs::Cargo::data, partial, target);
  cost_gathered_axes(sketch_of(x), [&](int axis) { return contains(axes, axis); });
  return result;
}

Variable CostingEngine::select(const Variable& x, int axis, const Variables& arrays) {
  return variable_of(get(sketch_of(x), sketch_index_from(axis, arrays)));
}

void CostingEngine::put(const Variable& x, const Variables& arrays, const Variable& value) {
  const SketchIndex index = sketch_index_from(0, arrays);
  cost_write(costs_, symbols_, {{operation}, sketch_of(x), index, sketch_of(value), false});
  cost_gathering(costs_, sketch_of(x), index);
}

void CostingEngine::cost_masking(std::vector<Sketch>& results, const std::optional<Layout>& view,
                                 const SymbolicSpec& mask) {
  std::vector<Sketch*> each;
  each.reserve(results.size());
  for (Sketch& result : results) each.push_back(&result);
  if (view && mask.concrete()) {
    return cost_read(costs_, operation, KnownIndex::of_mask(operation, *view, mask), each);
  }
  if (results[0].known.mesh) costs_.add(Costs::Cargo::control, {0, Amount::Precision::at_least});
  for (const Sketch& result : results) cost_open_read(costs_, result);
}

Variable CostingEngine::gather_nd(const Variable& x, const Variable& index) {
  Sketch result = reads_.gather_nd(sketch_of(x), sketch_of(index));
  auto [data, items] = reads_.gather_nd_read(sketch_of(x), sketch_of(index));
  data.gathered = sketch_of(x).gathered;
  cost_read(costs_, data, items, result);
  result.gathered = cost_gathering(costs_, data, items);
  return variable_of(result);
}

Variable CostingEngine::masked_select(const Variable& x, const Variable& mask) {
  const Sketch& source = sketch_of(x);
  std::vector results{reads_.masked_select(source, sketch_of(mask))};
  const std::optional<Mesh>& mesh = results[0].known.mesh;
  const std::optional<Spec> data = mesh ? placed_on(*mesh, source.known).concrete() : std::nullopt;
  std::optional<Layout> view;
  if (const std::optional<Spec> known = data ? sketch_of(mask).known.concrete() : std::nullopt) {
    view = broadcast_layout(*data->layout(), masked_select_shape(operation, *data, *known));
  }
  cost_masking(results, view, sketch_of(mask).known);
  results[0].gathered = cost_gathering(costs_, source, SketchIndex(x.ndim(), Length(0)));
  return variable_of(results[0]);
}

Variables CostingEngine::nonzero(const Variable& x) {
  const Sketch& source = sketch_of(x);
  std::vector<Sketch> results = reads_.nonzero(source);
  SymbolicSpec mask = sketch_of(astype(x, DType::bool_)).known;
  // Any element that is not 0 counts.
  mask.dtype = x.dtype;
  mask.values = source.known.values;
  mask.array = source.known.array;
  const std::optional<Spec> known = mask.concrete();
  cost_masking(results, known ? known->layout() : std::nullopt, mask);
  Variables variables;
  for (const Sketch& result : results) variables.push_back(variable_of(result));
  return variables;
}

}  // namespace shardex::detail
