#include "ops/src/index/local_read.h"

#include "mesh/src/geometry.h"
#include "ops/src/array/access.h"
#include "ops/src/array/views.h"
#include "ops/src/index/indexed_copies.h"
#include "ops/src/index/range_check.h"
#include "ops/src/index/selections.h"

namespace shardex {
namespace detail {
namespace {

// The result of the selectors, in selection order.
Array select(std::string_view operation, const Array& view, const Resolved& index) {
  const Shape row = tail(view.shape(), index.selected_axes);
  if (index.is_one_mask()) {
    Backend& backend = Backend::of(view);
    const Array mask = local_array(operation, index.selectors[0].array);
    const CountedMask counted = backend.count(converted(mask, DType::bool_, view.device()));
    Array result =
        empty_selection(index, concat({counted.count}, row), view.dtype(), view.device());
    backend.compact(view, counted, result);
    return result;
  }
  const std::vector<Array> positions = local_positions(operation, view, index);
  Array result =
      empty_selection(index, concat(positions[0].shape(), row), view.dtype(), view.device());
  add_take(Schedule::immediate(), view, positions, result);
  return result;
}

}  // namespace

Array empty_selection(const Resolved& index, const Shape& shape, DType dtype,
                      const Device& device) {
  if (index.broadcast_at == 0) return Array::empty(shape, dtype, device);
  const int axes = index.broadcast_axes(shape);
  return Array::empty(permuted(shape, index.to_numpy_order(axes)), dtype, device)
      .transpose(index.to_selection_order(axes));
}

std::vector<Array> local_positions(std::string_view operation, const Array& view,
                                   const Resolved& index) {
  const auto on_device = [&](const Operand& operand) {
    return converted(local_array(operation, operand), operand.dtype(), view.device());
  };
  std::vector<MaskCount> counts;
  std::vector<RangeCheck> checks;
  for (const Selector& selector : index.selectors) {
    if (selector.is_mask()) {
      counts.push_back(Backend::of(view).start_count(on_device(selector.array)));
      checks.resize(checks.size() + selector.axes());
    } else {
      checks.emplace_back(local_array(operation, selector.array), selector.source_axis,
                          view.shape()[checks.size()]);
    }
  }
  auto count = counts.begin();
  const std::vector<Selector> selectors = without_masks(
      index.selectors, [&](const Operand& /*mask*/) { return coordinates_of(count++->get()); });
  const Shape shape = broadcast_positions(operation, selectors);
  std::vector<Array> positions;
  for (std::size_t axis = 0; axis < selectors.size(); ++axis) {
    if (product(shape) > 0) checks[axis].finish(operation);
    positions.push_back(
        checks[axis].as_checked(broadcast(on_device(selectors[axis].array), shape)));
  }
  return positions;
}

Locator locator_for(const Array& view, std::vector<Array> positions) {
  const Shape lengths = head(view.shape(), static_cast<int>(positions.size()));
  return Locator::whole(std::move(positions), lengths);
}

void add_take(Schedule& schedule, const Array& view, const std::vector<Array>& positions,
              const Array& to) {
  if (to.size() == 0) return;
  Locator locator = locator_for(view, positions);
  const std::int64_t size = locator.batch_size();
  Batches all(std::move(locator), size);
  Rows rows{view, static_cast<int>(positions.size()), all.list()};
  schedule.add(
      [batches = std::move(all)](Rows& from, Rows& result) {
        for (result.first = 0; result.first < batches.count(); result.first += from.count()) {
          batches.load(result.first, *from.positions);
          Backend::of(from.array).copy_rows(from, result, from.count());
        }
      },
      std::move(rows), Rows{to, positions[0].ndim()});
}

void add_compaction(Schedule& schedule, const Array& view, const CountedMask& mask,
                    const Array& to) {
  schedule.add(
      [mask](const Array& from, const Array& rows) { Backend::of(rows).compact(from, mask, rows); },
      view, to);
}

Array read(std::string_view operation, const Array& x, const Index& index) {
  const Resolved resolved = resolve(operation, x.shape(), index);
  const Array view = view_of(x, resolved.view);
  if (resolved.selectors.empty()) {
    return index.is_basic() ? view : marked_as_copy(view.copy(), index, x.ndim());
  }
  const Array result = select(operation, view, resolved);
  return result.transpose(resolved.to_numpy_order(resolved.broadcast_axes(result.shape())));
}

}  // namespace detail

Array Array::operator[](const Index& index) const {
  if (index.is_basic()) {
    Array view = detail::view_of(*this, detail::resolve_basic("get", shape_, index));
    if (!detail::copies_element(*this, index, ndim())) return view;
    return detail::marked_as_copy(view.copy(), index, ndim());
  }
  detail::require_local("get", index, "use shardex::get(array, index), or collect() the index");
  return detail::read("get", *this, index);
}

}  // namespace shardex
