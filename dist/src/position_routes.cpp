#include "dist/src/position_routes.h"

#include <algorithm>

#include "dist/src/tensor_access.h"
#include "ops/src/access.h"
#include "ops/src/rules.h"
#include "ops/src/views.h"
#include "shardex/select.h"

namespace shardex::detail {

std::vector<Selector> as_positions(const World& world, const std::vector<Selector>& selectors) {
  const Runtime::AsControl control(Runtime::of(world));
  return without_masks(selectors, [&](const Operand& mask) {
    std::vector<Operand> positions;
    if (const std::optional<Layout>& layout = mask.spec().layout()) {
      for (const Tensor& tensor : nonzero(as_tensor(world, layout->mesh(), mask))) {
        positions.push_back(tensor);
      }
    } else {
      for (const Array& array : nonzero(local_array("get", mask))) positions.emplace_back(array);
      Runtime::of(world).agreement().note("a mask", to_string(positions[0].shape()) + " elements");
    }
    return positions;
  });
}

bool known_on(const Mesh& mesh, const std::vector<Selector>& selectors) {
  return std::all_of(selectors.begin(), selectors.end(), [&](const Selector& selector) {
    return known_on(mesh, selector.array.spec());
  });
}

PlacedIndex::PlacedIndex(std::string_view operation, const Tensor& data,
                         const std::vector<Selector>& selectors, const Layout& selection)
    : data_(data),
      layout_(leading_layout(selection,
                             selection.ndim() - data.ndim() + static_cast<int>(selectors.size()))),
      known_(known_on(data.mesh(), selectors)) {
  const Layout held = known_ ? Layout(data.mesh(), layout_.shape()) : layout_;
  for (std::size_t axis = 0; axis < selectors.size(); ++axis) {
    const Array index = fetch_index(data.world(), selectors[axis].array, held);
    arrays_.push_back(
        checked_positions(operation, index, selectors[axis].source_axis, data.shape()[axis]));
  }
}

std::vector<Array> PlacedIndex::own() const {
  std::vector<Array> parts = arrays_;
  if (known_) {
    for (Array& part : parts) part = window(part, *layout_.box(data_.world().rank()));
  }
  return parts;
}

Locator PlacedIndex::locator(std::vector<Array> arrays) const {
  const auto first = splits_of(data_.layout()).begin();
  return {std::move(arrays), {first, first + std::ssize(arrays_)}};
}

std::int64_t PlacedIndex::cell_of(int rank) const {
  const int position = *data_.mesh().position(rank);
  std::int64_t cell = 0;
  for (std::size_t axis = 0; axis < arrays_.size(); ++axis) {
    const Split& split = splits_of(data_.layout())[axis];
    cell = cell * split.parts() + split.interval_of(data_.mesh(), position);
  }
  return cell;
}

Entries PlacedIndex::claim() const {
  return locator(arrays_).in_cell(cell_of(data_.world().rank()));
}

std::vector<Route> PlacedIndex::routes(bool with_numbers) const {
  const int rank = data_.world().rank();
  std::vector<Route> routes;
  std::vector<Entries> by_cell;
  if (data_.box()) {
    by_cell = locator(own()).by_cell();
    const std::vector<int> dims = dims_cutting(data_.layout(), static_cast<int>(arrays_.size()));
    for (const int peer : ranks_along(data_.mesh(), dims, rank)) {
      routes.push_back({peer, *layout_.box(peer), by_cell[cell_of(peer)].numbers});
    }
  }
  if (!known_) {
    request(routes, by_cell, with_numbers);
  } else if (!routes.empty()) {
    const Locator whole = locator(arrays_);
    const std::int64_t cell = cell_of(rank);
    for (Route& route : routes) {
      route.served = route.peer == rank ? by_cell[cell] : whole.within(route.box).in_cell(cell);
    }
  }
  return routes;
}

void PlacedIndex::request(std::vector<Route>& routes, const std::vector<Entries>& by_cell,
                          bool with_numbers) const {
  Runtime& runtime = runtime_of(data_);
  std::vector<int> peers;
  Shape counts;
  for (const Route& route : routes) {
    peers.push_back(route.peer);
    counts.push_back(route.asked.size());
  }
  counts = runtime.swap_counts(peers, counts);
  const Runtime::AsControl control(runtime);
  Exchange exchange(runtime, runtime.device());
  for (std::size_t at = 0; at < routes.size(); ++at) {
    const Entries& asked = by_cell[cell_of(peers[at])];
    Entries& served = routes[at].served;
    if (peers[at] == runtime.rank()) {
      served = asked;
      continue;
    }
    served.positions = position_list(counts[at], runtime.device());
    exchange.swap(peers[at], {asked.positions}, {served.positions});
    if (!with_numbers) continue;
    served.numbers = position_list(counts[at], runtime.device());
    exchange.swap(peers[at], {asked.numbers}, {served.numbers});
  }
  exchange.run();
}

}  // namespace shardex::detail
