#include "mesh/src/holders.h"

namespace shardex::detail {
namespace {

// What each combined coordinate on `dims` adds to a position of the mesh.
std::vector<int> offsets(const Mesh& mesh, const std::vector<int>& dims) {
  std::vector<int> result(span_of(mesh, dims));
  std::size_t filled = 1;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    const int stride = offset_of(mesh, {*dim}, 1);
    const std::size_t end = filled * mesh.dims()[*dim].size;
    for (std::size_t at = filled; at < end; ++at) result[at] = result[at - filled] + stride;
    filled = end;
  }
  return result;
}

}  // namespace

Holders::Holders(const Layout& layout, const Shape& shape, std::vector<int> kept_dims)
    : mesh_(layout.mesh()), ranks_(mesh_.ranks()), kept_dims_(std::move(kept_dims)) {
  for (int dim = 0; dim < mesh_.ndim(); ++dim) {
    const Placement& placement = kinds_of(layout)[dim];
    if (const auto* only = std::get_if<Only>(&placement)) {
      fixed_dims_.push_back(dim);
      base_ += offset_of(mesh_, {dim}, only->coordinate);
    } else if (std::holds_alternative<Partial>(placement) &&
               std::count(kept_dims_.begin(), kept_dims_.end(), dim) == 0) {
      term_dims_.push_back(dim);
    }
  }
  terms_ = offsets(mesh_, term_dims_);
  copy_dims_ = dims_placed<Replicate>(layout);
  copies_ = offsets(mesh_, copy_dims_);
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Split& split = splits_of(layout)[axis];
    splits_.push_back(&split);
    if (split.length != shape[axis]) broadcast_axis(axis);
  }
}

std::optional<int> Holders::copy_at(int position) const {
  const int offset = offset_on(copy_dims_, position);
  const auto found = std::lower_bound(copies_.begin(), copies_.end(), offset);
  if (found == copies_.end() || *found != offset) return std::nullopt;
  return static_cast<int>(found - copies_.begin());
}

std::optional<int> Holders::term_held(int rank, const Cell& cell, int kept_term) const {
  const std::optional<int> position = mesh_.position(rank);
  if (!position) return std::nullopt;
  const int term = coordinate_on(mesh_, term_dims_, *position);
  const int rest = *position - terms_[term] - offset_on(copy_dims_, *position);
  if (rest != base_ + cell.offset + kept_term || !copy_at(*position)) return std::nullopt;
  return term;
}

std::optional<LocalPiece> Holders::piece_of(int rank) const {
  const std::optional<int> position = mesh_.position(rank);
  if (!position || offset_on(fixed_dims_, *position) != base_) return std::nullopt;
  const std::optional<int> copy = copy_at(*position);
  if (!copy) return std::nullopt;
  Cell cell{0, {Shape(splits_.size()), Shape(splits_.size())}};
  for (std::size_t axis = 0; axis < splits_.size(); ++axis) {
    const Split& split = *splits_[axis];
    const int interval = split.interval_of(mesh_, *position);
    if (split.size(interval) == 0) return std::nullopt;
    cell.offset += offset_on(split.dims, *position);
    cell.box.offset[axis] = split.edge(interval);
    cell.box.shape[axis] = split.size(interval);
  }
  return LocalPiece{std::move(cell), offset_on(kept_dims_, *position),
                    coordinate_on(mesh_, term_dims_, *position), *copy};
}

std::size_t Holders::cells_around(const Box& box) const {
  std::size_t count = 1;
  for (std::size_t axis = 0; axis < splits_.size(); ++axis) {
    const std::int64_t first = box.offset[axis];
    const std::int64_t last = first + box.shape[axis] - 1;
    count *= splits_[axis]->interval_at(last) - splits_[axis]->interval_at(first) + 1;
  }
  return count;
}

int Holders::offset_on(const std::vector<int>& dims, int position) const {
  return offset_of(mesh_, dims, coordinate_on(mesh_, dims, position));
}

// Along a broadcast axis every rank with a part of it needs the same, so they count as copies.
void Holders::broadcast_axis(int axis) {
  static const Split single{1};
  const Split& split = *splits_[axis];
  std::vector<int> copies;
  for (int interval = 0; interval < split.intervals(); ++interval) {
    if (split.size(interval) == 0) continue;
    const int offset = offset_of(mesh_, split.dims, split.flip(interval));
    for (const int copy : copies_) copies.push_back(copy + offset);
  }
  std::sort(copies.begin(), copies.end());
  copies_ = std::move(copies);
  copy_dims_.insert(copy_dims_.end(), split.dims.begin(), split.dims.end());
  splits_[axis] = &single;
}

}  // namespace shardex::detail
