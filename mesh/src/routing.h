#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "mesh/src/holders.h"

namespace shardex::detail {

/// Where a cell of the old layout meets a cell of the new.
struct Overlap {
  const Cell& from;
  const Cell& to;
  int kept_term;
  const Box& box;
};

/// Who sends an overlap to whom. Each answer depends on that overlap alone, so both ends of a
/// transfer derive it without communicating. The lists that it returns are its own scratch memory,
/// valid until the same function is called again.
class Routing {
 public:
  /// Throws if the shapes or the nodes do not fit. The arguments must outlive it.
  Routing(const Layout& from, const Layout& to, std::span<const int> nodes);

  [[nodiscard]] const Holders& from() const { return from_; }
  [[nodiscard]] const Holders& to() const { return to_; }
  /// How terms are folded, if they are.
  [[nodiscard]] std::optional<ReduceOp> fold_op() const { return fold_op_; }
  /// Set if the new layout is a pending sum or product. All terms but `root_term` then store its
  /// identity, 0 or 1.
  [[nodiscard]] std::optional<ReduceOp> identity_op() const { return identity_op_; }

  /// The replica of one term that `receiver` gets it from.
  [[nodiscard]] int source(const Overlap& overlap, int term, int receiver) const {
    if (from_.copies() == 1) return from_.rank(overlap.from, overlap.kept_term, term, 0);
    return nearest_copy(overlap, term, receiver);
  }
  /// From `R` to `P`, one coordinate stores the value and the others store zeros. This is that
  /// coordinate: the one whose ranks have most of the value already.
  [[nodiscard]] int root_term(const Overlap& overlap);
  /// The ranks that need the value.
  [[nodiscard]] const std::vector<int>& receivers(const Overlap& overlap);

  /// Calls `visit(rank, box)` for each rank that folds a part of an overlap.
  template <class Visit>
  void for_each_reducer(const Overlap& overlap, const std::vector<int>& receivers, Visit visit) {
    const std::vector<int>& ranks = reducers(overlap, receivers);
    cut(overlap.box, std::ssize(ranks), share_,
        [&](std::int64_t number) { visit(ranks[number], share_); });
  }

  /// Calls `visit(ranks)` with the receivers on each node, or with all if nodes make no difference.
  template <class Visit>
  void for_each_node(const Overlap& overlap, Visit visit) {
    if (!may_relay_) return visit(std::span<const int>(receivers(overlap)));
    for (std::span<const int> rest = by_node(overlap); !rest.empty();) {
      std::size_t count = 1;
      while (count < rest.size() && nodes_[rest[count]] == nodes_[rest[0]]) ++count;
      visit(rest.first(count));
      rest = rest.subspan(count);
    }
  }
  /// The receivers on the node of `rank`, or none if nodes make no difference.
  [[nodiscard]] std::span<const int> neighbours(const Overlap& overlap, int rank);
  /// Whether what the `neighbours` need of `sender` enters their node once, and is passed on there.
  [[nodiscard]] bool is_relayed(std::span<const int> neighbours, int sender) const {
    return may_relay_ && neighbours.size() > 1 && nodes_[sender] != nodes_[neighbours[0]];
  }
  /// Calls `visit(rank, part)` for each of the `neighbours` that fetches a part of `box` for all.
  /// They share that work, since each may have a network adapter of its own.
  template <class Visit>
  void for_each_relay(const Box& box, std::span<const int> neighbours, Visit visit) {
    const std::int64_t ranks = std::ssize(neighbours);
    const std::int64_t parts = relayed_parts(box, neighbours);
    const std::int64_t first = turn_of(box) % ranks * parts;
    cut(box, parts, part_,
        [&](std::int64_t number) { visit(neighbours[(first + number) % ranks], part_); });
  }

 private:
  /// Cuts `box` evenly into at most `parts` boxes. For each, it sets `part` and calls
  /// `visit(number)`.
  template <class Visit>
  static void cut(const Box& box, std::int64_t parts, Box& part, Visit visit) {
    part = box;
    if (parts == 1 || part.shape.empty()) return visit(0);
    const std::size_t axis = axis_to_share(part.shape, parts);
    const std::int64_t least = part.shape[axis] / parts;
    const std::int64_t longer = part.shape[axis] % parts;
    for (std::int64_t number = 0; number < (least > 0 ? parts : longer); ++number) {
      part.shape[axis] = least + (number < longer ? 1 : 0);
      visit(number);
      part.offset[axis] += part.shape[axis];
    }
  }

  [[nodiscard]] std::int64_t relayed_parts(const Box& box, std::span<const int> neighbours);
  /// Consecutive numbers for equal boxes that lie side by side.
  [[nodiscard]] static std::int64_t turn_of(const Box& box);
  [[nodiscard]] std::span<const int> by_node(const Overlap& overlap);
  void list_receivers(const Overlap& overlap, std::vector<int>& ranks);
  [[nodiscard]] int nearest_copy(const Overlap& overlap, int term, int receiver) const;
  [[nodiscard]] const std::vector<int>& reducers(const Overlap& overlap,
                                                 const std::vector<int>& receivers);
  [[nodiscard]] static std::size_t axis_to_share(const Shape& shape, std::int64_t parts);

  std::span<const int> nodes_;
  Holders from_;
  Holders to_;
  std::optional<ReduceOp> fold_op_, identity_op_;
  std::vector<int> receivers_, reducers_, held_terms_;
  Box share_, part_;
  /// Whether there are several nodes, and several ranks need each value.
  bool may_relay_ = false;
  /// The receivers sorted by node. The list is reused while `by_node_of_` stays the same: the new
  /// cell, the kept term and the `root_term`.
  std::vector<int> by_node_;
  std::array<int, 3> by_node_of_{-1, -1, -1};
  std::int64_t piece_size_ = 0;  ///< The elements that each of them needs, once that is asked.
};

/// Calls `visit(sender, receiver, box)` for every message in the plans of all ranks, and for what
/// a rank takes from itself, without storing any. Neither layout is segmented.
void for_each_message(const Layout& from, const Layout& to, std::span<const int> nodes,
                      const std::function<void(int, int, const Box&)>& visit);

}  // namespace shardex::detail
