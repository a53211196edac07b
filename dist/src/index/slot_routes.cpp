#include "dist/src/index/slot_routes.h"

#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/geometry.h"
#include "ops/src/array/views.h"
#include "ops/src/index/factors.h"

namespace shardex::detail {

SlotRoutes::SlotRoutes(const World& world, const Strategy& strategy,
                       std::vector<Selector> selectors, std::int64_t capacity)
    : Routes(world, with_unknown_positions(strategy)),
      selectors_(std::move(selectors)),
      // No rank has more entries, and none could fill more slots.
      capacity_(std::clamp<std::int64_t>(most_rows(*strategy.parts, strategy.parts->ndim()), 1,
                                         capacity)) {}

Array SlotRoutes::slots_of(const Array& list, std::int64_t number) const {
  return narrow(list, 0, number * capacity_, capacity_);
}

// Unused slots carry row 0, which an empty array lacks.
Rows SlotRoutes::rows_or_blank(const Array& array, int axes, const Array& positions) const {
  if (product(head(array.shape(), axes)) > 0) return {array, axes, positions};
  return {broadcast(Array::zeros({}, array.dtype(), device()),
                    concat({capacity_}, tail(array.shape(), axes)))};
}

SlotRoutes::SlotLists SlotRoutes::add_routing(CollectiveSchedule& schedule,
                                              bool pads_past_the_end) {
  const Strategy& decided = strategy();
  Backend& backend = Backend::of(device());
  const auto list = [&](std::int64_t size) { return position_list(size, device()); };
  // Where all ranks see the same entries, they find the same faults.
  const bool shared = decided.routed() || decided.data.mesh().size() < world().size() ||
                      dims_placed<Replicate>(decided.index).size() < decided.index.mesh().ndim();
  const Array faults = no_faults(shared ? world().size() : 1, device());
  const Array fault = narrow(faults, 0, shared ? rank() : 0, 1);
  schedule.add([&backend, fault] {
    const std::int64_t zero = 0;
    backend.fill(&zero, fault);
  });
  std::vector<Array> arrays;
  for (const auto& [array, axis] : selectors_) {
    const Tensor positions = as_tensor(world(), decided.index.mesh(), array);
    const std::int64_t length = decided.data.shape()[arrays.size()];
    arrays.push_back(fetch(schedule, positions, decided.index, Cargo::control));
    schedule.add([&backend, index = unbroadcast(arrays.back()), at = axis, length, fault] {
      backend.note_outside(index, at, length, fault);
    });
  }

  SlotLists lists;
  Array positions;
  std::int64_t rows = 0;
  if (holds()) {
    const IndexFactor factor = IndexFactor::of(decided, arrays).front();
    const Locator& locator = factor.locator();
    const std::int64_t count = locator.count();
    Shape holder_of_cell(locator.cells());
    for (const int peer : peers())
      holder_of_cell[lists.cells.emplace_back(factor.cell_of(peer))] = peer;
    const Array holders = Array::from(holder_of_cell).to(device());
    rows = factor.rows_of(rank());
    positions = list(locator.cells() * capacity_);
    lists.numbers = list(positions.size());
    lists.slot_of = list(count);
    lists.served = list(std::ssize(lists.cells) * capacity_);

    const Entries located{list(count), list(count)};  // With cells for numbers.
    const Array sorted = Array::zeros({count}, DType::int64, device());
    const Array order = Array::arange({count}, DType::int64, device());
    const Array starts = list(locator.cells() + 1);
    schedule.add([locator, located] { locator.locate(0, located.positions, &located.numbers); });
    if (locator.cells() > 1) add_sort(schedule, located.numbers, locator.cells(), sorted, order);
    (locator.cells() > 1 ? schedule : Schedule::immediate()).add([=, &backend] {
      backend.count_below(sorted, starts);
    });
    schedule.add([=, &backend, cells = locator.cells(), capacity = capacity_,
                  numbers = lists.numbers, slot_of = lists.slot_of] {
      const auto at = [](const Array& array) { return static_cast<std::int64_t*>(array.data()); };
      backend.fill_slots({count, cells, capacity, at(located.positions), at(sorted), at(order),
                          at(starts), at(positions), at(numbers), at(slot_of),
                          static_cast<Fault*>(fault.data()), at(holders)});
    });
  }

  Exchange& exchange = schedule.add_exchange(Cargo::control);
  for (int other = 0; shared && other < world().size(); ++other) {
    if (other != rank()) exchange.swap(other, {fault}, {narrow(faults, 0, other, 1)});
  }
  for (std::int64_t at = 0; const int peer : peers()) {
    exchange.swap(peer, {slots_of(positions, lists.cells[at])}, {slots_of(lists.served, at)});
    ++at;
  }
  Channel& channel = runtime().channel(device());
  const bool waits = device().kind() == DeviceKind::cpu ||
                     (world().size() > 1 && !channel.transport->capturable());
  const Array record = waits ? no_faults(1, device()) : watched_record(device(), channel.fault);
  schedule.add([=, &backend, served = lists.served, &communicator = runtime().communicator()] {
    backend.admit_slots(faults, record, served, rows, pads_past_the_end ? rows : 0);
    if (waits) throw_fault(record, communicator.operation());
  });
  return lists;
}

void SlotRoutes::add_read(CollectiveSchedule& schedule, const Array& piece, const Array& result) {
  const SlotLists lists = add_routing(schedule, false);
  Exchange& exchange = schedule.add_exchange();
  if (!holds()) return;
  const Array arrived =
      Array::empty(concat({lists.numbers.size()}, tail(piece.shape(), strategy().axes)),
                   piece.dtype(), device());
  for (std::int64_t at = 0; const int peer : peers()) {
    exchange.swap(peer, rows_or_blank(piece, strategy().axes, slots_of(lists.served, at)),
                  {slots_of(arrived, lists.cells[at])});
    ++at;
  }
  schedule.add([](const Rows& from,
                  const Rows& to) { Backend::of(to.array).copy_rows(from, to, from.count()); },
               Rows{arrived, 1, lists.slot_of}, Rows{result, strategy().parts->ndim()});
}

void SlotRoutes::add_write(CollectiveSchedule& schedule, const WriteMode& mode,
                           const Tensor& target, const Value& value) {
  const Array& piece = target.local();
  const int axes = strategy().axes;
  const Layout& parts = *strategy().parts;
  const Array rows =
      value.fetch(schedule, selection_layout(target.layout(), axes, splits_of(parts)), piece);
  const SlotLists lists = add_routing(schedule, true);
  const std::int64_t count = lists.served.size();
  const auto list = [&](std::int64_t size) { return position_list(size, device()); };

  // Rows that do not arrive in the order of the index bring their numbers in it.
  const bool numbered = !strategy().arrives_in_order();
  const Array sent = list(numbered ? lists.numbers.size() : 0);
  const Array numbers = list(numbered ? count : 0);
  if (numbered && holds()) {
    const Box part = *stored_box(parts, rank());
    const Array own = Array::arange({product(part.shape)}, DType::int64, device());
    add_reordering(schedule,
                   own.size() > 0 ? global_numbers(own, parts, rank())
                                  : Array::zeros({1}, DType::int64, device()),
                   lists.numbers, sent);
  }
  Exchange& control = schedule.add_exchange(Cargo::control);
  Exchange& exchange = schedule.add_exchange();
  if (!holds()) return;
  const Array arrived =
      Array::empty(concat({count}, tail(piece.shape(), axes)), value.dtype, device());
  for (std::int64_t at = 0; const int peer : peers()) {
    if (numbered) control.swap(peer, {slots_of(sent, lists.cells[at])}, {slots_of(numbers, at)});
    exchange.swap(peer, rows_or_blank(rows, parts.ndim(), slots_of(lists.numbers, lists.cells[at])),
                  {slots_of(arrived, at)});
    ++at;
  }
  const Array positions = numbered ? list(count) : lists.served;
  std::optional<Locator> from;
  if (numbered) {
    const Array order = list(count);
    add_sort(schedule, numbers, std::max<std::int64_t>(product(parts.shape()), 1), list(count),
             order);
    add_reordering(schedule, lists.served, order, positions);
    from = Locator::list(order);
  }
  add_scatter(schedule, mode, {.array = piece, .axes = axes, .padded = true},
              Locator::list(positions), {arrived}, from, schedule);
}

}  // namespace shardex::detail
