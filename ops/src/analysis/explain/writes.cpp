#include "ops/src/analysis/explain/writes.h"

#include <algorithm>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "ops/src/analysis/explain/known_index.h"
#include "ops/src/analysis/explain/rows.h"
#include "ops/src/analysis/symbolic/reads.h"
#include "ops/src/array/warnings.h"

namespace shardex::detail {
namespace {

void refuse_tensors(const Write& write) {
  const auto refuse = [&](const Sketch& operand) {
    if (!operand.known.mesh) return;
    fail(ErrorKind::type, write.mode.operation,
         "got the tensor {} for a write to a local array; expected local operands, or a target "
         "that has a layout",
         to_string(operand));
  };
  for (const SketchItem& item : write.index) {
    if (const auto* array = std::get_if<Sketch>(&item)) refuse(*array);
  }
  refuse(write.value);
}

// `selection` is in NumPy's order.
void require_fit(Symbols& symbols, const Write& write, const SymbolicShape& selection) {
  const SymbolicShape& shape = write.value.shape();
  const std::optional<Shape> given = numbers_of(shape);
  const std::optional<Index> index = index_of_specs(known_index(write.index));
  if (given && index) check_value_axes(write.mode, *index, write.x.ndim(), write.x.dtype(), *given);
  if (const std::optional<Shape> selected = given ? numbers_of(selection) : std::nullopt) {
    const Resolved in_order = resolve(write.mode.operation, *selected, ellipsis);
    (void)arrange_value(write.mode, in_order, *given, *selected);
    return;
  }
  const std::ptrdiff_t surplus = std::ssize(shape) - std::ssize(selection);
  bool fits = surplus <= 0 || !write.mode.accumulate;
  for (std::ptrdiff_t axis = 0; fits && axis < std::ssize(shape); ++axis) {
    const Length wanted = axis < surplus ? 1 : selection[axis - surplus];
    fits = symbols.require_any({equal(shape[axis], wanted), equal(shape[axis], 1)});
  }
  if (fits) return;
  fail(ErrorKind::value, write.mode.operation,
       "a value of shape {} does not fit the selection {}; expected trailing lengths that are "
       "equal or 1",
       shardex::to_string(shape), shardex::to_string(selection));
}

// The part of a write that brings the value, once it is cast, to the ranks that store it.
class Delivering {
 public:
  // `target` is the view that the selectors index. `value` is in selection order, with `axes` axes
  // for the broadcast index, and is written as `dtype`.
  Delivering(Costs& costs, const WriteMode& mode, SymbolicSpec target, SymbolicSpec value, int axes,
             DType dtype)
      : costs_(costs),
        mode_(mode),
        target_(std::move(target)),
        value_(std::move(value)),
        axes_(axes),
        dtype_(dtype) {}

  [[nodiscard]] bool is_concrete() const { return target_.concrete() && value_.concrete(); }

  void cost_whole() const {
    const std::optional<Spec> target = target_.concrete();
    const std::optional<Spec> value = value_.concrete();
    if (target && value && goes_into_place(mode_, *target, *value)) {
      return costs_.move(Costs::Cargo::data, value_, target_);
    }
    fetch(target_);
  }

  void cost_positions(const KnownIndex& index, const Strategy& strategy) const {
    const Spec value = value_.concrete().value();
    const Spec placed(dtype_, value_layout(strategy, target_layout(), value));
    fetch(placed);
    if (!strategy.routed() || is_at_hand(*target_.mesh, value, axes_)) return;
    cost_position_rows(costs_, strategy, index.elements, dtype_, &mode_);
    // One pass brings a rank up to one and a half times its share.
    for (int shares = 0; shares < 2; ++shares) costs_.allocate(placed, Amount::Precision::at_most);
  }

  void cost_fill(const Strategy& strategy) const {
    const Layout target = target_layout();
    const Layout rows = *value_.concrete()->layout();
    BasicView row = BasicView::padded(rows.shape(), rows.ndim());
    row.axes.insert(row.axes.begin(), strategy.axes - 1, {});
    Delivering filling = *this;
    filling.value_ = Spec(value_.dtype, view_of(rows, row));
    filling.fetch(target_);
  }

  void cost_mask(const KnownIndex& index, const Strategy& strategy) const {
    const Spec value = value_.concrete().value();
    std::optional<MaskedRows> rows;
    if (!index.elements.empty()) rows.emplace(strategy, index.elements[0]);
    // A value of one row fits any count.
    const std::int64_t most = product(strategy.index.shape());
    const std::int64_t given = value.shape()[0];
    const std::int64_t count = rows ? rows->counted().length : given == 1 ? most : given;
    const std::optional<Split> split = strategy.value_split(value, count);
    cost_counting(costs_, index, strategy, split.has_value());
    // A rank selects no more than it holds.
    if (split || mode_.accumulate) hold(target_);
    if (split) {
      const SymbolicSpec parts = selected_under(strategy, *split);
      fetch(parts);
      if (!split->sharded()) return;
      hold(parts);
      if (rows) return rows->add_cost(costs_, *split, dtype_, &mode_);
      costs_.add(Costs::Cargo::data,
                 {bytes_of(parts) * holders_of(parts), Amount::Precision::at_most});
    } else if (rows) {
      fetch(selected_under(strategy, rows->counted()));
    } else if (given != 1 && !strategy.routed()) {
      fetch(selected_under(strategy, Split::even(count, *target_.mesh, strategy.peer_dims)));
    } else if (!known_on(*target_.mesh, value)) {
      SymbolicSpec parts =
          selected_under(strategy, Split::even(count, *target_.mesh, strategy.peer_dims));
      for (const int dim : strategy.peer_dims) parts.placements[dim] = SomeShard{0};
      costs_.bound(Costs::Cargo::data, value_, parts);
      hold(target_);
    }
  }

  // `selection` is in selection order, and its rows may have to go on to other ranks if `routed`.
  void cost_open(const Symbols& symbols, const SymbolicShape& selection, bool routed) const {
    if (known_on(*target_.mesh, kinds_only(value_))) return hold(target_);
    const auto bytes_as = [](DType dtype, SymbolicShape shape) {
      return bytes_of(SymbolicSpec(dtype, std::move(shape)));
    };
    const Length rows = Symbols::product({value_.shape.begin(), value_.shape.begin() + axes_});
    const Length row = bytes_as(value_.dtype, {value_.shape.begin() + axes_, value_.shape.end()});
    Length bytes = bytes_of(value_) * (most_terms(value_) - 1);
    // One row goes to every rank of the target.
    if (!symbols.proves(rows > 1)) bytes = bytes + row * target_.mesh->size();
    if (rows != 1) {
      bytes = bytes + bytes_as(value_.dtype, selection) * holders_of(target_);
      if (routed) bytes = bytes + bytes_as(dtype_, selection) * holders_of(target_);
    }
    costs_.add(Costs::Cargo::data, {bytes, Amount::Precision::at_most});
    costs_.allocate(SymbolicSpec(value_.dtype, value_.shape), Amount::Precision::at_most);
    hold(SymbolicSpec(dtype_, selection));
  }

 private:
  [[nodiscard]] Layout target_layout() const { return target_.concrete().value().layout().value(); }

  [[nodiscard]] SymbolicSpec selected_under(const Strategy& strategy, Split split) const {
    return Spec(dtype_, selection_layout(target_layout(), strategy.axes, {std::move(split)}));
  }

  void hold(SymbolicSpec spec) const {
    spec.dtype = dtype_;
    costs_.allocate(spec, Amount::Precision::at_most);
  }

  // The value goes to `layout`, and is cast there.
  void fetch(const SymbolicSpec& layout) const {
    costs_.fetch(Costs::Cargo::data, value_, layout);
    if (value_.dtype != dtype_) hold(layout);
  }

  Costs& costs_;
  const WriteMode& mode_;
  SymbolicSpec target_;
  SymbolicSpec value_;
  int axes_;
  DType dtype_;
};

// False if the shapes, or those of the value, leave the Strategy open.
bool cost_decided_write(Costs& costs, const Write& write, const SymbolicSpec& given,
                        const Delivering& delivering) {
  const WriteMode& mode = write.mode;
  const auto index = KnownIndex::of(mode.operation, write.x.known, known_index(write.index));
  const std::optional<Spec> value = given.concrete();
  if (!index || !value) return false;
  const Resolved& resolved = index->resolved;
  const Strategy strategy =
      decide_write(mode, Spec(write.x.dtype(), index->view), resolved, index->listed, *value);
  cost_placing(costs, mode.operation, *index, strategy);
  if (strategy.method == Strategy::Method::positions) {
    delivering.cost_positions(*index, strategy);
  } else if (arrange_row(mode, resolved, value->shape())) {
    delivering.cost_fill(strategy);
  } else {
    delivering.cost_mask(*index, strategy);
  }
  return true;
}

// `x` with nothing pending, in new memory if it had.
Sketch cost_reduction(Costs& costs, const Reads& reads, const Sketch& x) {
  Sketch reduced = reads.astype(x, x.dtype());
  if (!kinds_only(x.known).layout()->pending()) return reduced;
  costs.move(Costs::Cargo::data, x.known, reduced.known);
  costs.allocate(reduced.known);
  return reduced;
}

}  // namespace

Spec kinds_only(const SymbolicSpec& spec) {
  if (!spec.mesh) return {spec.dtype, Shape(spec.ndim())};
  const bool open = std::ranges::count(spec.placements, SymbolicPlacement(SomePlacement{})) > 0;
  Placements kinds;
  for (const SymbolicPlacement& placement : spec.placements) {
    if (const std::optional<int> axis = axis_cut(placement)) {
      kinds.emplace_back(Shard(*axis));
    } else if (open) {
      kinds.emplace_back(Partial(ReduceOp::max));
    } else {
      const auto* known = std::get_if<Placement>(&placement);
      kinds.push_back(known != nullptr ? *known : Only{0});
    }
  }
  return {spec.dtype, Layout(*spec.mesh, Shape(spec.ndim()), kinds)};
}

void cost_write(Costs& costs, Symbols& symbols, const Write& write) {
  const auto& [mode, x, index, given, overlaps] = write;
  const Reads reads(symbols);
  if (!x.known.mesh) refuse_tensors(write);
  const SketchResolved resolved = reads.resolve(mode.operation, x, index);
  const Sketch selection = reads.get(x, index, mode.operation);
  require_fit(symbols, write, selection.shape());
  SymbolicSpec typed = given.known;
  if (typed.number) {
    const HeldWarnings unheard;  // Nothing runs, so nothing warns.
    typed = typed_value(mode, *typed.number, x.dtype()).spec();
  }
  const bool copies = overlaps || (!x.known.mesh && given.ndim() > 0 && typed.dtype != x.dtype());
  if (copies) costs.allocate(typed, Amount::Precision::at_most);
  if (!x.known.mesh) return;
  cost_scalars(costs, known_index(index));

  const Sketch source(placed_on(*x.known.mesh, typed));
  const Sketch view = reads.view(x, resolved.view);
  const ValueStrategy strategy =
      decide_value(mode, kinds_only(view.known), kinds_only(source.known));
  Sketch value = source;
  if (strategy.cast_first) {
    value = reads.astype(cost_reduction(costs, reads, source), strategy.dtype);
    costs.allocate(value.known);
  }
  const Sketch target = strategy.reduces_target ? cost_reduction(costs, reads, view) : view;

  const int axes = selection.ndim() - resolved.other_axes();
  const std::vector<int> order = resolved.to_selection_order(axes);
  const auto arranged = ViewOf<Length>::padded(value.shape(), selection.ndim()).transposed(order);
  const Delivering delivering(costs, mode, target.known, reads.view(value, arranged).known, axes,
                              strategy.dtype);
  if (resolved.selectors.empty()) {
    delivering.cost_whole();
  } else if (!delivering.is_concrete() ||
             !cost_decided_write(costs, write, source.known, delivering)) {
    cost_open_index(costs, known_index(index));
    delivering.cost_open(symbols, permuted(selection.shape(), order),
                         selection.traffic == Traffic::selected);
  }
  if (strategy.reduces_target) costs.move(Costs::Cargo::data, target.known, view.known);
}

}  // namespace shardex::detail
