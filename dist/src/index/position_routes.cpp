#include "dist/src/index/position_routes.h"

#include <algorithm>

#include "mesh/src/geometry.h"
#include "ops/src/array/views.h"
#include "ops/src/index/local_read.h"

namespace shardex::detail {
namespace {

// Copies each row of the result that has travelled to its repeats, along the axes from `first` to
// before `end`.
void add_repeats(Schedule& schedule, const Array& result, int first, int end,
                 const Entries& repeats) {
  if (repeats.size() == 0 || result.size() == 0) return;
  const Array rows = result.transpose(swapped_blocks(result.ndim(), first, end - first));
  add_row_copy(schedule,
               {{rows, end - first, repeats.positions}, {rows, end - first, repeats.numbers}});
}

}  // namespace

std::int64_t served_by(const Legs& legs, const Legs* inner) {
  std::int64_t rows = 0;
  for (std::size_t at = 0; at < legs.size(); ++at) {
    rows += legs[at].count * (inner != nullptr ? (*inner)[at].count : 1);
  }
  return rows;
}

PositionRoutes::PositionRoutes(const World& world, Strategy strategy, const Listed& listed)
    : Routes(world, std::move(strategy)) {
  const Strategy& decided = this->strategy();
  for (std::size_t axis = 0; axis < listed.selectors.size(); ++axis) {
    const auto& [array, source_axis] = listed.selectors[axis];
    const Array& part = arrays_.emplace_back(fetch_index(world, array, decided.index));
    const std::optional<RangeCheck>& whole = listed.checks[axis];
    checks_.push_back(part.size() == 0 ? RangeCheck()
                      : whole          ? *whole
                                       : RangeCheck(part, source_axis, decided.data.shape()[axis]));
  }
  if (std::ranges::all_of(checks_, &RangeCheck::ready)) finish_checks();
}

void PositionRoutes::finish_checks() const {
  for (const RangeCheck& check : checks_) check.finish(operation());
}

std::vector<Array> PositionRoutes::own_positions() const {
  finish_checks();
  const bool cut = strategy().index != *strategy().parts;
  std::vector<Array> parts;
  parts.reserve(arrays_.size());
  for (std::size_t axis = 0; axis < arrays_.size(); ++axis) {
    const Array& array = arrays_[axis];
    parts.push_back(
        checks_[axis].as_checked(cut ? window(array, *strategy().parts->box(rank())) : array));
  }
  return parts;
}

const std::vector<IndexFactor>& PositionRoutes::factors() {
  if (factors_.empty() && holds()) factors_ = IndexFactor::of(strategy(), arrays_);
  return factors_;
}

const std::vector<PositionRoutes::FactorRoutes>& PositionRoutes::routes(Repeats repeats,
                                                                        bool numbered) {
  std::optional<std::vector<FactorRoutes>>& found = routes_.at(static_cast<int>(repeats));
  if (found) return *found;
  std::vector<FactorRoutes> result;
  for (const IndexFactor& factor : factors()) {
    result.push_back(route_factor(factor, repeats, numbered || kept_));
  }
  result.resize(strategy().outer ? 2 : 1);
  if (requests_in_run()) swap_counts(result[0].legs);
  return found.emplace(std::move(result));
}

// A rank works out for itself what the others ask of it, if it knows their positions: all of them,
// or those that a plan has sent it.
PositionRoutes::FactorRoutes PositionRoutes::route_factor(const IndexFactor& factor,
                                                          Repeats repeats, bool numbered) {
  const bool known = strategy().known;
  const Legs* const sent = kept_ && !known ? &routes(Repeats::all, true)[0].legs : nullptr;
  const std::vector<int> ranks = peers();
  CellFilter filter(known ? factor.cell_of(rank()) : 0, repeats);
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    if (known && ranks[at] != rank()) filter.add(factor.locator_of(ranks[at]));
    if (sent != nullptr && ranks[at] != rank()) {
      filter.add({{(*sent)[at].served.positions}, {Split{factor.rows_of(rank())}}});
    }
  }
  const std::vector<Entries> asked = factor.asked_by(rank(), repeats);
  finish_checks();
  const std::vector<Entries> found = filter.finish();

  FactorRoutes result{{}, asked.back()};
  for (auto next = found.begin(); const int peer : ranks) {
    Leg& leg = result.legs.emplace_back(Leg{peer, asked[factor.cell_of(peer)]});
    if (requests_in_run()) continue;
    leg.served = peer == rank() ? leg.asked : *next++;
    leg.count = leg.served.size();
    if (sent != nullptr && peer != rank()) {
      const Entries& all = (*sent)[result.legs.size() - 1].served;
      leg.served.numbers = reordered(all.numbers, leg.served.numbers);
    } else if (numbered) {
      leg.served.numbers = factor.numbered(leg.served.numbers, peer);
    }
  }
  return result;
}

void PositionRoutes::swap_counts(Legs& legs) const {
  Shape counts;
  for (const Leg& leg : legs) counts.push_back(leg.asked.size());
  counts = runtime().swap_counts(peers(), counts);
  for (std::size_t at = 0; at < legs.size(); ++at) legs[at].count = counts[at];
}

void PositionRoutes::add_requests(CollectiveSchedule& schedule, Legs& legs, const Entries& room,
                                  bool numbered) {
  Exchange& exchange = schedule.add_exchange(Cargo::control);
  if (legs.empty()) return;
  const IndexFactor& factor = factors()[0];
  std::int64_t used = 0;
  for (Leg& leg : legs) {
    leg.served = room.part(std::exchange(used, used + leg.count), leg.count);
    exchange.swap(leg.peer, {leg.asked.positions}, {leg.served.positions});
    if (!numbered) continue;
    exchange.swap(leg.peer, {factor.numbered(leg.asked.numbers, rank())}, {leg.served.numbers});
  }
  // Kernels trust their positions, and are queued before a GPU's transfer is known to have worked.
  schedule.add([all = room.part(0, used), rows = factor.rows_of(rank()),
                total = product(factor.shape()), &backend = Backend::of(device())] {
    backend.confine(all.positions, rows);
    backend.confine(all.numbers, total);
  });
}

void PositionRoutes::keep(const Spec& view) {
  for (Array& array : arrays_) array = broadcast(unbroadcast(array).copy(), array.shape());
  if (strategy().routed() && !strategy().known) {
    (void)routes(Repeats::all, true);
    Legs& legs = (*routes_[static_cast<int>(Repeats::all)])[0].legs;
    const std::int64_t count = served_by(legs);
    CollectiveSchedule schedule = runtime().schedule();
    add_requests(schedule, legs, {position_list(count, device()), position_list(count, device())},
                 true);
    schedule.run_into_new_memory();
  }
  finish_checks();
  for (RangeCheck& check : checks_) check.forget_positions();
  kept_ = true;
  if (!strategy().routed()) return;
  const std::int64_t row = product(tail(view.shape(), strategy().axes)) * item_size(view.dtype());
  kept_passes_ = count_passes(Repeats::all, row);
}

void PositionRoutes::add_read(CollectiveSchedule& schedule, const Array& piece,
                              const Array& result) {
  if (!strategy().routed()) {
    if (holds()) add_take(schedule, piece, own_positions(), result);
    return;
  }
  const std::vector<FactorRoutes>& found = routes(strategy().repeats(), false);
  Legs legs = found[0].legs;
  if (requests_in_run()) {
    add_requests(schedule, legs, {{}, position_list(served_by(legs), device())}, false);
  }
  Exchange& exchange = schedule.add_exchange();
  if (!holds()) return;
  const Array data = in_factor_order(strategy(), piece);
  const int axes = strategy().parts->ndim();
  const std::optional<Strategy::Outer>& outer = strategy().outer;
  for (std::size_t at = 0; at < legs.size(); ++at) {
    Rows from{data, strategy().axes, legs[at].served.positions};
    Rows to{result, axes, legs[at].asked.numbers};
    if (outer) {
      from.inner = found[1].legs[at].served.positions;
      from.pitch = factors()[1].rows_of(rank());
      to.inner = found[1].legs[at].asked.numbers;
      to.pitch = product(factors()[1].part_of(rank()).shape);
    }
    exchange.swap(legs[at].peer, std::move(from), std::move(to));
  }
  if (outer) add_repeats(schedule, result, outer->axis, axes, found[1].repeats);
  add_repeats(schedule, result, 0, outer ? outer->axis : axes, found[0].repeats);
}

}  // namespace shardex::detail
