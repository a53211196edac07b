#include "ops/src/analysis/explain/rows.h"

#include <algorithm>
#include <map>

#include "mesh/src/geometry.h"
#include "ops/src/array/views.h"
#include "ops/src/index/factors.h"
#include "shardex/select.h"

namespace shardex::detail {
namespace {

// These bound the memory and the time of `explain`: the entries of a mask or of one rank's part of
// the positions, and the work for all parts. A peer costs as much as `peer_work` positions.
constexpr std::int64_t most_entries = std::int64_t{1} << 22;
constexpr std::int64_t most_routing_work = std::int64_t{1} << 26;
constexpr std::int64_t peer_work = 32;

// How many rows of one rank's part each peer holds, by the peer's coordinate.
using Tally = std::map<int, std::int64_t>;

// `visit(position, rank, row_bytes)` for each rank that has a piece of the data.
template <class Visit>
void for_each_holder(const Strategy& strategy, DType dtype, Visit visit) {
  const Mesh& mesh = strategy.data.mesh();
  for (int position = 0; position < mesh.size(); ++position) {
    const int rank = mesh.ranks()[position];
    const std::optional<Box> box = stored_box(strategy.data, rank);
    if (box)
      visit(position, rank, Length(product(tail(box->shape, strategy.axes))) * item_size(dtype));
  }
}

// `tally_at(position)` is that of the rank at a position of the mesh.
template <class TallyAt>
void cost_tallies(Costs& costs, const Strategy& strategy, DType dtype, const WriteMode* write,
                  TallyAt tally_at) {
  const Mesh& mesh = strategy.data.mesh();
  const std::vector<int>& dims = strategy.peer_dims;
  for_each_holder(strategy, dtype, [&](int position, int rank, const Length& row_bytes) {
    const int first = position - offset_of(mesh, dims, coordinate_on(mesh, dims, position));
    for (const auto& [coordinate, rows] : tally_at(position)) {
      const int holder = mesh.ranks()[first + offset_of(mesh, dims, coordinate)];
      const std::int64_t bytes = *(row_bytes * rows).number();
      if (holder == rank || bytes == 0) continue;
      costs.send(write != nullptr ? rank : holder, write != nullptr ? holder : rank, bytes);
    }
  });
}

// The same elements with the pieces of each segmented axis end to end.
Array in_stored_order(Array array, const Layout& layout) {
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    const Split& split = splits_of(layout)[axis];
    if (!split.segmented()) continue;
    Shape order;
    for (int owner = 0; owner < split.intervals(); ++owner) {
      for_each_stretch(*split.stripes, owner, [&](std::int64_t start, std::int64_t length) {
        for (std::int64_t at = start; at < start + length; ++at) order.push_back(at);
      });
    }
    std::vector<IndexItem> items(axis, all);
    items.emplace_back(order);
    array = array[Index(std::move(items))];
  }
  return array;
}

// What the rank itself works out when it routes.
Tally asked_of_peers(const Strategy& strategy, const std::vector<IndexFactor>& factors, int rank,
                     Repeats repeats) {
  Tally tally;
  if (product(stored_box(*strategy.parts, rank)->shape) == 0) return tally;
  const std::vector<int> peers = ranks_along(strategy.data.mesh(), strategy.peer_dims, rank);
  Shape rows(peers.size(), 1);
  for (const IndexFactor& factor : factors) {
    const std::vector<Entries> asked = factor.asked_by(rank, repeats);
    for (std::size_t at = 0; at < peers.size(); ++at) {
      rows[at] *= asked[factor.cell_of(peers[at])].size();
    }
  }
  for (int at = 0; at < std::ssize(rows); ++at) {
    if (rows[at] > 0) tally.emplace(at, rows[at]);
  }
  return tally;
}

// Each entry of a rank's part may name a row of another rank, but one that repeats may stay.
void cost_most_rows(Costs& costs, const Strategy& strategy, DType dtype, Repeats repeats) {
  const std::int64_t all_rows = product(head(strategy.data.shape(), strategy.axes));
  Length bytes = 0;
  for_each_holder(strategy, dtype, [&](int /*position*/, int rank, const Length& row_bytes) {
    const std::int64_t entries = product(stored_box(*strategy.parts, rank)->shape);
    const std::int64_t others =
        all_rows - product(head(stored_box(strategy.data, rank)->shape, strategy.axes));
    const bool each_once = repeats != Repeats::all || others == 0;
    bytes = bytes + row_bytes * (each_once ? std::min(entries, others) : entries);
  });
  costs.add(Costs::Cargo::data, {bytes, Amount::Precision::at_most});
}

}  // namespace

bool can_walk(const Shape& mask) { return element_count(mask) <= most_entries; }

void cost_position_rows(Costs& costs, const Strategy& strategy, const std::vector<Array>& positions,
                        DType dtype, const WriteMode* write) {
  const Layout& parts = *strategy.parts;
  const std::int64_t entries = element_count(parts.shape());
  if (!strategy.routed() || entries == 0) return;
  const Repeats repeats = strategy.repeats(write);
  if (positions.empty() || (parts.segmented() && entries > most_entries))
    return cost_most_rows(costs, strategy, dtype, repeats);

  // Here the part of every rank is at hand, wherever the positions are in a real call.
  Strategy at_hand = strategy;
  at_hand.known = true;
  std::vector<Array> arrays;
  arrays.reserve(positions.size());
  for (const Array& array : positions) {
    arrays.push_back(broadcast(array, parts.shape()));
    if (parts.segmented()) arrays.back() = in_stored_order(arrays.back(), parts);
  }
  const std::vector<IndexFactor> factors = IndexFactor::of(at_hand, arrays);

  // Ranks that differ only on other dimensions ask for the same.
  const Mesh& mesh = parts.mesh();
  const std::vector<int> dims = dims_cutting(parts, parts.ndim());
  std::int64_t longest = 0;
  for (const IndexFactor& factor : factors) longest = std::max(longest, product(factor.shape()));
  const std::int64_t askers = std::min<std::int64_t>(span_of(mesh, dims), entries);
  const std::int64_t work_for_peers = peer_work * span_of(mesh, strategy.peer_dims);
  const std::int64_t most = std::min(most_entries, most_routing_work / askers - work_for_peers);
  if (std::min(longest, most_rows(parts, parts.ndim())) > most) {
    return cost_most_rows(costs, strategy, dtype, repeats);
  }
  std::map<int, Tally> tallies;
  cost_tallies(costs, strategy, dtype, write, [&](int position) -> const Tally& {
    const auto [entry, is_new] = tallies.try_emplace(coordinate_on(mesh, dims, position));
    if (is_new) entry->second = asked_of_peers(strategy, factors, mesh.ranks()[position], repeats);
    return entry->second;
  });
}

MaskedRows::MaskedRows(const Strategy& strategy, const Array& mask) : strategy_(strategy) {
  const Mesh& mesh = strategy.data.mesh();
  const std::vector<Array> coordinates = nonzero(mask);
  holders_.resize(coordinates[0].size());
  for (int axis = 0; axis < strategy.axes; ++axis) {
    const Split& split = splits_of(strategy.index)[axis];
    if (!split.sharded()) continue;
    std::vector<int> shares(split.intervals());
    for (int owner = 0; owner < split.intervals(); ++owner) {
      shares[owner] = coordinate_on(mesh, strategy.peer_dims, offset_of(mesh, split.dims, owner));
    }
    const auto* at = static_cast<const std::int64_t*>(coordinates[axis].data());
    for (int& holder : holders_) holder += shares[split.owner_of(*at++)];
  }
}

Split MaskedRows::counted() const {
  Shape counts(span_of(strategy_.data.mesh(), strategy_.peer_dims));
  for (const int holder : holders_) ++counts[holder];
  return strategy_.counted(std::move(counts));
}

void MaskedRows::add_cost(Costs& costs, const Split& split, DType dtype,
                          const WriteMode* write) const {
  std::vector<Tally> tallies(split.intervals());
  for (int interval = 0; interval < split.intervals(); ++interval) {
    for (std::int64_t row = split.edge(interval); row < split.edge(interval + 1); ++row) {
      ++tallies[interval][holders_[row]];
    }
  }
  cost_tallies(costs, strategy_, dtype, write, [&](int position) -> const Tally& {
    return tallies[split.interval_of(strategy_.data.mesh(), position)];
  });
}

}  // namespace shardex::detail
