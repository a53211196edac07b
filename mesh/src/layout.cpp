#include "shardex/layout.h"

#include <ostream>
#include <utility>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"

namespace shardex {

using detail::fail;
using detail::Split;

namespace {

// Checks everything but sizes, and returns the dimensions that cut each axis.
std::vector<std::vector<int>> cutting_dims(const Mesh& mesh, const Shape& shape,
                                           const Placements& placements) {
  if (placements.size() != mesh.dims().size()) {
    fail(ErrorKind::value, "layout",
         "'{}' does not fit mesh {}: got {} placement(s); expected {}, one for each dimension",
         to_string(placements), to_string(mesh), placements.size(), mesh.ndim());
  }
  std::vector<std::vector<int>> dims(shape.size());
  std::optional<ReduceOp> op;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (const auto* shard = std::get_if<Shard>(&placements[dim])) {
      dims[detail::checked_axis("layout", shard->axis, shape)].push_back(dim);
    } else if (const auto* partial = std::get_if<Partial>(&placements[dim])) {
      if (op && op != partial->op) {
        fail(ErrorKind::value, "layout", "'{}' mixes {} and {}; expected one reduction",
             to_string(placements), to_string(*op), to_string(partial->op));
      }
      op = partial->op;
    } else if (const auto* only = std::get_if<Only>(&placements[dim])) {
      const int size = mesh.dims()[dim].size;
      if (only->coordinate < 0 || only->coordinate >= size) {
        fail(ErrorKind::value, "layout",
             "Only{} is out of range for dimension {} of mesh {}; expected 0 to {}",
             only->coordinate, dim, to_string(mesh), size - 1);
      }
    }
  }
  return dims;
}

Split checked_split(const Mesh& mesh, const Placements& placements, int axis, std::int64_t length,
                    const std::vector<int>& dims) {
  if (dims.empty()) return Split{length};
  for (std::size_t inner = 1; inner < dims.size(); ++inner) {
    const auto& shard = std::get<Shard>(placements[dims[inner]]);
    if (shard != Shard(shard.axis)) {
      fail(ErrorKind::value, "layout",
           "'{}' gives sizes, segments or a direction on an inner Shard of axis {}; expected them "
           "on the first, with one size for each combined coordinate",
           to_string(placements), axis);
    }
  }
  Shard first = std::get<Shard>(placements[dims[0]]);
  first.axis = axis;
  return Split::placed(first, length, mesh, dims);
}

Layout checked_layout(Mesh mesh, const Shape& shape, const Placements& placements) {
  (void)element_count(shape);
  const std::vector<std::vector<int>> dims = cutting_dims(mesh, shape, placements);
  std::vector<Split> splits;
  splits.reserve(shape.size());
  for (int axis = 0; axis < shape.size(); ++axis) {
    splits.push_back(checked_split(mesh, placements, axis, shape[axis], dims[axis]));
  }
  return detail::LayoutData::assemble(std::move(mesh), std::move(splits), placements);
}

std::vector<Split> checked_whole_splits(const Shape& shape) {
  (void)element_count(shape);
  return detail::whole_splits(shape);
}

}  // namespace

Layout::Layout(Mesh mesh, const Shape& shape, const Placements& placements)
    : Layout(checked_layout(std::move(mesh), shape, placements)) {}

Layout::Layout(const Mesh& mesh, const Shape& shape)
    : Layout(detail::assemble(mesh, checked_whole_splits(shape), Placements(mesh.ndim()))) {}

const Mesh& Layout::mesh() const { return data_->mesh; }

const Shape& Layout::shape() const { return data_->shape; }

Placements Layout::placements() const {
  Placements result = data_->placements;
  for (int axis = 0; axis < ndim(); ++axis) {
    const Split& split = data_->splits[axis];
    if (split.sharded()) result[split.dims[0]] = split.placement(axis, mesh());
  }
  return result;
}

Shape Layout::sizes(int axis) const {
  return data_->splits[detail::checked_axis("sizes", axis, shape())].sizes();
}

std::optional<ReduceOp> Layout::pending() const {
  for (const Placement& placement : data_->placements) {
    if (const auto* partial = std::get_if<Partial>(&placement)) return partial->op;
  }
  return std::nullopt;
}

std::optional<int> detail::holder_position(const Layout& layout, int rank) {
  const std::optional<int> position = layout.mesh().position(rank);
  if (!position) return std::nullopt;
  const std::vector<Mesh::Dim>& dims = layout.mesh().dims();
  int stride = 1;
  for (std::size_t dim = dims.size(); dim-- > 0; stride *= dims[dim].size) {
    const auto* only = std::get_if<Only>(&kinds_of(layout)[dim]);
    if (only != nullptr && only->coordinate != *position / stride % dims[dim].size)
      return std::nullopt;
  }
  return position;
}

std::optional<Box> detail::stored_box(const Layout& layout, int rank) {
  const std::optional<int> position = holder_position(layout, rank);
  if (!position) return std::nullopt;
  Box box{Shape(layout.ndim()), Shape(layout.ndim())};
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    const Split::Held held = splits_of(layout)[axis].held_at(layout.mesh(), *position);
    box.offset[axis] = held.start;
    box.shape[axis] = held.size;
  }
  return box;
}

std::optional<Box> Layout::box(int rank) const {
  if (segmented()) {
    fail(ErrorKind::value, "box",
         "got {:.200}, in which a piece is several boxes; expected a layout without segments, or "
         "call boxes()",
         to_string(*this));
  }
  return detail::stored_box(*this, rank);
}

bool Layout::segmented() const { return detail::is_segmented(*this); }

std::vector<Box> Layout::boxes(int rank) const {
  const std::optional<Box> stored = detail::stored_box(*this, rank);
  if (!stored) return {};
  std::vector<Box> boxes{*stored};
  for (int axis = 0; axis < ndim(); ++axis) {
    const Split& split = data_->splits[axis];
    if (!split.segmented() || stored->shape[axis] == 0) continue;
    const int owner = detail::coordinate_on(mesh(), split.dims, *mesh().position(rank));
    for (Box& box : std::exchange(boxes, {})) {
      for_each_stretch(*split.stripes, owner, [&](std::int64_t start, std::int64_t length) {
        box.offset[axis] = start;
        box.shape[axis] = length;
        boxes.push_back(box);
      });
    }
  }
  return boxes;
}

bool Layout::operator==(const Layout& other) const {
  return data_ == other.data_ || (mesh() == other.mesh() && data_->splits == other.data_->splits &&
                                  data_->placements == other.data_->placements);
}

std::string to_string(const Layout& layout) {
  return to_string(layout.shape()) + ' ' + to_string(layout.placements()) + " on " +
         to_string(layout.mesh());
}

std::ostream& operator<<(std::ostream& out, const Layout& layout) {
  return out << to_string(layout);
}

}  // namespace shardex
