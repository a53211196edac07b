// Writes through positions. An owner applies what arrives in the order of the index, so that the
// last of repeated positions wins, and sums round as NumPy's do.

#include <algorithm>
#include <map>

#include "dist/src/index/position_routes.h"
#include "mesh/src/geometry.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

// Where ascending numbers reach each of the first `count + 1` multiples of `step`.
Shape edges_among(const Array& numbers, std::int64_t step, int count) {
  const Array on_host = numbers.to(Device());
  const std::span list(static_cast<const std::int64_t*>(on_host.data()), on_host.size());
  Shape edges;
  for (int pass = 0; pass <= count; ++pass) {
    edges.push_back(std::ranges::lower_bound(list, pass * step) - list.begin());
  }
  return edges;
}

}  // namespace

// One side of the block in which the rows of an outer index are put together.
struct BlockSide {
  // Peers whose parts differ only on the other side serve the same entries of this one.
  BlockSide(const IndexFactor& factor, const Legs& legs) {
    std::map<std::pair<Shape, Shape>, std::int64_t> firsts;
    std::vector<Array> numbers;
    std::vector<Array> served;
    Shape starts;
    std::int64_t count = 0;
    for (const Leg& leg : legs) {
      const Box part = factor.part_of(leg.peer);
      const auto [first, is_new] = firsts.try_emplace({part.offset, part.shape}, count);
      starts.push_back(first->second);
      if (!is_new) continue;
      numbers.push_back(leg.served.numbers);
      served.push_back(leg.served.positions);
      count += leg.count;
    }
    const Device& device = factor.locator().device();
    Backend& backend = Backend::of(device);
    const Array order = position_list(count, device);
    const Array inverse = position_list(count, device);
    backend.sort(joined(numbers), product(factor.shape()), inverse, order);
    backend.copy_rows({Array::arange({count}, DType::int64, device)}, {inverse, 1, order}, count);
    positions = reordered(joined(served), order);
    for (std::size_t at = 0; at < legs.size(); ++at) {
      places.push_back(narrow(inverse, 0, starts[at], legs[at].count));
    }
  }

  Array positions;            // In the order of the index.
  std::vector<Array> places;  // Among those, of what each leg serves.
};

std::vector<Legs> PositionRoutes::cut_into_passes(const Legs& legs, int count) {
  if (count == 1) return {legs};
  std::vector<Legs> passes(count);
  for (const Leg& leg : legs) {
    const IndexFactor& factor = factors()[0];
    const std::int64_t step = ceil_div(product(factor.shape()), count);
    const Shape asked = edges_among(factor.numbered(leg.asked.numbers, rank()), step, count);
    const Shape served = edges_among(leg.served.numbers, step, count);
    for (int pass = 0; pass < count; ++pass) {
      const std::int64_t size = served[pass + 1] - served[pass];
      passes[pass].push_back({leg.peer, leg.asked.part(asked[pass], asked[pass + 1] - asked[pass]),
                              leg.served.part(served[pass], size), size});
    }
  }
  if (requests_in_run()) {
    for (Legs& pass : passes) swap_counts(pass);
  }
  return passes;
}

// If most positions name the rows of one rank, that rank would receive nearly the whole value at
// once. So the index is written in passes, each a stretch of it. Their number doubles until no rank
// gets more than 1.5 times its share in one pass, or than fills half the staging memory.
int PositionRoutes::count_passes(Repeats repeats, std::int64_t row_bytes) {
  const Layout& parts = *strategy().parts;
  const std::int64_t share = most_rows(parts, parts.ndim()) * 3 / 2;
  if (product(parts.shape()) <= share) return 1;
  const std::int64_t entry_bytes = row_bytes + 2 * item_size(DType::int64);
  const std::int64_t most =
      std::max(share, runtime().channel(device()).most_staging_bytes / 2 / entry_bytes);
  const std::vector<FactorRoutes>& found = routes(repeats, true);
  const Legs* const inner = strategy().outer ? &found[1].legs : nullptr;
  const int first_axes = strategy().outer ? strategy().outer->axis : parts.ndim();
  for (int count = 1;; count *= 2) {
    int too_many = 0;
    for (const Legs& pass : cut_into_passes(found[0].legs, count)) {
      too_many |= served_by(pass, inner) > most ? 1 : 0;
    }
    runtime().agreement().reach({.step = "passes", .flags = &too_many});
    if (too_many == 0 || count >= product(head(parts.shape(), first_axes))) return count;
  }
}

// Every rank has the index and the value, and takes what names its own rows.
void PositionRoutes::add_claimed_write(CollectiveSchedule& schedule, const WriteMode& mode,
                                       const Array& piece, const Array& value) {
  std::vector<CellFilter> filters;
  for (const IndexFactor& factor : factors()) {
    filters.emplace_back(factor.cell_of(rank()), Repeats::all).add(factor.locator());
  }
  finish_checks();
  const Entries first = filters[0].finish().front();
  const Rows target{piece, strategy().axes};
  const Rows source{value, strategy().parts->ndim()};
  if (!strategy().outer) {
    return add_scatter(schedule, mode, target, Locator::list(first.positions), source,
                       Locator::list(first.numbers));
  }
  const Entries second = filters[1].finish().front();
  add_scatter(schedule, mode, target,
              Locator::pairs(first.positions, second.positions, factors()[1].rows_of(rank())),
              source, Locator::pairs(first.numbers, second.numbers, product(factors()[1].shape())));
}

// Adds the passes of one write, which use the same memory in turn.
class PositionRoutes::Passes {
 public:
  // `value` is this rank's part, or all of it if `at_hand`.
  Passes(PositionRoutes& routes, CollectiveSchedule& schedule, const WriteMode& mode,
         const Array& piece, const Array& value, bool at_hand, bool numbered)
      : routes_(routes),
        strategy_(routes.strategy()),
        schedule_(schedule),
        mode_(mode),
        target_{piece, strategy_.axes},
        value_(value),
        at_hand_(at_hand),
        numbered_(numbered) {}

  void add(std::vector<Legs> passes, const Legs* inner_legs) {
    if (inner_legs != nullptr && routes_.holds()) inner_.emplace(routes_.factors()[1], *inner_legs);
    inner_legs_ = inner_legs;
    for (const Legs& legs : passes) most_ = std::max(most_, served_by(legs, inner_legs_));
    if (routes_.holds() && !at_hand_) arrived_ = new_rows(value_.dtype());
    // Terms that are rounded once must meet in float32, in whichever pass they come.
    const Array piece = target_.array;
    const bool widens = passes.size() > 1 && rounds_once(mode_, piece.dtype()) && routes_.holds();
    if (widens) {
      target_.array = converted(schedule_, piece, DType::float32, piece.device());
      if (at_hand_) value_ = converted(schedule_, value_, DType::float32, piece.device());
      if (!at_hand_) widened_ = new_rows(DType::float32);
    }
    for (Legs& legs : passes) strategy_.outer ? add_outer_pass(legs) : add_pass(legs);
    if (!widens) return;
    const Array rounded = Array::empty(piece.shape(), piece.dtype(), piece.device());
    schedule_.add(
        [sums = target_.array, rounded] { Backend::of(sums).cast(sums, rounded, nullptr); });
    add_copy(schedule_, rounded, piece);
  }

 private:
  [[nodiscard]] Array new_rows(DType dtype) const {
    return Array::empty(concat({most_}, tail(target_.array.shape(), target_.axes)), dtype,
                        routes_.device());
  }

  // The first rows that have arrived, ready to be written.
  [[nodiscard]] Array arrived(std::int64_t count) {
    if (!widened_) return narrow(arrived_, 0, 0, count);
    add_cast(schedule_, narrow(arrived_, 0, 0, count), narrow(*widened_, 0, 0, count));
    return narrow(*widened_, 0, 0, count);
  }

  // Lists that are filled in a run share their memory with those of the other passes.
  [[nodiscard]] Array list(std::size_t number, std::int64_t count) {
    if (!routes_.requests_in_run()) return position_list(count, routes_.device());
    if (!lists_.at(number)) lists_[number] = position_list(most_, routes_.device());
    return narrow(*lists_[number], 0, 0, count);
  }

  [[nodiscard]] Entries served(Legs& legs, std::int64_t count) {
    if (routes_.requests_in_run()) {
      Entries room{numbered_ ? list(0, count) : Array(), list(1, count)};
      routes_.add_requests(schedule_, legs, room, numbered_);
      return room;
    }
    std::vector<Array> numbers;
    std::vector<Array> positions;
    for (const Leg& leg : legs) {
      numbers.push_back(leg.served.numbers);
      positions.push_back(leg.served.positions);
    }
    return legs.empty() ? Entries{}
                        : Entries{numbered_ ? joined(numbers) : Array(), joined(positions)};
  }

  void add_pass(Legs& legs) {
    const std::int64_t count = served_by(legs, inner_legs_);
    Entries entries = served(legs, count);
    const int axes = strategy_.parts->ndim();
    if (!at_hand_) {
      Exchange& exchange = schedule_.add_exchange();
      for (std::int64_t done = 0; const Leg& leg : legs) {
        exchange.swap(leg.peer, {value_, axes, leg.asked.numbers},
                      {narrow(arrived_, 0, std::exchange(done, done + leg.count), leg.count)});
      }
    }
    if (count == 0) return;
    Schedule& routing = routes_.requests_in_run() ? schedule_ : Schedule::immediate();
    std::optional<Locator> from;
    if (numbered_ && !strategy_.arrives_in_order()) {
      const Entries sorted{list(2, count), list(3, count)};
      const Array order = list(4, count);
      add_sort(routing, entries.numbers, product(strategy_.parts->shape()), sorted.numbers, order);
      add_reordering(routing, entries.positions, order, sorted.positions);
      entries = sorted;
      from = Locator::list(order);
    }
    if (at_hand_ && numbered_) from = Locator::list(entries.numbers);
    add_scatter(schedule_, mode_, target_, Locator::list(entries.positions),
                at_hand_ ? Rows{value_, axes} : Rows{arrived(count)}, from, routing);
  }

  // The rows land in a block that has them in the order of the index.
  void add_outer_pass(const Legs& legs) {
    Exchange& exchange = schedule_.add_exchange();
    if (legs.empty()) return;
    const std::vector<IndexFactor>& factors = routes_.factors();
    const BlockSide outer(factors[0], legs);
    const std::int64_t width = inner_->positions.size();
    const std::int64_t count = outer.positions.size() * width;
    for (std::size_t at = 0; at < legs.size(); ++at) {
      exchange.swap(legs[at].peer,
                    {.array = value_,
                     .axes = strategy_.parts->ndim(),
                     .positions = legs[at].asked.numbers,
                     .inner = (*inner_legs_)[at].asked.numbers,
                     .pitch = product(factors[1].part_of(routes_.rank()).shape)},
                    {.array = arrived_,
                     .positions = outer.places[at],
                     .inner = inner_->places[at],
                     .pitch = width});
    }
    if (count == 0) return;
    add_scatter(
        schedule_, mode_, target_,
        Locator::pairs(outer.positions, inner_->positions, factors[1].rows_of(routes_.rank())),
        {arrived(count)});
  }

  PositionRoutes& routes_;
  const Strategy& strategy_;
  CollectiveSchedule& schedule_;
  const WriteMode& mode_;
  Rows target_;
  Array value_;
  bool at_hand_;
  bool numbered_;
  const Legs* inner_legs_ = nullptr;
  std::optional<BlockSide> inner_;
  std::int64_t most_ = 0;  // Rows in one pass.
  Array arrived_;
  std::optional<Array> widened_;
  std::array<std::optional<Array>, 5> lists_;
};

void PositionRoutes::add_write(CollectiveSchedule& schedule, const WriteMode& mode,
                               const Tensor& target, const Value& value) {
  const Spec given = value.tensor.spec();
  const Array rows =
      value.fetch(schedule, value_layout(strategy(), target.layout(), given), target.local());
  if (!strategy().routed()) {
    if (holds()) add_put(schedule, mode, target.local(), own_positions(), rows);
    return;
  }
  const Array piece = holds() ? in_factor_order(strategy(), target.local()) : target.local();
  const Layout& parts = *strategy().parts;
  const bool at_hand = is_at_hand(target.mesh(), given, parts.ndim());
  if (at_hand && strategy().known) {
    if (holds()) add_claimed_write(schedule, mode, piece, rows);
    return;
  }
  // Where all rows are the same, their order does not matter.
  const bool one_row = product(head(given.shape(), parts.ndim())) == 1;
  const bool numbered = !one_row && (at_hand || !strategy().arrives_in_order());
  const Repeats repeats = strategy().repeats(&mode);
  const std::vector<FactorRoutes>& found = routes(repeats, true);
  const std::int64_t row_bytes =
      at_hand ? 0 : product(tail(target.shape(), strategy().axes)) * item_size(value.dtype);
  // Several passes would then take a float32 copy of the piece.
  const bool in_one = rounds_once(mode, target.dtype()) &&
                      product(parts.shape()) <= 3 * most_rows(strategy().data, strategy().axes);
  const int count = in_one ? 1 : kept_ ? kept_passes_ : count_passes(repeats, row_bytes);
  Passes(*this, schedule, mode, piece, rows, at_hand, numbered)
      .add(cut_into_passes(found[0].legs, count), strategy().outer ? &found[1].legs : nullptr);
}

}  // namespace shardex::detail
