#pragma once

#include <functional>
#include <vector>

#include "mesh/src/split.h"
#include "ops/src/operations/engine.h"

/// Remaps, in which an entry of the source may stand many times in the result. A rank first gets
/// each entry that it needs once, and then spreads them out by itself. All lengths but those of
/// `mapped_shape` are numbers.
namespace shardex::detail {

[[nodiscard]] SymbolicShape mapped_shape(SymbolicShape shape, const std::vector<AxisMap>& maps);
/// For each entry of the result, that of the source, on the host.
[[nodiscard]] Array sources_of(const AxisMap& map);

/// The entries of the source that one group of ranks needs: those ranks which hold the same entries
/// of the result's mapped axes. In `tile(x, 100)` of 4 elements, a rank that holds 200 entries of
/// the result needs just the 4.
struct Supply {
  /// On those ranks alone. Each mapped axis has the needed entries, in order.
  Layout layout;
  /// For each map: the entries of the result that those ranks have, and those that they need.
  std::vector<std::vector<Split::Held>> held;
  std::vector<std::vector<Split::Held>> needed;
  /// Views of the source, each with the view of the supply that it fills.
  std::vector<std::pair<BasicView, BasicView>> copies;
};

/// Visits the supplies of a `result` that is not empty, in the same order on every rank.
void for_each_supply(const Layout& result, const std::vector<AxisMap>& maps,
                     const std::function<void(const Supply&)>& visit);

/// A rank's piece of the result, from that of its supply. It may be that itself.
[[nodiscard]] Array spread(const Array& piece, const Supply& supply,
                           const std::vector<AxisMap>& maps);
/// A whole remap on one rank, into new memory.
[[nodiscard]] Array remapped(const Array& source, const std::vector<AxisMap>& maps);

}  // namespace shardex::detail
