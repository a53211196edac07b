#include "ops/src/index/strategy.h"

#include <algorithm>

#include "mesh/src/geometry.h"
#include "ops/src/array/dtypes.h"

namespace shardex::detail {
namespace {

using Method = Strategy::Method;

// A run costs about as much to route as this many elements of a mask cost to send and count.
constexpr std::int64_t shortest_run = 128;
// So few are quick in any case.
constexpr std::int64_t few_runs = 64;

// The mask is cut along one earlier axis: the one that keeps the most ranks busy.
std::optional<Layout> slabs_for(const Layout& mask, const std::vector<int>& dims) {
  const Shape& shape = mask.shape();
  const std::vector<Split>& splits = splits_of(mask);
  const std::int64_t ranks = span_of(mask.mesh(), dims);
  const auto run_length = [&](int axis, std::int64_t parts) {
    return ceil_div(shape[axis], parts) * product(tail(shape, axis + 1));
  };
  int last = mask.ndim() - 1;
  while (last > 0 && splits[last].intervals() == 1) --last;
  if (mask.segmented()) {
    last = mask.ndim();
  } else if (product(head(shape, last)) <= few_runs ||
             run_length(last, splits[last].intervals()) >= shortest_run) {
    return std::nullopt;
  }
  int best = 0;
  for (int axis = 1; axis < last; ++axis) {
    const bool long_or_few =
        run_length(axis, ranks) >= shortest_run || product(head(shape, axis)) <= few_runs;
    if (long_or_few && shape[best] < std::min(shape[axis], ranks)) best = axis;
  }
  std::vector<Split> slabs = whole_splits(shape);
  slabs[best] = Split::even(shape[best], mask.mesh(), dims);
  return with_splits(mask, std::move(slabs));
}

// Cuts the axes of the index in two where no array varies on both sides, and the sides are
// shortest.
std::optional<Strategy::Outer> outer_of(const Shape& shape, const std::vector<Selector>& listed,
                                        std::int64_t most_entries) {
  std::optional<Strategy::Outer> best;
  for (int axis = 1; axis < std::ssize(shape); ++axis) {
    const std::int64_t front = product(head(shape, axis));
    const std::int64_t back = product(tail(shape, axis));
    if (front < 2 || back < 2 || front + back > most_entries) continue;
    Strategy::Outer outer{axis};
    for (int at = 0; at < std::ssize(listed); ++at) {
      const Shape own = BasicView::padded(listed[at].array.shape(), std::ssize(shape)).shape();
      if (product(tail(own, axis)) == 1) {
        outer.selected[0].push_back(at);
      } else if (product(head(own, axis)) == 1) {
        outer.selected[1].push_back(at);
      }
    }
    if (outer.selected[0].size() + outer.selected[1].size() < listed.size()) continue;
    best = std::move(outer);
    most_entries = front + back - 1;
  }
  return best;
}

Strategy decide_positions(const Layout& view, const std::vector<Selector>& listed,
                          const Layout& parts, std::vector<int> peer_dims, bool may_repeat) {
  const Mesh& mesh = view.mesh();
  Strategy strategy{.method = Method::positions,
                    .data = view,
                    .index = parts,
                    .axes = static_cast<int>(listed.size()),
                    .peer_dims = std::move(peer_dims),
                    .may_repeat = may_repeat,
                    .parts = parts};
  // A rank's part of a segmented index is no window of the whole, so it is gathered first.
  if (parts.segmented()) return strategy;
  strategy.known = std::ranges::all_of(
      listed, [&](const Selector& selector) { return known_on(mesh, selector.array.spec()); });
  if (strategy.routed()) {
    // Both sides go to every rank, if that is less than a rank's share of the pairs.
    const std::int64_t share = product(parts.shape()) / span_of(mesh, strategy.peer_dims);
    strategy.outer = outer_of(parts.shape(), listed, strategy.known ? INT64_MAX : share);
    strategy.known = strategy.known || strategy.outer;
  }
  if (strategy.known) strategy.index = Layout(mesh, parts.shape());
  return strategy;
}

Layout parts_layout(const Layout& view, int axes, std::vector<Split> splits) {
  const int index_axes = static_cast<int>(splits.size());
  return leading_layout(selection_layout(view, axes, std::move(splits)), index_axes);
}

// Pending sums may take each part of a sharded value where it is.
std::vector<int> summing_dims(const WriteMode& mode, const Layout& target, const Layout& value) {
  std::vector<int> dims;
  if (!mode.accumulate || !value.mesh().same_grid(target.mesh())) return dims;
  for (const int dim : dims_placed<Partial>(target)) {
    if (std::holds_alternative<Shard>(kinds_of(value)[dim])) dims.push_back(dim);
  }
  return dims;
}

}  // namespace

Repeats Strategy::repeats(const WriteMode* write) const {
  if (!may_repeat || (write != nullptr && write->accumulate)) return Repeats::all;
  return write != nullptr ? Repeats::last : Repeats::first;
}

bool Strategy::arrives_in_order() const {
  for (const Split& split : splits_of(*parts)) {
    if (split.dims == peer_dims) return !split.backward && !split.segmented();
    if (split.length > 1) break;
  }
  return !routed();
}

Split Strategy::counted(Shape counts) const {
  const bool backward = selects_in_place(data, axes) && splits_of(index)[0].backward;
  return Split::sized(peer_dims, std::move(counts), backward);
}

Split Strategy::read_split(const Split& counted) const {
  return interleaved ? Split::even(counted.length, data.mesh(), peer_dims) : counted;
}

std::optional<Split> Strategy::value_split(const Spec& value, std::int64_t count) const {
  const Mesh& mesh = data.mesh();
  if (!interleaved || value.shape()[0] <= 1) return std::nullopt;
  if (known_on(mesh, value)) return Split{count};
  const Split own = cut_index(mesh, {count}, {splits_along(value, 1, mesh, 1)}, peer_dims, {})[0];
  return own.segmented() ? Split::even(count, mesh, peer_dims) : own;
}

Strategy decide_mask(const Layout& data, int axes) {
  Strategy strategy{Method::mask, data, leading_layout(data, axes), axes, dims_cutting(data, axes)};
  strategy.interleaved = strategy.routed() && !selects_in_place(data, axes);
  if (strategy.interleaved) strategy.slabs = slabs_for(strategy.index, strategy.peer_dims);
  return strategy;
}

Strategy decide_read(std::string_view operation, const Layout& view, const Resolved& index,
                     const std::vector<Selector>& listed) {
  if (listed.empty()) return {Method::whole, view, view};
  ReadRule rule = read_rule(operation, view, index);
  if (index.is_one_mask()) return decide_mask(rule.data, index.selected_axes);
  const Shape shape = broadcast_positions(operation, listed);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Split& split = rule.splits[axis];
    if (!rule.lengths[axis]) split = Split::even(shape[axis], view.mesh(), split.dims);
  }
  return decide_positions(view, listed,
                          parts_layout(view, index.selected_axes, std::move(rule.splits)),
                          std::move(rule.owner_dims), index.may_repeat());
}

Strategy decide_write(const WriteMode& mode, const Spec& target, const Resolved& index,
                      const std::vector<Selector>& listed, const Spec& value) {
  const Layout& view = *target.layout();
  if (listed.empty()) return {Method::whole, view, view};
  if (index.is_one_mask()) return decide_mask(view, index.selected_axes);
  const Mesh& mesh = view.mesh();
  const Shape shape = broadcast_positions(mode.operation, listed);
  const int axes = static_cast<int>(shape.size());
  const BasicView arranged = arrange_value(mode, index, value.shape(),
                                           concat(shape, tail(view.shape(), index.selected_axes)));
  std::vector<std::vector<Split>> guides;
  std::vector<int> optional_dims;
  if (value.layout()) {
    const ValueStrategy first = decide_value(mode, target, value);
    const Layout given = first.cast_first ? settled(*value.layout()) : *value.layout();
    const Spec rows(value.dtype(), view_of(given, arranged));
    guides.push_back(splits_along(rows, axes, mesh, axes));
    if (!first.reduces_target && !is_at_hand(mesh, rows, axes)) {
      optional_dims = summing_dims(mode, view, *rows.layout());
    }
  }
  for (const Selector& selector : listed) {
    guides.push_back(splits_along(selector.array.spec(), selector.array.ndim(), mesh, axes));
  }
  std::vector<int> dims = dims_cutting(view, index.selected_axes);
  const Layout parts =
      parts_layout(view, index.selected_axes,
                   cut_index(mesh, {shape.begin(), shape.end()}, guides, dims, optional_dims));
  return decide_positions(view, listed, parts, std::move(dims), index.may_repeat());
}

// Replicas that each read a part must all be written with every part.
Strategy decide_write_back(const Strategy& read, const Layout& view,
                           const std::vector<Selector>& listed) {
  if (read.method == Method::whole) return read;
  if (read.method == Method::mask) return decide_mask(view, read.axes);
  return decide_positions(view, listed, *read.parts, dims_cutting(*read.parts, read.parts->ndim()),
                          read.may_repeat);
}

Strategy with_unknown_positions(Strategy strategy) {
  strategy.index = *strategy.parts;
  strategy.known = false;
  strategy.outer.reset();
  return strategy;
}

ValueStrategy decide_value(const WriteMode& mode, const Spec& target, const Spec& value) {
  const Layout& layout = *target.layout();
  const DType dtype = written_dtype(mode, target.dtype(), value.dtype());
  // A term of a sum cannot stand for the sum where the result is truncated to an integer.
  const bool adds_to_terms =
      layout.pending() == ReduceOp::sum && (dtype == target.dtype() || is_inexact(target.dtype()));
  const bool reduces_target = mode.accumulate && layout.pending() && !adds_to_terms;
  const bool pending =
      (value.layout() && value.layout()->pending()) || (layout.pending() && !reduces_target);
  const bool narrows =
      item_size(dtype) < item_size(value.dtype()) && !known_on(layout.mesh(), value);
  return {dtype, value.dtype() != dtype && (pending || narrows), reduces_target};
}

bool is_at_hand(const Mesh& mesh, const Spec& value, int axes) {
  return known_on(mesh, value) || product(std::span(value.shape()).first(axes)) == 1;
}

Layout value_layout(const Strategy& strategy, const Layout& target, const Spec& value) {
  if (strategy.method == Method::whole) return target;
  const Layout& parts = *strategy.parts;
  const bool at_hand = is_at_hand(target.mesh(), value, parts.ndim());
  return selection_layout(target, strategy.axes,
                          at_hand ? whole_splits(parts.shape()) : splits_of(parts));
}

bool goes_into_place(const WriteMode& mode, const Spec& target, const Spec& value) {
  return !mode.accumulate && value.shape() == target.shape() && value.dtype() == target.dtype() &&
         !known_on(target.layout()->mesh(), value);
}

}  // namespace shardex::detail
