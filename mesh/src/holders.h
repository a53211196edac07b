#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "mesh/src/split.h"

namespace shardex::detail {

/// A box that some ranks hold, and what it adds to their positions in the mesh.
struct Cell {
  int offset;
  Box box;
};

/// What one rank holds of a layout.
struct LocalPiece {
  Cell cell;
  int kept_term;
  int term;
  int copy;
};

/// Which ranks hold each cell of a layout. Several may hold one cell: as *copies* on Replicate
/// dimensions, and as *terms* on Partial ones. A *kept term* is a coordinate on dimensions that are
/// Partial in both layouts of the plan, whose terms are not added up. Under `S0,P,R` on 2x2x2, cell
/// 1, term 0 and copy 1 is at mesh position 4 + 0 + 1: each adds an offset.
class Holders {
 public:
  /// `shape` is that of the source, which has length 1 where `layout` is broadcast from it.
  Holders(const Layout& layout, const Shape& shape, std::vector<int> kept_dims);

  [[nodiscard]] const Mesh& mesh() const { return mesh_; }
  [[nodiscard]] int terms() const { return static_cast<int>(terms_.size()); }
  [[nodiscard]] int copies() const { return static_cast<int>(copies_.size()); }

  [[nodiscard]] int rank(const Cell& cell, int kept_term, int term, int copy) const {
    return ranks_[base_ + cell.offset + kept_term + terms_[term] + copies_[copy]];
  }

  /// The copy with the same Replicate coordinates as this position of the mesh, if it holds
  /// anything.
  [[nodiscard]] std::optional<int> copy_at(int position) const;
  /// Which term of a cell `rank` holds, if any.
  [[nodiscard]] std::optional<int> term_held(int rank, const Cell& cell, int kept_term) const;
  /// None for a rank that holds no element.
  [[nodiscard]] std::optional<LocalPiece> piece_of(int rank) const;

  /// How many intervals the edges of `box` span: no fewer than the cells that meet it.
  [[nodiscard]] std::size_t cells_around(const Box& box) const;

  /// Calls `visit` with each cell that meets `box`, cut to it, in row-major order.
  template <class Visit>
  void for_each_cell(const Box& box, Visit visit) const {
    Cell cell{0, box};
    descend(box, 0, cell, visit);
  }

 private:
  [[nodiscard]] int offset_on(const std::vector<int>& dims, int position) const;
  void broadcast_axis(int axis);

  template <class Visit>
  void descend(const Box& box, std::size_t axis, Cell& cell, Visit& visit) const {
    while (axis < splits_.size() && !splits_[axis]->sharded()) ++axis;
    if (axis == splits_.size()) return visit(cell);
    const Split& split = *splits_[axis];
    const int outer = cell.offset;
    const std::int64_t stop = box.offset[axis] + box.shape[axis];
    std::int64_t start = box.offset[axis];
    for (int interval = split.interval_at(start); start < stop; ++interval) {
      if (split.size(interval) == 0) interval = split.interval_at(start);
      const std::int64_t end = std::min(stop, split.edge(interval + 1));
      cell.offset = outer + offset_of(mesh_, split.dims, split.flip(interval));
      cell.box.offset[axis] = start;
      cell.box.shape[axis] = end - start;
      descend(box, axis + 1, cell, visit);
      start = end;
    }
  }

  const Mesh& mesh_;
  const std::vector<int>& ranks_;
  std::vector<const Split*> splits_;
  std::vector<int> fixed_dims_, kept_dims_, term_dims_, copy_dims_;
  std::vector<int> terms_, copies_;
  int base_ = 0;
};

}  // namespace shardex::detail
