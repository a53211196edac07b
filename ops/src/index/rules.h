#pragma once

#include <vector>

#include "mesh/src/split.h"
#include "ops/src/index/resolve.h"
#include "shardex/traffic.h"

/// Where results are placed: the rules of placer.h, for lengths that are numbers.
namespace shardex::detail {

/// How the selectors of an index read a distributed view.
template <class Layout, class Split, class Length>
struct ReadRuleOf {
  /// The view. Where it is replicated and a lone mask is sharded, each replica takes a part.
  Layout data;
  /// The mesh dimensions that cut the selected axes.
  std::vector<int> owner_dims;
  /// The axes of the broadcast index. Where a length is unknown, only `dims` and `backward` count.
  std::vector<std::optional<Length>> lengths;
  std::vector<Split> splits;
  Traffic traffic;
};
using ReadRule = ReadRuleOf<Layout, Split, std::int64_t>;

/// The layout of a view that broadcasts `layout` to `shape`. A stretched axis is whole, on the
/// coordinate that held its one entry.
[[nodiscard]] Layout broadcast_layout(const Layout& layout, const Shape& shape);

[[nodiscard]] ReadRule read_rule(std::string_view operation, const Layout& view,
                                 const Resolved& index);

/// The ascending mesh dimensions that cut the first `axes` axes.
[[nodiscard]] std::vector<int> dims_cutting(const Layout& layout, int axes);

/// The most entries that a rank has of the first `axes` axes together.
[[nodiscard]] std::int64_t most_rows(const Layout& layout, int axes);

/// The layout of the leading axes alone, with nothing pending: where an index must be.
[[nodiscard]] Layout leading_layout(const Layout& layout, int axes);

/// The layout, in selection order, whose first `axes` axes are replaced by `splits`.
[[nodiscard]] Layout selection_layout(const Layout& data, int axes, std::vector<Split> splits);

/// Whether each rank's part of a mask is one stretch of row-major order, so that what it selects
/// can stay where it is.
[[nodiscard]] bool selects_in_place(const Layout& data, int mask_axes);

/// How an operand is cut along the axes of a broadcast index: none, if it is local or on another
/// mesh. The first `own_axes` of its axes are aligned with the last of the index's.
[[nodiscard]] std::vector<Split> splits_along(const Spec& operand, int own_axes, const Mesh& mesh,
                                              int index_axes);

/// Chooses how the axes of a broadcast index are sharded. `guides` are the splits of the index
/// arrays, or of the value. A mesh dimension shards the axis that it shards in the first guide. If
/// it shards none there, a `required` dimension takes the longest axis, and an `optional` one takes
/// none. So for local `ids` of shape [2, 5], a required dimension takes axis 1.
[[nodiscard]] std::vector<Split> cut_index(const Mesh& mesh, const Lengths& lengths,
                                           const std::vector<std::vector<Split>>& guides,
                                           const std::vector<int>& required,
                                           const std::vector<int>& optional);

/// Where an elementwise operation runs: as the largest operand is placed, with nothing pending, and
/// cut like the others on dimensions that this leaves replicated.
[[nodiscard]] Layout elementwise_layout(std::vector<const Spec*> operands, const Shape& shape);

/// The same placements for other lengths, split evenly. A zigzag stays one, and other segments stay
/// where the length does.
[[nodiscard]] Layout resized_layout(const Layout& layout, const Shape& shape);

/// That of something which varies along one axis alone, and is cut like that axis.
[[nodiscard]] Layout line_layout(const Layout& layout, int axis);

/// That of each rank's reduction of its own piece over `axes`, which keep length 1.
[[nodiscard]] Layout partial_layout(const Layout& layout, ReduceOp op,
                                    const std::vector<int>& axes);
/// Whether what is pending in `x` can stay so until after such a reduction.
[[nodiscard]] bool reduces_terms(const Spec& x, ReduceOp op);

/// Whether every rank of `mesh` holds all of an operand.
[[nodiscard]] bool known_on(const Mesh& mesh, const Spec& operand);

/// The mesh of the first distributed array of an index.
[[nodiscard]] std::optional<Mesh> mesh_of(const Index& index);

}  // namespace shardex::detail
