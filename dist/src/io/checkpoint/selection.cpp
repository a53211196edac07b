#include "dist/src/io/checkpoint/selection.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "mesh/src/geometry.h"
#include "ops/src/array/access.h"
#include "ops/src/array/views.h"
#include "ops/src/index/local_read.h"

namespace shardex::detail {
namespace {

// The bytes from one entry of an axis to the next, were the tensor in one piece.
std::int64_t stride_of(const StoredTensor& tensor, int axis) {
  const Shape& shape = tensor.shape;
  return product(tensor.column_major ? head(shape, axis) : tail(shape, axis + 1)) *
         item_size(tensor.dtype);
}

// The elements `start + i * steps`, for each `i` within the shape of `into`. Steps are positive.
void read_lattice(CatalogReader& reader, const StoredTensor& tensor, const Shape& start,
                  Shape steps, const Array& into) {
  for (int axis = 0; axis < into.ndim(); ++axis) {
    if (into.shape()[axis] == 1) steps[axis] = 1;
    if ((steps[axis] - 1) * stride_of(tensor, axis) <= small_gap_bytes) continue;
    Shape at = start;
    for (std::int64_t entry = 0; entry < into.shape()[axis]; ++entry) {
      at[axis] = start[axis] + entry * steps[axis];
      read_lattice(reader, tensor, at, steps, narrow(into, axis, entry, 1));
    }
    return;
  }
  if (product(steps) == 1) return reader.read(tensor, {start, into.shape()}, into);
  const Chunks chunks(into.shape(), file_buffer_bytes / item_size(tensor.dtype) / product(steps));
  for (std::int64_t number = 0; number < chunks.count(); ++number) {
    const Box chunk = chunks[number];
    Box hull = chunk;
    for (int axis = 0; axis < into.ndim(); ++axis) {
      hull.offset[axis] = start[axis] + chunk.offset[axis] * steps[axis];
      hull.shape[axis] = (chunk.shape[axis] - 1) * steps[axis] + 1;
    }
    const Array buffer = Array::empty(hull.shape, tensor.dtype);
    reader.read(tensor, hull, buffer);
    Shape strides = buffer.strides();
    for (int axis = 0; axis < into.ndim(); ++axis) strides[axis] *= steps[axis];
    deliver(restride(buffer, 0, chunk.shape, strides), window(into, chunk));
  }
}

// The row-major position, among the selected axes, of each entry in a box of the broadcast index.
Shape flat_positions(const std::vector<Array>& positions, const Box& entries,
                     const Shape& lengths) {
  Shape flat(product(entries.shape), 0);
  for (std::size_t axis = 0; axis < positions.size(); ++axis) {
    const Shape along = window(positions[axis], entries).to_vector<std::int64_t>();
    for (std::size_t at = 0; at < flat.size(); ++at) {
      flat[at] = flat[at] * lengths[axis] + along[at] + (along[at] < 0 ? lengths[axis] : 0);
    }
  }
  return flat;
}

// `count` entries of the last of some axes, from a row-major position on.
Box stretch_at(std::int64_t position, std::int64_t count, const Shape& lengths) {
  Box box{lengths, Shape(lengths.size(), 1)};
  box.shape.back() = count;
  for (auto axis = std::ssize(lengths) - 1; axis >= 0; --axis) {
    box.offset[axis] = position % lengths[axis];
    position /= lengths[axis];
  }
  return box;
}

}  // namespace

Selection::Selection(std::string_view operation, const StoredTensor& tensor,
                     const std::optional<Index>& index)
    : tensor_(&tensor), shape_(tensor.extent()) {
  if (!index) return;
  require_local(operation, *index, "collect() the index, or load the tensor and then index it");
  index_ = resolve(operation, shape_, *index);
  shape_ = index_->view.shape();
  if (index_->selectors.empty()) return;
  positions_ = local_positions(operation, broadcast(Array::empty({}, dtype()), shape_), *index_);
  shape_ = permuted(concat(positions_[0].shape(), tail(shape_, index_->selected_axes)),
                    index_->to_numpy_order(positions_[0].ndim()));
}

void Selection::read(CatalogReader& reader, const Box& box, const Array& into) const {
  if (into.size() == 0) return;
  if (!index_) return reader.read(*tensor_, box, into);
  if (positions_.empty()) return read_view(reader, box, into);
  const std::vector<int> order = index_->to_selection_order(positions_[0].ndim());
  read_positions(reader, {permuted(box.offset, order), permuted(box.shape, order)},
                 into.transpose(order));
}

// Reads in the order of the file, into a view of `into` that undoes the index's transposes and
// negative steps.
void Selection::read_view(CatalogReader& reader, const Box& box, const Array& into) const {
  const std::size_t axes = tensor_->shape.size();
  Shape start(axes, 0);
  Shape steps(axes, 1);
  Shape counts(axes, 1);
  Shape strides(axes, 1);
  std::int64_t offset = 0;
  for (const BasicView::Pick& pick : index_->view.picks) start[pick.source] = pick.at;
  for (int at = 0; at < into.ndim(); ++at) {
    const BasicView::Axis& axis = index_->view.axes[at];
    if (axis.source == BasicView::inserted) continue;
    const std::int64_t lowest = axis.step < 0 ? box.shape[at] - 1 : 0;
    start[axis.source] = axis.start + (box.offset[at] + lowest) * axis.step;
    steps[axis.source] = std::abs(axis.step);
    counts[axis.source] = box.shape[at];
    strides[axis.source] = axis.step < 0 ? -into.strides()[at] : into.strides()[at];
    offset += lowest * into.strides()[at];
  }
  read_lattice(reader, *tensor_, start, steps, restride(into, offset, counts, strides));
}

// In selection order. Positions are read in the order of the file, neighbours in one stretch.
void Selection::read_positions(CatalogReader& reader, const Box& box, const Array& into) const {
  const int axes = positions_[0].ndim();
  const int selected = index_->selected_axes;
  const Shape lengths = head(index_->view.shape(), selected);
  const Shape flat =
      flat_positions(positions_, {head(box.offset, axes), head(box.shape, axes)}, lengths);
  Shape order(flat.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](auto a, auto b) { return flat[a] < flat[b]; });
  const int last_axis = index_->view.axes[selected - 1].source;
  const std::int64_t stride = last_axis == BasicView::inserted ? 1 : stride_of(*tensor_, last_axis);

  for (auto next = order.begin(); next != order.end();) {
    const std::int64_t first = flat[*next];
    Shape rows{0};
    Shape numbers{*next++};
    for (; next != order.end(); ++next) {
      const std::int64_t row = flat[*next] - first;
      if (flat[*next] / lengths.back() != first / lengths.back() ||
          (row - rows.back() - 1) * stride > small_gap_bytes || row * stride > file_buffer_bytes) {
        break;
      }
      rows.push_back(row);
      numbers.push_back(*next);
    }
    const Box stretch = stretch_at(first, rows.back() + 1, lengths);
    const Array from = Array::from(rows).to(into.device());
    const Array to = Array::from(numbers).to(into.device());
    const Chunks chunks(tail(box.shape, axes),
                        file_buffer_bytes / item_size(dtype()) / (rows.back() + 1));
    for (std::int64_t number = 0; number < chunks.count(); ++number) {
      const Box chunk = chunks[number];
      const Array buffer = Array::empty(concat(stretch.shape, chunk.shape), dtype());
      const Shape origin = shifted(chunk, tail(box.offset, axes)).offset;
      read_view(reader, {concat(stretch.offset, origin), buffer.shape()}, buffer);
      const Box part{concat(Shape(axes, 0), chunk.offset),
                     concat(head(box.shape, axes), chunk.shape)};
      Backend::of(into).copy_rows({buffer.to(into.device()), selected, from},
                                  {window(into, part), axes, to}, std::ssize(rows));
      into.device().synchronize();
    }
  }
}

}  // namespace shardex::detail
