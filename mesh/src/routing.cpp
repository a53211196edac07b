#include "mesh/src/routing.h"

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"

namespace shardex::detail {
namespace {

/// In elements. A smaller part would not be worth a message of its own.
constexpr std::int64_t least_relayed_part = 1 << 16;

std::span<const int> checked(const Layout& from, const Layout& to, std::span<const int> nodes) {
  if (from.ndim() != to.ndim() || broadcast_shapes(from.shape(), to.shape()) != to.shape()) {
    fail(ErrorKind::value, "plan", "cannot move shape {} to {}; expected equal lengths, or 1",
         to_string(from.shape()), to_string(to.shape()));
  }
  if (nodes.empty()) return nodes;
  const int last = std::max(last_rank(from.mesh()), last_rank(to.mesh()));
  if (last >= nodes.size()) {
    fail(ErrorKind::value, "plan", "got the nodes of {} ranks; expected {} or more", nodes.size(),
         std::int64_t{last} + 1);
  }
  return nodes;
}

// The Partial dimensions whose terms can stay apart.
std::vector<int> kept_dims(const Layout& from, const Layout& to) {
  std::vector<int> dims;
  if (!from.pending() || from.pending() != to.pending() || !from.mesh().same_grid(to.mesh())) {
    return dims;
  }
  for (const int dim : dims_placed<Partial>(from)) {
    if (std::holds_alternative<Partial>(kinds_of(to)[dim])) dims.push_back(dim);
  }
  return dims;
}

// Appends `value(rank, term)`, where there is one, for each holder of a cell.
template <class Value>
void collect_from_holders(const Holders& holders, const Cell& cell, int kept_term,
                          std::vector<int>& found, Value value) {
  for (int term = 0; term < holders.terms(); ++term) {
    for (int copy = 0; copy < holders.copies(); ++copy) {
      const std::optional<int> number = value(holders.rank(cell, kept_term, term, copy), term);
      if (number) found.push_back(*number);
    }
  }
}

}  // namespace

Routing::Routing(const Layout& from, const Layout& to, std::span<const int> nodes)
    : nodes_(checked(from, to, nodes)),
      from_(from, from.shape(), kept_dims(from, to)),
      to_(to, from.shape(), kept_dims(from, to)) {
  if (from_.terms() > 1) fold_op_ = from.pending();
  const bool has_identity = to.pending() == ReduceOp::sum || to.pending() == ReduceOp::prod;
  if (has_identity && to_.terms() > 1) identity_op_ = to.pending();
  may_relay_ = to_.copies() * (identity_op_ ? 1 : to_.terms()) > 1 &&
               std::ranges::adjacent_find(nodes_, std::not_equal_to()) != nodes_.end();
}

int Routing::nearest_copy(const Overlap& overlap, int term, int receiver) const {
  const auto holder = [&](int copy) {
    return from_.rank(overlap.from, overlap.kept_term, term, copy);
  };
  // The copy in line with the receiver is the receiver itself if it has one, and spreads load.
  const std::optional<int> position = from_.mesh().position(receiver);
  const int turn = position ? *from_.copy_at(*position) : *to_.mesh().position(receiver);
  const int in_line = holder(turn % from_.copies());
  if (nodes_.empty() || nodes_[in_line] == nodes_[receiver]) return in_line;
  const auto is_near = [&](int copy) { return nodes_[holder(copy)] == nodes_[receiver]; };
  int near = 0;
  for (int copy = 0; copy < from_.copies(); ++copy) near += is_near(copy) ? 1 : 0;
  if (near == 0) return in_line;
  int copy = 0;
  for (int skipped = receiver % near; !is_near(copy) || skipped-- > 0;) ++copy;
  return holder(copy);
}

int Routing::root_term(const Overlap& overlap) {
  // The new terms of the ranks that hold both cells, found among whichever holders are fewer.
  std::vector<int>& terms = held_terms_;
  terms.clear();
  if (from_.terms() * from_.copies() < to_.terms() * to_.copies()) {
    collect_from_holders(
        from_, overlap.from, overlap.kept_term, terms,
        [&](int rank, int /*term*/) { return to_.term_held(rank, overlap.to, overlap.kept_term); });
    std::sort(terms.begin(), terms.end());
  } else {
    collect_from_holders(to_, overlap.to, overlap.kept_term, terms, [&](int rank, int term) {
      return from_.term_held(rank, overlap.from, overlap.kept_term) ? std::optional(term)
                                                                    : std::nullopt;
    });
  }
  int best = 0;
  std::ptrdiff_t most = 0;
  for (auto run = terms.begin(); run != terms.end();) {
    const auto end = std::upper_bound(run, terms.end(), *run);
    if (end - run > most) {
      most = end - run;
      best = *run;
    }
    run = end;
  }
  return best;
}

void Routing::list_receivers(const Overlap& overlap, std::vector<int>& ranks) {
  const int first = identity_op_ ? root_term(overlap) : 0;
  const int last = identity_op_ ? first : to_.terms() - 1;
  ranks.clear();
  ranks.reserve(static_cast<std::size_t>(last - first + 1) * to_.copies());
  for (int term = first; term <= last; ++term) {
    for (int copy = 0; copy < to_.copies(); ++copy) {
      ranks.push_back(to_.rank(overlap.to, overlap.kept_term, term, copy));
    }
  }
}

const std::vector<int>& Routing::receivers(const Overlap& overlap) {
  list_receivers(overlap, receivers_);
  return receivers_;
}

std::span<const int> Routing::by_node(const Overlap& overlap) {
  const std::array key{overlap.to.offset, overlap.kept_term, identity_op_ ? root_term(overlap) : 0};
  if (key != by_node_of_) {
    list_receivers(overlap, by_node_);
    const auto place = [&](int rank) { return std::pair(nodes_[rank], rank); };
    if (!std::ranges::is_sorted(by_node_, {}, place)) std::ranges::sort(by_node_, {}, place);
    by_node_of_ = key;
    piece_size_ = 0;
  }
  return by_node_;
}

std::span<const int> Routing::neighbours(const Overlap& overlap, int rank) {
  if (!may_relay_) return {};
  const std::span<const int> all = by_node(overlap);
  const auto [first, last] = std::equal_range(all.begin(), all.end(), rank,
                                              [&](int a, int b) { return nodes_[a] < nodes_[b]; });
  return {first, last};
}

// Ranks take boxes in turn, so a box is cut only if a piece has too few to give each rank two.
std::int64_t Routing::relayed_parts(const Box& box, std::span<const int> neighbours) {
  const std::int64_t size = product(box.shape);
  if (size < 2 * least_relayed_part) return 1;
  if (piece_size_ == 0) piece_size_ = product(to_.piece_of(neighbours[0])->cell.box.shape);
  const std::int64_t ranks = std::ssize(neighbours);
  return std::min({ranks, size / least_relayed_part, ceil_div(2 * ranks, piece_size_ / size)});
}

std::int64_t Routing::turn_of(const Box& box) {
  std::int64_t turn = 0;
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    turn += box.offset[axis] / box.shape[axis];
  }
  return turn;
}

// Receivers that hold a term share the work, since each of them has one term less to fetch.
const std::vector<int>& Routing::reducers(const Overlap& overlap,
                                          const std::vector<int>& receivers) {
  reducers_.clear();
  for (const int rank : receivers) {
    if (from_.term_held(rank, overlap.from, overlap.kept_term)) reducers_.push_back(rank);
  }
  return reducers_.empty() ? receivers : reducers_;
}

// The first axis that is long enough, or else the longest.
std::size_t Routing::axis_to_share(const Shape& shape, std::int64_t parts) {
  const auto axis = std::find_if(shape.begin(), shape.end(), [&](std::int64_t length) {
    return length % parts == 0 || length >= 8 * parts;
  });
  return (axis != shape.end() ? axis : std::max_element(shape.begin(), shape.end())) -
         shape.begin();
}

void for_each_message(const Layout& from, const Layout& to, std::span<const int> nodes,
                      const std::function<void(int, int, const Box&)>& visit) {
  Routing routing(from, to, nodes);
  if (product(to.shape()) == 0) return;
  // Brings a box to all receivers, of which each has `source_of(receiver)` as its sender.
  const auto deliver = [&](const Overlap& overlap, const Box& box, auto source_of) {
    routing.for_each_node(overlap, [&](std::span<const int> ranks) {
      if (!routing.is_relayed(ranks, source_of(ranks[0]))) {
        for (const int rank : ranks) visit(source_of(rank), rank, box);
        return;
      }
      routing.for_each_relay(box, ranks, [&](int relay, const Box& part) {
        for (const int rank : ranks) visit(rank == relay ? source_of(relay) : relay, rank, part);
      });
    });
  };
  std::vector<int> receivers;
  const auto route = [&](const Overlap& overlap) {
    if (!routing.fold_op()) {
      return deliver(overlap, overlap.box,
                     [&](int rank) { return routing.source(overlap, 0, rank); });
    }
    receivers = routing.receivers(overlap);
    routing.for_each_reducer(overlap, receivers, [&](int reducer, const Box& box) {
      for (int term = 0; term < routing.from().terms(); ++term) {
        visit(routing.source(overlap, term, reducer), reducer, box);
      }
      deliver(overlap, box, [&](int /*rank*/) { return reducer; });
    });
  };
  for (const int rank : to.mesh().ranks()) {
    // The first holder of each new cell stands for all of them.
    const std::optional<LocalPiece> piece = routing.to().piece_of(rank);
    if (!piece || piece->term != 0 || piece->copy != 0) continue;
    routing.from().for_each_cell(piece->cell.box, [&](const Cell& cell) {
      route({cell, piece->cell, piece->kept_term, cell.box});
    });
  }
}

}  // namespace shardex::detail
