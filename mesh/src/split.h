#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "mesh/src/stripes.h"
#include "shardex/layout.h"

/// A layout seen axis by axis, which is the form that indexing and planning work on.
namespace shardex::detail {

/// How one axis is cut. `S0[3,0,5]` has the length 8 and the cuts {3, 3}. Intervals are numbered
/// along the axis. A *coordinate* numbers the holders, in row-major order over the mesh dimensions
/// that cut the axis. Coordinate 0 holds interval 0, or the last one if the split is backward.
///
/// On a *segmented* axis a coordinate has several stretches, which its piece holds in order. Cuts
/// and intervals then describe the *stored* axis, which is the pieces laid end to end. For a zigzag
/// of 4 elements on 2 ranks, that has the elements 0 3 1 2.
struct Split {
  std::int64_t length = 0;
  std::vector<int> dims = {};  ///< Ascending. Empty if the axis is whole.
  Shape cuts = {};             ///< The edges between intervals, ascending.
  bool backward = false;
  /// The coordinate of each element of a segmented axis. Null for any other.
  std::shared_ptr<const Stripes> stripes = {};

  /// The default split: 5 over 4 is 2, 2, 1, 0. A second dimension splits each of those in turn.
  static Split even(std::int64_t length, const Mesh& mesh, const std::vector<int>& dims);
  /// From sizes in coordinate order.
  static Split sized(std::vector<int> dims, Shape sizes, bool backward);
  /// From the coordinates of the elements, which are less than `ways`. It is segmented only if
  /// intervals will not do.
  static Split owned_by(std::vector<int> dims, int ways, Stripes owners);
  static Split zigzag(std::int64_t length, const Mesh& mesh, const std::vector<int>& dims);
  /// As a placement says. Throws if that does not fit.
  static Split placed(const Shard& shard, std::int64_t length, const Mesh& mesh,
                      const std::vector<int>& dims);
  /// The reverse of `placed`. Sizes and segments are left out where they are the default.
  [[nodiscard]] Shard placement(int axis, const Mesh& mesh) const;

  [[nodiscard]] bool sharded() const { return !dims.empty(); }
  [[nodiscard]] bool segmented() const { return stripes != nullptr; }
  /// The coordinate of each element, segmented or not.
  [[nodiscard]] Stripes owners() const;
  [[nodiscard]] int owner_of(std::int64_t element) const;
  /// How many elements before `end` a position of the mesh holds.
  [[nodiscard]] std::int64_t held_before(const Mesh& mesh, int position, std::int64_t end) const;
  /// Which element is entry `number` of the piece at a position of the mesh.
  [[nodiscard]] std::int64_t held_element(const Mesh& mesh, int position,
                                          std::int64_t number) const;
  [[nodiscard]] int intervals() const { return static_cast<int>(cuts.size()) + 1; }
  /// Where an interval starts; `edge(intervals())` is the length.
  [[nodiscard]] std::int64_t edge(int interval) const {
    if (interval == 0) return 0;
    return interval == intervals() ? length : cuts[interval - 1];
  }
  [[nodiscard]] std::int64_t size(int interval) const {
    return edge(interval + 1) - edge(interval);
  }
  /// The interval of a coordinate, and the coordinate of an interval.
  [[nodiscard]] int flip(int number) const { return backward ? intervals() - 1 - number : number; }
  /// The interval that holds an element.
  [[nodiscard]] int interval_at(std::int64_t element) const;
  /// The interval held at a position of the mesh.
  [[nodiscard]] int interval_of(const Mesh& mesh, int position) const;
  struct Held {
    std::int64_t start;
    std::int64_t size;
  };
  /// The elements of that interval.
  [[nodiscard]] Held held_at(const Mesh& mesh, int position) const {
    if (cuts.empty()) return {0, length};
    const int interval = interval_of(mesh, position);
    return {edge(interval), size(interval)};
  }
  /// In coordinate order.
  [[nodiscard]] Shape sizes() const;

  /// Keeps the `count` elements `start`, `start + step` and so on, with the same owners.
  void slice(std::int64_t start, std::int64_t step, std::int64_t count);
  /// Each interval cut evenly over further dimensions, all of them later than `dims`. For an axis
  /// that is not segmented.
  [[nodiscard]] Split refined(const Mesh& mesh, const std::vector<int>& inner) const;

  bool operator==(const Split& other) const;
};

/// A split for each axis of `shape`, none of them sharded.
[[nodiscard]] std::vector<Split> whole_splits(const Shape& shape);

struct LayoutData {
  Mesh mesh;
  Shape shape;
  std::vector<Split> splits;
  Placements placements;  ///< A Shard here has its axis and nothing else.

  static const LayoutData& of(const Layout& layout) { return *layout.data_; }
  /// Dimensions that cut no axis are placed as in `others`, where a Shard stands for Replicate.
  static Layout assemble(Mesh mesh, std::vector<Split> splits, Placements others);

  /// Data to fill in and pass to `finish`. Only its mesh is set; the other fields may have old
  /// values. It reuses that of a layout which was dropped recently, so a loop over views does not
  /// allocate.
  static std::shared_ptr<LayoutData> spare(const Mesh& mesh);
  /// As `assemble`, from the splits and placements of `data`.
  static Layout finish(std::shared_ptr<LayoutData> data);
};

[[nodiscard]] inline const std::vector<Split>& splits_of(const Layout& layout) {
  return LayoutData::of(layout).splits;
}
/// The placements without sizes, segments and directions, which are in the splits.
[[nodiscard]] inline const Placements& kinds_of(const Layout& layout) {
  return LayoutData::of(layout).placements;
}

/// The mesh dimensions whose placement is a `Kind`.
template <class Kind>
[[nodiscard]] std::vector<int> dims_placed(const Layout& layout) {
  std::vector<int> dims;
  for (int dim = 0; dim < layout.mesh().ndim(); ++dim) {
    if (std::holds_alternative<Kind>(kinds_of(layout)[dim])) dims.push_back(dim);
  }
  return dims;
}

[[nodiscard]] inline Layout assemble(const Mesh& mesh, std::vector<Split> splits,
                                     Placements others) {
  return LayoutData::assemble(mesh, std::move(splits), std::move(others));
}
/// `layout` with other axes. It keeps the mesh, and the placements that are no Shard.
[[nodiscard]] inline Layout with_splits(const Layout& layout, std::vector<Split> splits) {
  return LayoutData::assemble(layout.mesh(), std::move(splits), kinds_of(layout));
}
/// Where `rank` stands in the mesh, if it holds a piece.
[[nodiscard]] std::optional<int> holder_position(const Layout& layout, int rank);
/// Whether any of the first `axes` axes has segments.
[[nodiscard]] bool is_segmented(const Layout& layout, int axes = max_axes);
/// `Layout::box` in stored coordinates, so with the shape of the piece even if it is segmented.
[[nodiscard]] std::optional<Box> stored_box(const Layout& layout, int rank);
/// Where the piece of `rank` has one of its `Layout::boxes`, or a part of one.
[[nodiscard]] Box box_in_piece(const Layout& layout, int rank, Box box);
/// With Replicate for every Partial.
[[nodiscard]] Layout settled(const Layout& layout);
/// For `x[5]`, where an integer drops a sharded axis: each dimension that cut the axis becomes
/// Only, with the coordinate that holds that element.
void pin(Placements& placements, const Mesh& mesh, const Split& split, std::int64_t element);

/// The highest rank of the mesh.
[[nodiscard]] int last_rank(const Mesh& mesh);
/// The number of combined coordinates on `dims`.
[[nodiscard]] int span_of(const Mesh& mesh, const std::vector<int>& dims);
/// The combined coordinate on `dims` of a position of the mesh.
[[nodiscard]] int coordinate_on(const Mesh& mesh, const std::vector<int>& dims, int position);
/// What a combined coordinate on `dims` adds to a position of the mesh.
[[nodiscard]] int offset_of(const Mesh& mesh, const std::vector<int>& dims, int coordinate);
/// The ranks that differ from `rank` only on `dims`, by combined coordinate.
[[nodiscard]] std::vector<int> ranks_along(const Mesh& mesh, const std::vector<int>& dims,
                                           int rank);

}  // namespace shardex::detail
