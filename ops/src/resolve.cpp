#include "ops/src/resolve.h"

#include <algorithm>
#include <numeric>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/text.h"
#include "ops/src/access.h"
#include "ops/src/backend.h"
#include "ops/src/dtypes.h"
#include "ops/src/views.h"

namespace shardex::detail {
namespace {

[[noreturn]] void out_of_range(std::string_view operation, const Scalar& position, int axis,
                               std::int64_t length) {
  fail(ErrorKind::index, operation, "index {} is out of range for axis {} of length {}; {}",
       to_string(position), axis, length,
       length == 0 ? "no index is valid" : fmt::format("expected {} to {}", -length, length - 1));
}

int axes_used(const IndexItem& item) {
  if (const auto* array = std::get_if<Operand>(&item.value())) {
    return array->dtype() == DType::bool_ ? array->ndim() : 1;
  }
  const bool one = std::holds_alternative<std::int64_t>(item.value()) ||
                   std::holds_alternative<Slice>(item.value());
  return one ? 1 : 0;
}

// The data of an operand, if every rank has it.
std::optional<Array> at_hand(const Operand& operand) {
  if (const auto& number = OperandAccess::number(operand)) return as_array(*number);
  return operand.spec().layout() ? std::nullopt : OperandAccess::array(operand);
}

class Resolver {
 public:
  Resolver(std::string_view operation, const Shape& shape, const Index& index)
      : operation_(operation), shape_(shape) {
    int used = 0;
    int ellipses = 0;
    for (const IndexItem& item : index.items()) {
      used += axes_used(item);
      ellipses += std::holds_alternative<Ellipsis>(item.value()) ? 1 : 0;
    }
    if (ellipses > 1) {
      fail(ErrorKind::index, operation, "got {} ellipses in [{}]; expected at most one", ellipses,
           to_string(index));
    }
    if (used > shape.size()) {
      fail(ErrorKind::index, operation,
           "too many indices: [{}] covers {} axes of shape {}; expected at most {}",
           to_string(index), used, to_string(shape), shape.size());
    }
    skipped_ = static_cast<int>(shape.size()) - used;
    result_.view.axes.reserve(shape.size());
    for (const IndexItem& item : index.items()) {
      std::visit([&](const auto& value) { add(value); }, item.value());
    }
    keep(static_cast<int>(shape.size()) - axis_);
  }

  Resolved finish() && {
    std::vector<BasicView::Axis>& axes = result_.view.axes;
    int broadcast_axes = 0;
    for (const Selector& selector : result_.selectors) {
      broadcast_axes = std::max(broadcast_axes, selector.is_mask() ? 1 : selector.array.ndim());
    }
    const std::size_t most = axes.size() + std::max<std::size_t>(broadcast_axes, selected_.size());
    if (most > max_axes) {
      fail(ErrorKind::index, operation_, "the index needs {} axes; at most {} are supported", most,
           max_axes);
    }
    axes.insert(axes.begin(), selected_.begin(), selected_.end());
    result_.selected_axes = static_cast<int>(selected_.size());
    if (groups_ > 1 || selected_.empty()) result_.broadcast_at = 0;
    return std::move(result_);
  }

 private:
  // NumPy leaves the broadcast axes in place only if the arrays and integers stand side by side.
  void note_advanced() {
    if (!in_group_ && groups_++ == 0) {
      result_.broadcast_at = static_cast<int>(result_.view.axes.size());
    }
    in_group_ = true;
  }

  void keep(int count) {
    for (; count > 0; --count, ++axis_) result_.view.axes.push_back({axis_, shape_[axis_]});
  }

  void add(Ellipsis /*item*/) {
    in_group_ = false;
    keep(skipped_);
  }

  void add(NewAxis /*item*/) {
    in_group_ = false;
    result_.view.axes.emplace_back();
  }

  void add(const Slice& slice) {
    in_group_ = false;
    if (slice.step == 0) {
      fail(ErrorKind::value, operation_, "the slice on axis {} has step 0; expected any other step",
           axis_);
    }
    const std::int64_t length = shape_[axis_];
    const bool forward = slice.step > 0;
    const std::int64_t low = forward ? 0 : -1;
    const std::int64_t high = length + low;
    const auto bound = [&](std::optional<std::int64_t> at, std::int64_t open) {
      return at ? std::clamp(*at < 0 ? *at + length : *at, low, high) : open;
    };
    const std::int64_t start = bound(slice.start, forward ? low : high);
    const std::int64_t stop = bound(slice.stop, forward ? high : low);
    // A step past the length acts like the length, and could overflow a stride.
    const std::int64_t limit = std::max<std::int64_t>(length, 1);
    const std::int64_t step = std::clamp(slice.step, -limit, limit);
    const std::int64_t reach = std::max<std::int64_t>(forward ? stop - start : start - stop, 0);
    const std::int64_t count = ceil_div(reach, std::abs(step));
    result_.view.axes.push_back({axis_++, count, count > 0 ? start : 0, step});
  }

  void add(std::int64_t position) {
    note_advanced();
    const std::int64_t length = shape_[axis_];
    if (position < -length || position >= length) out_of_range(operation_, position, axis_, length);
    result_.view.picks.push_back({axis_++, position < 0 ? position + length : position});
  }

  void add(const Operand& array) {
    note_advanced();
    if (array.dtype() == DType::bool_) return array.ndim() == 0 ? add_flag(array) : add_mask(array);
    if (!is_integer(array.dtype())) {
      fail(ErrorKind::index, operation_,
           "got the index {} for axis {} of length {}; expected integers or bools",
           to_string(array), axis_, shape_[axis_]);
    }
    if (array.ndim() > 0) {
      result_.selectors.push_back({array, axis_});
      selected_.push_back({axis_, shape_[axis_]});
      ++axis_;
    } else if (const std::optional<Array> data = at_hand(array)) {
      const Scalar position = data->item();
      if (!fits(position, DType::int64)) out_of_range(operation_, position, axis_, shape_[axis_]);
      add(std::get<std::int64_t>(position.value()));
    } else {
      result_.unknown_picks.push_back(axis_);
      add(std::int64_t{0});
    }
  }

  // A 0-D bool selects from a new axis of length 1.
  void add_flag(const Operand& flag) {
    selected_.emplace_back();
    if (const auto& number = OperandAccess::number(flag)) {
      const std::int64_t count = std::get<bool>(number->value()) ? 1 : 0;
      result_.selectors.push_back({Array::zeros({count}, DType::int64), axis_});
    } else if (const std::optional<Array> data = at_hand(flag)) {
      result_.selectors.push_back({data->reshape({1}), axis_});
    } else {
      result_.selectors.push_back({Spec(DType::bool_, Shape{1}), axis_});
    }
  }

  void add_mask(const Operand& mask) {
    result_.selectors.push_back({mask, axis_});
    for (const std::int64_t length : mask.shape()) {
      // As in NumPy, an empty axis of a mask fits any axis.
      if (length != shape_[axis_] && length != 0) {
        fail(ErrorKind::index, operation_,
             "a mask of shape {} does not fit shape {}: on axis {} it has length {}; expected {}",
             to_string(mask.shape()), to_string(shape_), axis_, length, shape_[axis_]);
      }
      selected_.push_back({axis_++, length});
    }
  }

  std::string_view operation_;
  const Shape& shape_;
  Resolved result_;
  std::vector<BasicView::Axis> selected_;
  int axis_ = 0;
  int skipped_ = 0;
  int groups_ = 0;
  bool in_group_ = false;
};

// 0, 1, 2, ... with the first `front` moved behind the next `back`.
std::vector<int> swapped_blocks(int ndim, int front, int back) {
  std::vector<int> order(ndim);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + front, order.begin() + front + back);
  return order;
}

}  // namespace

bool Resolved::may_repeat() const {
  return std::any_of(selectors.begin(), selectors.end(),
                     [](const Selector& selector) { return !selector.is_mask(); });
}

std::vector<int> Resolved::to_numpy_order(int axes) const {
  const int ndim = static_cast<int>(view.axes.size()) - selected_axes + axes;
  return swapped_blocks(ndim, axes, broadcast_at);
}

std::vector<int> Resolved::to_selection_order(int axes) const {
  const int ndim = static_cast<int>(view.axes.size()) - selected_axes + axes;
  return swapped_blocks(ndim, broadcast_at, axes);
}

Resolved resolve(std::string_view operation, const Shape& shape, const Index& index) {
  return Resolver(operation, shape, index).finish();
}

Shape broadcast_positions(std::string_view operation, const std::vector<Selector>& selectors) {
  std::optional<Shape> common = Shape{};
  for (const Selector& selector : selectors) {
    if (common) common = broadcast_shapes(*common, selector.array.shape());
  }
  if (!common) {
    fail(
        ErrorKind::index, operation,
        "index arrays of shapes {} do not broadcast; expected trailing lengths that are equal or 1",
        join(selectors, ", ", [](const Selector& selector) {
          return fmt::format("{} (axis {})", to_string(selector.array.shape()),
                             selector.source_axis);
        }));
  }
  (void)element_count(*common);
  return *common;
}

Lengths broadcast_selectors(std::string_view operation, const std::vector<Selector>& selectors) {
  std::vector<Selector> positions;
  std::copy_if(selectors.begin(), selectors.end(), std::back_inserter(positions),
               [](const Selector& selector) { return !selector.is_mask(); });
  const Shape known = broadcast_positions(operation, positions);
  Lengths lengths(known.begin(), known.end());
  if (positions.size() < selectors.size()) {
    if (lengths.empty()) lengths.emplace_back();
    if (lengths.back() == 1) lengths.back().reset();
  }
  return lengths;
}

void check_positions(std::string_view operation, const Array& positions, int source_axis,
                     std::int64_t length) {
  const Array distinct = unbroadcast(positions);
  if (const auto number = Backend::of(distinct).find_outside(distinct, length)) {
    const Array element = window(distinct, Chunks(distinct.shape(), 1)[*number]);
    out_of_range(operation, element.item(), source_axis, length);
  }
}

}  // namespace shardex::detail
