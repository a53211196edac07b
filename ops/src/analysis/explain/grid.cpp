#include "ops/src/analysis/explain/grid.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "mesh/src/split.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

constexpr int most_bands = 8;

// A layout that has the holders of a symbolic spec. An axis whose edges are not known has one
// entry for each coordinate, and a placement that is not known is Replicate.
struct StandIn {
  Layout layout;
  std::vector<bool> has_edges;
  bool has_unknown_holder;
  bool has_unknown_segments;
};

StandIn stand_in_for(const SymbolicSpec& spec) {
  std::vector<bool> has_edges;
  for (const Length& length : spec.shape) has_edges.push_back(length.number().has_value());
  Placements placements;
  Shape parts(spec.ndim(), 1);
  bool has_unknown_holder = false;
  bool has_unknown_segments = false;
  for (const SymbolicPlacement& given : spec.placements) {
    Placement& placement = placements.emplace_back();
    if (const auto* known = std::get_if<Placement>(&given)) {
      placement = *known;
    } else if (const auto* some = std::get_if<SomeShard>(&given)) {
      placement = Shard(some->axis, {}, some->direction);
      has_unknown_segments = has_unknown_segments || some->segmented;
    } else {
      has_unknown_holder = true;
    }
    if (auto* shard = std::get_if<Shard>(&placement)) {
      if (shard->axis < 0) shard->axis += spec.ndim();
      if (std::holds_alternative<SomeShard>(given)) has_edges[shard->axis] = false;
      if (!has_edges[shard->axis]) shard->sizes.clear();
      if (shard->direction == Direction::zigzag) parts[shard->axis] *= 2;
      parts[shard->axis] *= spec.mesh->dims()[placements.size() - 1].size;
    }
  }
  for (int axis = 0; axis < spec.ndim(); ++axis) {
    if (has_edges[axis]) parts[axis] = *spec.shape[axis].number();
  }
  return {Layout(*spec.mesh, parts, placements), has_edges, has_unknown_holder,
          has_unknown_segments};
}

// The bands along some axes, and what each adds to the mesh position of its holders.
struct Bands {
  std::vector<Grid::Band> shown;
  std::vector<int> offsets;
  std::int64_t count = 1;
  std::int64_t pieces = 1;  // Fewer, where a piece has several.
};

// Where stretch `number` starts, and what it is.
std::pair<std::int64_t, Stripe> stretch_at(const Stripes& stripes, std::int64_t number) {
  std::int64_t start = 0;
  for (const Stripe& stripe : stripes) {
    const std::int64_t each = stripe.repeats() ? count_stretches(stripe.pattern) : 1;
    if (number < each * stripe.count) {
      if (!stripe.repeats()) return {start, stripe};
      const auto [within, found] = stretch_at(stripe.pattern, number % each);
      return {start + number / each * stripe.length + within, found};
    }
    number -= each * stripe.count;
    start += stripe.total();
  }
  return {};
}

Bands bands_along(const StandIn& tensor, const std::vector<int>& axes) {
  Bands bands;
  std::vector<Stripes> owners;
  for (const int axis : axes) {
    const Split& split = splits_of(tensor.layout)[axis];
    bands.count *= count_stretches(owners.emplace_back(split.owners()));
    bands.pieces *= split.intervals() - std::ranges::count(split.sizes(), 0);
  }
  double longest = 0;
  for (std::int64_t number = 0; number < bands.count; ++number) {
    Grid::Band& band = bands.shown.emplace_back();
    int& offset = bands.offsets.emplace_back();
    if (bands.count > most_bands && number == most_bands - 2) {
      band.share = 0;
      number = bands.count - 2;
      continue;
    }
    std::int64_t rest = number;
    for (std::size_t at = axes.size(); at-- > 0; rest /= count_stretches(owners[at])) {
      const Split& split = splits_of(tensor.layout)[axes[at]];
      const std::int64_t place = rest % count_stretches(owners[at]);
      const auto [start, stretch] = stretch_at(owners[at], place);
      offset += offset_of(tensor.layout.mesh(), split.dims, static_cast<int>(stretch.owner));
      band.share *= static_cast<double>(stretch.length);
      const std::string label = tensor.has_edges[axes[at]]
                                    ? fmt::format("{}:{}", start, start + stretch.length)
                                    : fmt::format("part {}", place);
      band.label = band.label.empty() ? label : fmt::format("{}, {}", label, band.label);
    }
    if (axes.empty()) band.label = "all";
    longest = std::max(longest, band.share);
  }
  for (Grid::Band& band : bands.shown) band.share /= longest;
  return bands;
}

// The mesh positions of the holders of the first cell.
std::vector<int> first_holders(const Layout& layout) {
  const Mesh& mesh = layout.mesh();
  int base = 0;
  std::vector<int> free_dims;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    const Placement& placement = kinds_of(layout)[dim];
    if (const auto* only = std::get_if<Only>(&placement)) {
      base += offset_of(mesh, {dim}, only->coordinate);
    } else if (!std::holds_alternative<Shard>(placement)) {
      free_dims.push_back(dim);
    }
  }
  std::vector<int> positions(span_of(mesh, free_dims));
  for (int at = 0; at < positions.size(); ++at) {
    positions[at] = base + offset_of(mesh, free_dims, at);
  }
  return positions;
}

std::string axes_text(const std::vector<int>& axes) {
  return axes.empty() ? "" : (axes.size() > 1 ? "axes " : "axis ") + join(axes, ", ");
}

}  // namespace

Grid::Grid(const SymbolicSpec& spec) {
  if (std::count(spec.shape.begin(), spec.shape.end(), Length(0)) > 0) {
    notes.emplace_back("it has no elements");
    return;
  }
  if (!spec.mesh) {
    notes.emplace_back("a local array: every rank holds all of it");
    return;
  }
  const StandIn tensor = stand_in_for(spec);
  const Layout& layout = tensor.layout;
  std::vector<int> down;
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    if (splits_of(layout)[axis].sharded()) down.push_back(axis);
  }
  std::vector<int> across;
  if (!down.empty() && (down.back() > 0 || layout.ndim() == 1)) {
    across.push_back(down.back());
    down.pop_back();
  }
  const Bands row_bands = bands_along(tensor, down);
  const Bands column_bands = bands_along(tensor, across);
  row_axes = axes_text(down);
  column_axis = axes_text(across);
  rows = row_bands.shown;
  columns = column_bands.shown;

  const std::vector<int> positions = first_holders(layout);
  for (std::size_t row = 0; row < rows.size(); ++row) {
    for (std::size_t column = 0; column < columns.size(); ++column) {
      std::vector<int>& ranks = holders.emplace_back();
      if (rows[row].label.empty() || columns[column].label.empty()) continue;
      const int offset = row_bands.offsets[row] + column_bands.offsets[column];
      for (const int position : positions) ranks.push_back(spec.mesh->ranks()[position + offset]);
      std::sort(ranks.begin(), ranks.end());
    }
  }

  const std::int64_t pieces = row_bands.pieces * column_bands.pieces;
  if (pieces > std::ssize(holders)) notes.push_back(fmt::format("{} pieces in all", pieces));
  if (const std::int64_t idle = spec.mesh->size() - pieces * std::ssize(positions); idle > 0) {
    notes.push_back(fmt::format("no element on {} of {} ranks", idle, spec.mesh->size()));
  }
  if (layout.pending()) {
    notes.push_back(fmt::format("ranks hold terms of a pending {}", to_string(*layout.pending())));
  }
  if (tensor.has_unknown_holder) notes.emplace_back("which of these ranks, only the data can tell");
  if (tensor.has_unknown_segments)
    notes.emplace_back("a rank may hold several stretches of an axis");
}

std::string ranks_text(const std::vector<int>& ranks) {
  const bool in_a_row = ranks.size() > 2 && ranks.back() - ranks.front() + 1 == ranks.size();
  if (in_a_row) return fmt::format("{}-{}", ranks.front(), ranks.back());
  if (ranks.size() <= 4) return join(ranks, ",");
  return fmt::format("{},{},..,{}", ranks[0], ranks[1], ranks.back());
}

}  // namespace shardex::detail
