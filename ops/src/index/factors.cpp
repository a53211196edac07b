#include "ops/src/index/factors.h"

#include <numeric>

#include "ops/src/array/views.h"

namespace shardex::detail {

std::vector<IndexFactor> IndexFactor::of(const Strategy& strategy,
                                         const std::vector<Array>& arrays) {
  const int axes = strategy.parts->ndim();
  if (const std::optional<Strategy::Outer>& outer = strategy.outer) {
    return {{strategy, arrays, outer->selected[0], 0, outer->axis},
            {strategy, arrays, outer->selected[1], outer->axis, axes}};
  }
  std::vector<int> selected(strategy.axes);
  std::iota(selected.begin(), selected.end(), 0);
  return {{strategy, arrays, std::move(selected), 0, axes}};
}

IndexFactor::IndexFactor(const Strategy& strategy, const std::vector<Array>& arrays,
                         std::vector<int> selected, int first_axis, int end_axis)
    : data_(strategy.data),
      parts_(*strategy.parts),
      known_(strategy.known),
      own_cell_stays_(!strategy.outer && strategy.peer_dims == dims_cutting(data_, strategy.axes)),
      selected_(std::move(selected)),
      first_axis_(first_axis),
      end_axis_(end_axis),
      shape_(projected({Shape(parts_.ndim()), parts_.shape()}).shape),
      locator_(permuted(arrays, selected_), permuted(splits_of(data_), selected_)) {
  if (strategy.outer) locator_ = locator_.within({Shape(shape_.size()), shape_});
}

Box IndexFactor::projected(Box box) const {
  for (int axis = 0; axis < parts_.ndim(); ++axis) {
    if (axis >= first_axis_ && axis < end_axis_) continue;
    box.offset[axis] = 0;
    box.shape[axis] = 1;
  }
  return box;
}

Box IndexFactor::part_of(int rank) const { return projected(*stored_box(parts_, rank)); }

// An outer index is never segmented.
Array IndexFactor::numbered(const Array& numbers, int rank) const {
  return parts_.segmented() ? global_numbers(numbers, parts_, rank)
                            : global_numbers(numbers, part_of(rank), shape_);
}

std::int64_t IndexFactor::cell_of(int rank) const {
  const int position = *data_.mesh().position(rank);
  std::int64_t cell = 0;
  for (const int axis : selected_) {
    const Split& split = splits_of(data_)[axis];
    cell = cell * split.intervals() + split.interval_of(data_.mesh(), position);
  }
  return cell;
}

std::int64_t IndexFactor::rows_of(int rank) const {
  const int position = *data_.mesh().position(rank);
  std::int64_t rows = 1;
  for (const int axis : selected_) {
    rows *= splits_of(data_)[axis].held_at(data_.mesh(), position).size;
  }
  return rows;
}

Locator IndexFactor::locator_of(int rank) const {
  return known_ ? locator_.within(part_of(rank)) : locator_;
}

// Repeats are searched for so that a row is sent only once. The rank's own rows are spared that
// search, unless they may be sent too: to a replica, or for the other factor of an outer index.
std::vector<Entries> IndexFactor::asked_by(int rank, Repeats repeats) const {
  return locator_of(rank).by_cell(repeats, own_cell_stays_ ? cell_of(rank) : -1);
}

Array in_factor_order(const Strategy& strategy, const Array& piece) {
  if (!strategy.outer) return piece;
  std::vector<int> order = strategy.outer->selected[0];
  order.insert(order.end(), strategy.outer->selected[1].begin(), strategy.outer->selected[1].end());
  for (int axis = strategy.axes; axis < piece.ndim(); ++axis) order.push_back(axis);
  return piece.transpose(order);
}

}  // namespace shardex::detail
