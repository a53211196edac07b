#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/src/index/local_write.h"
#include "ops/src/index/positions.h"
#include "ops/src/index/rules.h"

/// Deciding how an indexed call runs, from shapes and layouts alone. The call follows the result,
/// and `explain` costs it.
namespace shardex::detail {

/// How the selectors of an index find their rows.
struct Strategy {
  enum class Method {
    whole,      ///< There are no selectors.
    mask,       ///< One mask, which goes to the data and is counted there.
    positions,  ///< Arrays of positions. Masks among them have been turned into such arrays.
  };
  /// The broadcast index is all pairs of the entries of two shorter ones, as with `np.ix_`.
  struct Outer {
    int axis;                                  ///< Of the index: the first of the second side.
    std::array<std::vector<int>, 2> selected;  ///< The axes of the data that each side indexes.

    bool operator==(const Outer&) const = default;
  };

  Method method;
  /// The view. Where it is replicated and a lone mask is sharded, each replica reads a part.
  Layout data;
  /// Where the mask or the arrays of positions are brought.
  Layout index;
  int axes = 0;  ///< The leading axes of `data`, which are selected.
  /// Ranks that differ only on these mesh dimensions exchange rows.
  std::vector<int> peer_dims = {};
  /// Whether an element can be selected twice.
  bool may_repeat = false;

  /// For a mask: whether the rows that the ranks select interleave, and so must move.
  bool interleaved = false;
  /// Set if a rank's rows come in short runs, as for a mask that is sharded on its last axis.
  /// Listing the runs would cost too much. So a copy of the mask goes to this layout, where runs
  /// are long, and yields the holder of each selected row.
  std::optional<Layout> slabs = {};

  /// For positions: the layout of the broadcast index. A rank gets the rows of its part in a read,
  /// and gives them in a write.
  std::optional<Layout> parts = {};
  /// Whether every rank has all the positions, so that none need be sent to the rank that it names.
  bool known = false;
  std::optional<Outer> outer = {};

  /// Whether positions may name the rows of another rank.
  [[nodiscard]] bool routed() const { return span_of(data.mesh(), peer_dims) > 1; }
  /// Which of the entries that name one row are sent, in a read or else in a write.
  [[nodiscard]] Repeats repeats(const WriteMode* write = nullptr) const;

  /// Whether the rows of a write, taken one peer after another, are in the order of the index. If
  /// not, the receiver sorts them, so that the last of repeated positions wins.
  [[nodiscard]] bool arrives_in_order() const;

  /// For a mask: the selected rows as the ranks hold them, from each peer's count.
  [[nodiscard]] Split counted(Shape counts) const;
  /// How a read cuts those rows.
  [[nodiscard]] Split read_split(const Split& counted) const;
  /// For `x[mask] = value` with `count` rows: how they are split over the ranks before they go on
  /// to those that store them. The split is unsharded if every rank has the whole value. Nothing if
  /// the rows can go straight to those ranks.
  [[nodiscard]] std::optional<Split> value_split(const Spec& value, std::int64_t count) const;

  bool operator==(const Strategy&) const = default;
};

// In these, `listed` are the selectors of `index`, with each mask replaced by the positions of its
// true elements unless it is the only one.

[[nodiscard]] Strategy decide_read(std::string_view operation, const Layout& view,
                                   const Resolved& index, const std::vector<Selector>& listed);
/// Throws unless `value` fits the positions.
[[nodiscard]] Strategy decide_write(const WriteMode& mode, const Spec& target,
                                    const Resolved& index, const std::vector<Selector>& listed,
                                    const Spec& value);
/// The write whose value is placed like the result of `read`.
[[nodiscard]] Strategy decide_write_back(const Strategy& read, const Layout& view,
                                         const std::vector<Selector>& listed);
/// For a mask that is brought to the first `axes` axes of `data`, as they are.
[[nodiscard]] Strategy decide_mask(const Layout& data, int axes);
/// For a plan with a capacity, whose positions change between runs: the same `parts`, without the
/// shortcuts that need to know all positions.
[[nodiscard]] Strategy with_unknown_positions(Strategy strategy);

/// What a write does to its value and its target, whatever the index.
struct ValueStrategy {
  DType dtype;  ///< The `written_dtype`.
  /// Whether the value is reduced and cast before it moves. That is done if the new dtype is
  /// narrower, or if a sum is pending, since its terms must not be cast one by one.
  bool cast_first;
  /// Whether a pending target is reduced, added to, and stored again.
  bool reduces_target;
};
[[nodiscard]] ValueStrategy decide_value(const WriteMode& mode, const Spec& target,
                                         const Spec& value);

/// Whether the ranks that are written to can take their rows from a value that they have whole, or
/// which is one row. `value` is in selection order, with `axes` axes for the broadcast index.
[[nodiscard]] bool is_at_hand(const Mesh& mesh, const Spec& value, int axes);
/// Where a value in selection order is brought, for positions or the whole of `target`.
[[nodiscard]] Layout value_layout(const Strategy& strategy, const Layout& target,
                                  const Spec& value);
/// Whether a value in selection order, for the whole of `target`, is sent straight into place.
[[nodiscard]] bool goes_into_place(const WriteMode& mode, const Spec& target, const Spec& value);

}  // namespace shardex::detail
