// Both layouts cut the tensor into cells. A rank visits the pairs of cells that meet and of which
// it holds one, and asks the routing what it sends and receives there.
#include "shardex/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory_resource>
#include <ostream>

#include "mesh/src/geometry.h"
#include "mesh/src/pairing.h"
#include "mesh/src/relayed_plan.h"
#include "mesh/src/routing.h"
#include "mesh/src/text.h"

namespace shardex {

using namespace detail;

class detail::Planner {
 public:
  /// Without a step for `relays`, what is folded goes straight to every rank that needs it.
  Planner(int rank, Plan::Step* relays) : relays_(relays) { plan_.rank = rank; }

  Plan make(const Layout& from, const Layout& to, std::span<const int> nodes) && {
    for_each_pairing(
        from, to, [&](const Pairing& pairing) { add(pairing, nodes); }, Grouping::apart);
    plan_.storage_ = std::move(storage_);
    return std::move(plan_);
  }

 private:
  void add(const Pairing& pairing, std::span<const int> nodes) {
    Routing routing(pairing.from, pairing.to, nodes);
    if (product(pairing.to.shape()) == 0) return;
    routing_ = &routing;
    stretches_ = pairing.stretches;
    plan_.fold_op = routing_->fold_op();
    plan_.identity_op = routing_->identity_op();
    const Holders& from = routing_->from();
    const Holders& to = routing_->to();
    if (const std::optional<LocalPiece> piece = from.piece_of(plan_.rank)) {
      plan_.move.sends.reserve(to.cells_around(piece->cell.box));
      to.for_each_cell(piece->cell.box, [&](const Cell& cell) {
        add_sends({piece->cell, cell, piece->kept_term, cell.box}, piece->term);
      });
    }
    if (const std::optional<LocalPiece> piece = to.piece_of(plan_.rank)) {
      plan_.move.receives.reserve(from.cells_around(piece->cell.box));
      from.for_each_cell(piece->cell.box, [&](const Cell& cell) {
        add_receives({cell, piece->cell, piece->kept_term, cell.box}, piece->term);
      });
    }
    routing_ = nullptr;
  }

  template <class T>
  std::span<T> allocate(std::size_t count) {
    return {static_cast<T*>(storage_->allocate(count * sizeof(T), alignof(T))), count};
  }

  Plan::Region stored(const Box& box) {
    const std::size_t axes = box.shape.size();
    const std::span<std::int64_t> numbers = allocate<std::int64_t>(2 * axes);
    for (std::size_t axis = 0; axis < axes; ++axis) {
      numbers[axis] = box.offset[axis];
      numbers[axes + axis] = box.shape[axis];
    }
    for (const Pairing::Stretch& stretch : stretches_) numbers[stretch.axis] += stretch.offset;
    return {numbers.first(axes), numbers.last(axes)};
  }

  void add_sends(const Overlap& overlap, int term) {
    const auto offer = [&](int receiver, const Box& box) {
      if (receiver != plan_.rank && routing_->source(overlap, term, receiver) == plan_.rank) {
        plan_.move.sends.push_back({receiver, stored(box)});
      }
    };
    if (plan_.fold_op) {
      return routing_->for_each_reducer(overlap, routing_->receivers(overlap), offer);
    }
    routing_->for_each_node(overlap, [&](std::span<const int> ranks) {
      if (ranks.size() > 1 &&
          routing_->is_relayed(ranks, routing_->source(overlap, term, ranks[0]))) {
        return routing_->for_each_relay(overlap.box, ranks, offer);
      }
      for (const int rank : ranks) offer(rank, overlap.box);
    });
  }

  void add_receives(const Overlap& overlap, int own_term) {
    if (plan_.identity_op && routing_->root_term(overlap) != own_term) {
      return plan_.identity.push_back(stored(overlap.box));
    }
    const auto fetch = [&](const Box& box) {
      const std::span<int> sources = allocate<int>(routing_->from().terms());
      for (int term = 0; term < sources.size(); ++term) {
        sources[term] = routing_->source(overlap, term, plan_.rank);
      }
      return plan_.move.receives.emplace_back(Plan::Receive{sources, stored(box)}).box;
    };
    const std::span<const int> neighbours = routing_->neighbours(overlap, plan_.rank);
    if (!plan_.fold_op) {
      const int sender = neighbours.empty() ? 0 : routing_->source(overlap, 0, plan_.rank);
      return add_arrival(overlap.box, neighbours, sender, &plan_.share, fetch);
    }
    receivers_ = routing_->receivers(overlap);
    routing_->for_each_reducer(overlap, receivers_, [&](int reducer, const Box& box) {
      if (reducer == plan_.rank) return add_folded(overlap, box, fetch(box));
      add_arrival(box, neighbours, reducer, relays_,
                  [&](const Box& part) { return receive(plan_.share, reducer, part); });
    });
  }

  // Of a box that the `neighbours` need, `fetch(part)` adds what this rank gets from `sender`
  // itself. The rest comes from the others in the step `later`.
  template <class Fetch>
  void add_arrival(const Box& box, std::span<const int> neighbours, int sender, Plan::Step* later,
                   Fetch fetch) {
    if (later == nullptr || !routing_->is_relayed(neighbours, sender)) {
      fetch(box);
      return;
    }
    routing_->for_each_relay(box, neighbours, [&](int relay, const Box& part) {
      if (relay == plan_.rank) {
        send_to_others(*later, neighbours, fetch(part));
      } else {
        receive(*later, relay, part);
      }
    });
  }

  // Sends what this rank has folded.
  void add_folded(const Overlap& overlap, const Box& box, const Plan::Region& folded) {
    routing_->for_each_node(overlap, [&](std::span<const int> ranks) {
      if (relays_ == nullptr || !routing_->is_relayed(ranks, plan_.rank)) {
        return send_to_others(plan_.share, ranks, folded);
      }
      routing_->for_each_relay(box, ranks, [&](int relay, const Box& part) {
        plan_.share.sends.push_back({relay, stored(part)});
      });
    });
  }

  Plan::Region receive(Plan::Step& step, int sender, const Box& box) {
    const std::span<int> source = allocate<int>(1);
    source[0] = sender;
    return step.receives.emplace_back(Plan::Receive{source, stored(box)}).box;
  }

  void send_to_others(Plan::Step& step, std::span<const int> ranks, const Plan::Region& box) const {
    for (const int rank : ranks) {
      if (rank != plan_.rank) step.sends.push_back({rank, box});
    }
  }

  Plan::Step* relays_;
  std::vector<int> receivers_;  // A copy, since the routing lists them again meanwhile.
  Routing* routing_ = nullptr;  // Of the pairing that is being added, as are the stretches.
  std::span<const Pairing::Stretch> stretches_;
  Plan plan_;
  std::shared_ptr<std::pmr::memory_resource> storage_ =
      std::make_shared<std::pmr::monotonic_buffer_resource>();
};

Plan plan(const Layout& from, const Layout& to, int rank, std::span<const int> nodes) {
  return Planner(rank, nullptr).make(from, to, nodes);
}

RelayedPlan detail::relayed_plan(const Layout& from, const Layout& to, int rank,
                                 std::span<const int> nodes) {
  Plan::Step relays;
  Plan plan = Planner(rank, &relays).make(from, to, nodes);
  return {std::move(plan), std::move(relays)};
}

std::int64_t Plan::elements_sent() const {
  std::int64_t count = 0;
  for (const Step* step : {&move, &share}) {
    for (const Send& send : step->sends) count += product(send.box.shape);
  }
  return count;
}

std::int64_t Plan::elements_received() const {
  std::int64_t count = 0;
  for (const Step* step : {&move, &share}) {
    for (const Receive& receive : step->receives) {
      const auto own = std::count(receive.from.begin(), receive.from.end(), rank);
      count += product(receive.box.shape) * (std::ssize(receive.from) - own);
    }
  }
  return count;
}

std::string to_string(const Plan& plan) {
  std::string text;
  const auto add = [&](const Plan::Step& step, std::string_view prefix) {
    for (const Plan::Send& send : step.sends) {
      text += fmt::format("{}send {} to {}\n", prefix, to_string(send.box), send.to);
    }
    for (const Plan::Receive& receive : step.receives) {
      const std::string box = to_string(receive.box);
      if (receive.only_from(plan.rank)) {
        text += fmt::format("keep {}\n", box);
      } else {
        const std::string verb = receive.from.size() > 1 ? to_string(*plan.fold_op) : "receive";
        text += fmt::format("{}{} {} from {}\n", prefix, verb, box, join(receive.from, ", "));
      }
    }
  };
  add(plan.move, "");
  add(plan.share, "then ");
  for (const Plan::Region& box : plan.identity)
    text += fmt::format("identity in {}\n", to_string(box));
  return text;
}

std::ostream& operator<<(std::ostream& out, const Plan& plan) { return out << to_string(plan); }

}  // namespace shardex
