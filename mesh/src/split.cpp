#include "mesh/src/split.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include "mesh/src/geometry.h"

namespace shardex::detail {
namespace {

int stride_of(const std::vector<Mesh::Dim>& grid, int dim) {
  int stride = 1;
  for (std::size_t later = dim + 1; later < grid.size(); ++later) stride *= grid[later].size;
  return stride;
}

}  // namespace

Split Split::even(std::int64_t length, const Mesh& mesh, const std::vector<int>& dims) {
  return dims.empty() ? Split{length} : Split{length}.refined(mesh, dims);
}

Split Split::sized(std::vector<int> dims, Shape sizes, bool backward) {
  backward = backward && sizes.size() > 1;
  if (backward) std::reverse(sizes.begin(), sizes.end());
  std::partial_sum(sizes.begin(), sizes.end(), sizes.begin());
  const std::int64_t length = sizes.back();
  sizes.pop_back();
  return {length, std::move(dims), std::move(sizes), backward};
}

int Split::interval_at(std::int64_t element) const {
  return static_cast<int>(std::upper_bound(cuts.begin(), cuts.end(), element) - cuts.begin());
}

int Split::interval_of(const Mesh& mesh, int position) const {
  return flip(coordinate_on(mesh, dims, position));
}

Shape Split::sizes() const {
  Shape result(intervals());
  for (int coordinate = 0; coordinate < intervals(); ++coordinate) {
    result[coordinate] = size(flip(coordinate));
  }
  return result;
}

void Split::slice(std::int64_t start, std::int64_t step, std::int64_t count) {
  if (segmented()) {
    *this = owned_by(dims, intervals(), sliced(*stripes, start, step, count));
    return;
  }
  length = count;
  if (cuts.empty()) return;
  const std::int64_t stride = std::abs(step);
  for (std::int64_t& cut : cuts) {
    // How many of the elements come before the progression crosses this edge.
    const std::int64_t distance = step > 0 ? cut - start : start - cut + 1;
    cut = distance <= 0 ? 0 : std::min(count, stride == 1 ? distance : ceil_div(distance, stride));
  }
  if (step < 0) {
    std::reverse(cuts.begin(), cuts.end());
    backward = !backward;
  }
}

Split Split::refined(const Mesh& mesh, const std::vector<int>& inner) const {
  Shape coarse = sizes();
  std::vector<int> all = dims;
  for (const int dim : inner) {
    const int ways = mesh.dims()[dim].size;
    Shape fine;
    fine.reserve(coarse.size() * ways);
    for (std::int64_t left : coarse) {
      const std::int64_t most = ceil_div(left, ways);
      for (int way = 0; way < ways; ++way) {
        fine.push_back(std::min(most, left));
        left -= fine.back();
      }
    }
    coarse = std::move(fine);
    all.push_back(dim);
  }
  return sized(std::move(all), std::move(coarse), backward);
}

std::vector<Split> whole_splits(const Shape& shape) {
  std::vector<Split> splits(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) splits[axis].length = shape[axis];
  return splits;
}

Layout LayoutData::assemble(Mesh mesh, std::vector<Split> splits, Placements others) {
  return finish(std::make_shared<LayoutData>(
      LayoutData{std::move(mesh), {}, std::move(splits), std::move(others)}));
}

std::shared_ptr<LayoutData> LayoutData::spare(const Mesh& mesh) {
  thread_local std::array<std::shared_ptr<LayoutData>, 8> recent;
  thread_local std::size_t oldest = 0;
  for (const std::shared_ptr<LayoutData>& data : recent) {
    if (data.use_count() != 1) continue;
    // Another thread may have been the last to read it.
    std::atomic_thread_fence(std::memory_order_acquire);
    data->mesh = mesh;
    return data;
  }
  return recent[oldest++ % recent.size()] = std::make_shared<LayoutData>(LayoutData{mesh});
}

Layout LayoutData::finish(std::shared_ptr<LayoutData> data) {
  auto& [mesh, shape, splits, placements] = *data;
  shape.resize(splits.size());
  std::uint64_t cutting = 0;
  for (int axis = 0; axis < splits.size(); ++axis) {
    shape[axis] = splits[axis].length;
    for (const int dim : splits[axis].dims) {
      placements[dim].emplace<Shard>(axis);
      cutting |= std::uint64_t{1} << dim;
    }
  }
  for (std::size_t dim = 0; dim < placements.size(); ++dim) {
    const bool idle = (cutting >> dim & 1) == 0 && std::holds_alternative<Shard>(placements[dim]);
    if (idle) placements[dim] = Replicate{};
  }
  return Layout(std::move(data));
}

Layout settled(const Layout& layout) {
  if (!layout.pending()) return layout;
  Placements others = kinds_of(layout);
  for (const int dim : dims_placed<Partial>(layout)) others[dim] = Replicate{};
  return LayoutData::assemble(layout.mesh(), splits_of(layout), std::move(others));
}

void pin(Placements& placements, const Mesh& mesh, const Split& split, std::int64_t element) {
  int coordinate = split.owner_of(element);
  for (auto dim = split.dims.rbegin(); dim != split.dims.rend(); ++dim) {
    placements[*dim] = Only(coordinate % mesh.dims()[*dim].size);
    coordinate /= mesh.dims()[*dim].size;
  }
}

int last_rank(const Mesh& mesh) { return std::ranges::max(mesh.ranks()); }

int span_of(const Mesh& mesh, const std::vector<int>& dims) {
  int span = 1;
  for (const int dim : dims) span *= mesh.dims()[dim].size;
  return span;
}

int coordinate_on(const Mesh& mesh, const std::vector<int>& dims, int position) {
  const std::vector<Mesh::Dim>& grid = mesh.dims();
  int coordinate = 0;
  for (const int dim : dims) {
    coordinate = coordinate * grid[dim].size + position / stride_of(grid, dim) % grid[dim].size;
  }
  return coordinate;
}

int offset_of(const Mesh& mesh, const std::vector<int>& dims, int coordinate) {
  int offset = 0;
  for (auto dim = dims.rbegin(); dim != dims.rend(); ++dim) {
    const int size = mesh.dims()[*dim].size;
    offset += coordinate % size * stride_of(mesh.dims(), *dim);
    coordinate /= size;
  }
  return offset;
}

std::vector<int> ranks_along(const Mesh& mesh, const std::vector<int>& dims, int rank) {
  const int position = mesh.position(rank).value();
  const int base = position - offset_of(mesh, dims, coordinate_on(mesh, dims, position));
  std::vector<int> ranks(span_of(mesh, dims));
  for (int coordinate = 0; coordinate < ranks.size(); ++coordinate) {
    ranks[coordinate] = mesh.ranks()[base + offset_of(mesh, dims, coordinate)];
  }
  return ranks;
}

}  // namespace shardex::detail
