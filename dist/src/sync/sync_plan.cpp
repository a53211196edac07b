#include "dist/src/sync/sync_plan.h"

#include <algorithm>
#include <list>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/pairing.h"
#include "mesh/src/routing.h"
#include "mesh/src/split.h"
#include "ops/src/index/rules.h"

namespace shardex::detail {
namespace {

/// Layers that are alike share theirs, so no model comes near it with the default staging.
constexpr std::size_t most_slabs = 1 << 20;

void check_end(const SyncEnd& end, int ranks) {
  const Layout& layout = end.layout;
  const auto picks = layout.ndim() - std::ssize(end.shape);
  bool fits = picks >= 0 && std::ssize(end.offset) == layout.ndim() &&
              last_rank(layout.mesh()) < ranks &&
              (end.starts.empty() || (std::ssize(end.starts) == layout.mesh().size() &&
                                      end.axis >= 0 && end.axis < layout.ndim()));
  for (int axis = 0; fits && axis < layout.ndim(); ++axis) {
    const std::int64_t length = axis < picks ? 1 : end.shape[axis - picks];
    fits =
        length >= 0 && end.offset[axis] >= 0 && length <= layout.shape()[axis] - end.offset[axis];
  }
  if (fits) return;
  fail(ErrorKind::value, "sync",
       "got the shape {} at {} of {:.200}; expected a box of a tensor on at most {} ranks",
       to_string(end.shape), to_string(end.offset), to_string(layout), ranks);
}

void check_route(const SyncRoute& route, int ranks) {
  check_end(route.to, ranks);
  if (route.from) check_end(*route.from, ranks);
  if ((route.from && route.from->shape != route.to.shape) || route.to.layout.pending()) {
    fail(ErrorKind::value, "sync",
         "got a copy to {:.200}; expected a source of its shape, and no pending reduction",
         to_string(route.to.layout));
  }
}

// The narrower dtype travels. Terms are summed before they are rounded.
DType wire_of(const SyncEnd& from, const SyncEnd& to) {
  const bool narrows = item_size(to.dtype) <= item_size(from.dtype);
  return narrows && !from.layout.pending() ? to.dtype : from.dtype;
}

std::int64_t largest_piece(const Layout& layout) { return most_rows(layout, layout.ndim()); }

bool is_local(const Layout& from, const Layout& to) {
  if (from.pending() || from.segmented() || to.segmented()) return from == to;
  return std::ranges::all_of(to.mesh().ranks(), [&](int rank) {
    const std::optional<Box> needed = to.box(rank);
    if (!needed || product(needed->shape) == 0) return true;
    const std::optional<Box> held = from.box(rank);
    for (int axis = 0; held && axis < to.ndim(); ++axis) {
      const std::int64_t start = needed->offset[axis] - held->offset[axis];
      if (start < 0 || start + needed->shape[axis] > held->shape[axis]) return false;
    }
    return held.has_value();
  });
}

// A slab with copies that are in no batch yet.
struct Waiting {
  int slab;
  std::int64_t copies;
  /// The bytes of one copy in each buffer that it takes room in: two buffers for each rank.
  std::vector<std::pair<int, std::int64_t>> needs = {};
  std::int64_t taken = 0;  ///< By the batch that is being made.

  void add_needs(const Layout& layout, DType dtype, int side) {
    for (const int rank : layout.mesh().ranks()) {
      const std::optional<Box> box = stored_box(layout, rank);
      const std::int64_t bytes = box ? product(box->shape) * item_size(dtype) : 0;
      if (bytes > 0) needs.emplace_back(2 * rank + side, bytes);
    }
  }

  void take(Shape& free) {
    taken = copies;
    for (const auto& [buffer, bytes] : needs) {
      taken = std::min(taken, free[buffer] / bytes);
      if (taken == 0) return;
    }
    for (const auto& [buffer, bytes] : needs) free[buffer] -= staged_size(taken * bytes);
  }
};

}  // namespace

SyncPlan::Slab::End slab_end(const SyncEnd& end, const Box& box) {
  const int picks = end.layout.ndim() - static_cast<int>(end.shape.size());
  BasicView view;
  for (int axis = 0; axis < end.layout.ndim(); ++axis) {
    if (axis < picks) {
      view.picks.push_back({axis, end.offset[axis]});
    } else {
      view.axes.push_back(
          {axis, box.shape[axis - picks], end.offset[axis] + box.offset[axis - picks]});
    }
  }
  Layout layout = view_of(end.layout, view);
  return {std::move(view), std::move(layout)};
}

Layout stacked(const Layout& layout, std::int64_t count) {
  std::vector<Split> splits = splits_of(layout);
  splits.insert(splits.begin(), Split{count});
  return with_splits(layout, std::move(splits));
}

std::int64_t staged_size(std::int64_t bytes) {
  return ceil_div(bytes, SyncPlan::alignment) * SyncPlan::alignment;
}

SyncPlan::SyncPlan(std::vector<SyncRoute> routes, const std::vector<SyncCopy>& copies, int ranks,
                   std::int64_t room)
    : routes_(std::move(routes)),
      copies_(routes_.size()),
      ranks_(ranks),
      room_(std::max<std::int64_t>(room / alignment, 1) * alignment) {
  for (const SyncCopy& copy : copies) {
    if (copy.route < 0 || copy.route >= std::ssize(routes_)) {
      fail(ErrorKind::value, "sync", "got a copy by route {}; expected one of the {} routes",
           copy.route, routes_.size());
    }
    copies_[copy.route].push_back(copy);
  }
  for (int number = 0; number < std::ssize(routes_); ++number) {
    const SyncRoute& route = routes_[number];
    check_route(route, ranks);
    if (route.from && !copies_[number].empty() && product(route.to.shape) > 0) {
      cut(number, {Shape(route.to.shape.size(), 0), route.to.shape});
    }
  }
  make_batches();
}

void SyncPlan::cut(int route, const Box& box) {
  const SyncEnd& from = *routes_[route].from;
  const SyncEnd& to = routes_[route].to;
  Slab slab{route, slab_end(from, box), slab_end(to, box), wire_of(from, to)};
  // A cast into a strided target goes through memory of the target's dtype.
  const int widest = std::max(item_size(slab.wire), item_size(to.dtype));
  if (largest_piece(slab.from.layout) * item_size(slab.wire) <= room_ &&
      largest_piece(slab.to.layout) * widest <= room_) {
    if (slabs_.size() == most_slabs) {
      fail(ErrorKind::value, "sync",
           "the tensors make more than {} different parts of {} bytes; expected more staging bytes",
           most_slabs, room_);
    }
    (is_local(slab.from.layout, slab.to.layout) ? local_slabs_ : crossing_slabs_)
        .push_back(static_cast<int>(slabs_.size()));
    slabs_.push_back(std::move(slab));
    return;
  }
  const auto axis =
      std::ranges::find_if(box.shape, [](std::int64_t length) { return length > 1; }) -
      box.shape.begin();
  Box half = box;
  half.shape[axis] = ceil_div(box.shape[axis], 2);
  cut(route, half);
  half.offset[axis] += half.shape[axis];
  half.shape[axis] = box.shape[axis] - half.shape[axis];
  cut(route, half);
}

// First fit. A batch goes on past a slab that does not fit, to find those of ranks that would be
// idle otherwise, as with experts that each have a rank of their own.
void SyncPlan::make_batches() {
  std::list<Waiting> waiting;
  for (const int number : crossing_slabs_) {
    const Slab& slab = slabs_[number];
    Waiting& added = waiting.emplace_back(Waiting{number, std::ssize(copies_[slab.route])});
    added.add_needs(slab.to.layout, slab.wire, 1);
    added.add_needs(slab.from.layout, slab.wire, 0);
  }
  while (!waiting.empty()) {
    Shape free(2 * std::size_t(ranks_), room_);
    Batch& batch = batches_.emplace_back(Batch{{}, INT64_MAX});
    auto next = waiting.begin();
    for (int misses = 0; next != waiting.end() && misses < 16 * ranks_; ++next) {
      next->take(free);
      misses += next->taken == 0 ? 1 : 0;
      if (next->taken == 0) continue;
      batch.stacks.push_back({next->slab, next->taken});
      batch.repeats = std::min(batch.repeats, next->copies / next->taken);
    }
    for (auto seen = waiting.begin(); seen != next;) {
      seen->copies -= batch.repeats * seen->taken;
      seen = seen->copies == 0 ? waiting.erase(seen) : std::next(seen);
    }
  }
}

SyncPlan::Traffic SyncPlan::traffic(std::span<const int> nodes) const {
  Traffic traffic{Shape(routes_.size(), 0), {}};
  for (const Batch& batch : batches_) {
    auto& loads = traffic.of_batches.emplace_back(ranks_);
    for (const Stack& stack : batch.stacks) {
      const Slab& slab = slabs_[stack.slab];
      const auto count = [&](int sender, int receiver, const Box& box) {
        if (sender == receiver) return;
        const std::int64_t bytes = product(box.shape) * item_size(slab.wire);
        const int far = !nodes.empty() && nodes[sender] != nodes[receiver] ? 2 : 0;
        loads[sender].at(far) += bytes;
        loads[receiver].at(far + 1) += bytes;
        traffic.of_routes[slab.route] += bytes * batch.repeats;
      };
      for_each_pairing(stacked(slab.from.layout, stack.count), stacked(slab.to.layout, stack.count),
                       [&](const Pairing& pairing) {
                         for_each_message(pairing.from, pairing.to, nodes, count);
                       });
    }
  }
  for (std::size_t route = 0; route < routes_.size(); ++route) {
    traffic.of_routes[route] /= std::max<std::int64_t>(std::ssize(copies_[route]), 1);
  }
  return traffic;
}

}  // namespace shardex::detail
