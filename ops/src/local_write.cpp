#include "ops/src/local_write.h"

#include <algorithm>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "ops/src/access.h"
#include "ops/src/dtypes.h"
#include "ops/src/local_read.h"
#include "ops/src/views.h"

namespace shardex {
namespace detail {
namespace {

// Why a value does not fit a selection in NumPy's order, or nothing.
std::string misfit(const WriteMode& mode, const Shape& shape, const Shape& selection) {
  if (mode.exact) return shape == selection ? "" : "expected that same shape";
  const int surplus = static_cast<int>(shape.size()) - static_cast<int>(selection.size());
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (axis < surplus) {
      // Assignment drops leading axes of length 1, and add.at does not.
      if (shape[axis] == 1 && !mode.accumulate) continue;
      return fmt::format("it has {} axes; expected at most {}", shape.size(), selection.size());
    }
    const std::int64_t length = selection[axis - surplus];
    if (shape[axis] != 1 && shape[axis] != length) {
      return fmt::format("it has length {} where axis {} has length {}; expected {}", shape[axis],
                         axis - surplus, length,
                         length == 1 ? "1" : fmt::format("{} or 1", length));
    }
  }
  return "";
}

Array scatter_scratch(const Array& target, std::int64_t count, bool add) {
  return Array::empty({Backend::of(target).scatter_scratch(count, add)}, DType::uint8,
                      target.device());
}

}  // namespace

Operand typed_value(const WriteMode& mode, const Operand& value, DType dtype) {
  const std::optional<Scalar>& number = OperandAccess::number(value);
  if (!number) return value;
  // Sums of integers wrap, so adding -1 to an unsigned one has a meaning.
  const bool wraps = mode.accumulate && is_integer(number->dtype());
  return wraps ? as_array(*number).astype(dtype) : as_array(mode.operation, *number, dtype);
}

BasicView arrange_value(const WriteMode& mode, const Resolved& index, const Shape& shape,
                        const Shape& selection) {
  const int axes = index.broadcast_axes(selection);
  const Shape expected = permuted(selection, index.to_numpy_order(axes));
  if (const std::string why = misfit(mode, shape, expected); !why.empty()) {
    fail(ErrorKind::value, mode.operation, "a {} of shape {} does not fit the selection {}: {}",
         mode.exact ? "gradient" : "value", to_string(shape), to_string(expected), why);
  }
  return BasicView::padded(shape, static_cast<int>(selection.size()))
      .transposed(index.to_selection_order(axes));
}

std::optional<BasicView> arrange_row(const WriteMode& mode, const Resolved& index,
                                     const Shape& shape) {
  const Shape one_row = masked_shape(index, 1);
  if (mode.accumulate || mode.exact ||
      !misfit(mode, shape, permuted(one_row, index.to_numpy_order(1))).empty()) {
    return std::nullopt;
  }
  BasicView view = arrange_value(mode, index, shape, one_row);
  view.axes.insert(view.axes.begin(), index.selected_axes - 1, {});
  return view;
}

Shape masked_shape(const Resolved& index, std::int64_t count) {
  return concat({count}, tail(index.view.shape(), index.selected_axes));
}

void check_mask_value(const WriteMode& mode, const Index& index, int ndim, const Shape& shape) {
  if (index.items().size() != 1 || shape.size() <= 1 || mode.accumulate || mode.exact) return;
  const auto* mask = std::get_if<Operand>(&index.items()[0].value());
  if (mask != nullptr && mask->dtype() == DType::bool_ && mask->ndim() == ndim) {
    fail(ErrorKind::type, mode.operation,
         "got a value of shape {} for a mask that covers every axis; expected at most one axis",
         to_string(shape));
  }
}

Commit prepare_whole(const Array& target, const Array& value, bool accumulate) {
  return [target, source = apart_from(value, target), accumulate] {
    if (accumulate) {
      Backend::of(target).binary(BinaryOp::add, target, source, target);
    } else {
      Backend::of(target).copy(source, target);
    }
  };
}

Commit prepare_fill(const Array& target, const Array& mask, const Array& value) {
  if (target.size() == 0) return [] {};
  const int axes = mask.ndim();
  const Array row = restride(value, 0, tail(value.shape(), axes), tail(value.strides(), axes));
  return [target, where = apart_from(mask, target), source = apart_from(row, target)] {
    Backend::of(target).fill_where(source, where, target);
  };
}

Commit prepare_masked(const Array& target, CountedMask mask, const Array& value, bool accumulate) {
  Backend& backend = Backend::of(target);
  mask.mask = apart_from(mask.mask, target);
  Array rows = apart_from(value, target);
  if (accumulate) {
    rows = Array::empty(value.shape(), value.dtype(), value.device());
    backend.compact(target, mask, rows);
    backend.binary(BinaryOp::add, rows, value, rows);
  }
  return [target, mask, rows] { Backend::of(target).expand(rows, mask, target); };
}

Commit prepare_put(const Array& target, std::vector<Array> positions, const Array& value,
                   bool accumulate) {
  if (value.size() == 0) return [] {};
  for (Array& array : positions) array = apart_from(array, target);
  const int axes = static_cast<int>(positions.size());
  const int value_axes = positions[0].ndim();
  const Locator locator = locator_for(target, std::move(positions));
  const Array buffer = position_list(locator.batch_size(), target.device());
  const Array scratch = scatter_scratch(target, buffer.size(), accumulate);
  const Array source = apart_from(value, target);
  std::vector<RowCopy> batches;
  for (std::int64_t first = 0; first < locator.count(); first += buffer.size()) {
    batches.push_back(
        {{source, value_axes, {}, first}, {target, axes, locator.batch(first, buffer)}});
  }
  return [locator, scratch, accumulate, batches = std::move(batches)] {
    for (const auto& [from, to] : batches) {
      locator.fill(from.first, *to.positions);
      Backend::of(to.array).scatter_rows(from, to, to.positions->size(), accumulate, scratch);
    }
  };
}

Commit prepare_scatter(const Rows& target, Rows value, bool accumulate) {
  const std::int64_t count = target.positions->size();
  value.array = apart_from(value.array, target.array);
  return [=, scratch = scatter_scratch(target.array, count, accumulate)] {
    Backend::of(target.array).scatter_rows(value, target, count, accumulate, scratch);
  };
}

void write(const WriteMode& mode, const Array& x, const Index& index, const Operand& value) {
  require_local(mode.operation, index);
  const Resolved resolved = resolve(mode.operation, x.shape(), index);
  check_mask_value(mode, index, x.ndim(), value.shape());
  const Array target = view_of(x, resolved.view);
  const Array given = local_array(mode.operation, typed_value(mode, value, x.dtype()));
  const auto as = [&](const BasicView& view, const Shape& shape) {
    return broadcast(converted(view_of(given, view), x.dtype(), x.device()), shape);
  };
  const auto fitted = [&](const Shape& selection) {
    return as(arrange_value(mode, resolved, given.shape(), selection), selection);
  };

  if (resolved.selectors.empty()) {
    prepare_whole(target, fitted(target.shape()), mode.accumulate)();
  } else if (resolved.is_one_mask()) {
    const Array mask = converted(local_array(mode.operation, resolved.selectors[0].array),
                                 DType::bool_, x.device());
    if (const std::optional<BasicView> row = arrange_row(mode, resolved, given.shape())) {
      return prepare_fill(target, mask, as(*row, target.shape()))();
    }
    const CountedMask counted = Backend::of(x).count(mask);
    prepare_masked(target, counted, fitted(masked_shape(resolved, counted.count)),
                   mode.accumulate)();
  } else {
    const std::vector<Array> positions = local_positions(mode.operation, target, resolved);
    const Shape row = tail(target.shape(), resolved.selected_axes);
    prepare_put(target, positions, fitted(concat(positions[0].shape(), row)), mode.accumulate)();
  }
}

}  // namespace detail

void Array::set(const Index& index, const Operand& value) const {
  detail::write({"set"}, *this, index, value);
}

void Array::accumulate(const Index& index, const Operand& value) const {
  detail::write({"accumulate", true}, *this, index, value);
}

}  // namespace shardex
