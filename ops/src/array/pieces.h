#pragma once

#include <cstdint>

#include "mesh/src/pairing.h"
#include "ops/src/array/backend.h"
#include "ops/src/array/basic_view.h"

/// Finding elements in the piece of a tensor, whose axes may be segmented.
namespace shardex::detail {

/// The view of `piece`, which `rank` holds under `whole`, that lies in one pairing. `paired` is the
/// pairing's `from` or `to`.
[[nodiscard]] Array paired_view(const Array& piece, const Layout& whole, const Layout& paired,
                                const std::vector<Pairing::Stretch>& stretches, int rank);

/// For each element of the piece of `rank`, its coordinate on `axis` times `scale`. The int64
/// result is broadcast along the other axes.
[[nodiscard]] Array coordinates_in(const Layout& layout, int rank, int axis, std::int64_t scale,
                                   const Device& device);

/// Whether on every rank the piece of a view is a strided view of the piece of its `source`. Only a
/// step along a segmented axis can prevent that.
[[nodiscard]] bool is_strided(const Layout& source, const BasicView& view);

/// The piece of a view that is not strided, as rows of that of its source. `order` is the transpose
/// that gives a dense piece the same rows.
struct ScatteredPiece {
  Rows rows;
  std::vector<int> order;

  [[nodiscard]] Rows rows_of(const Array& dense) const {
    return {dense.transpose(order), rows.axes};
  }
};
[[nodiscard]] ScatteredPiece scattered_piece(const Array& piece, const Layout& source,
                                             const BasicView& view, int position);

/// What `stored_position` needs for a segmented axis, on the host.
[[nodiscard]] Array stored_order(const Split& split);

}  // namespace shardex::detail
