#pragma once

#include <vector>

#include "dist/src/index/routes.h"

namespace shardex::detail {

/// Positions that each run reads again and routes on the device. What goes between two ranks has a
/// fixed number of slots, so the host need know no count.
///
/// If the positions of any rank are out of range or too many, no rank writes. That is thrown in the
/// run where waiting costs nothing, and otherwise by the device's next wait.
class SlotRoutes final : public Routes {
 public:
  /// `selectors` are arrays of positions on the World's device.
  SlotRoutes(const World& world, const Strategy& strategy, std::vector<Selector> selectors,
             std::int64_t capacity);

  std::vector<Split> splits() override { return splits_of(*strategy().parts); }
  void add_read(CollectiveSchedule& schedule, const Array& piece, const Array& result) override;
  void add_write(CollectiveSchedule& schedule, const WriteMode& mode, const Tensor& target,
                 const Value& value) override;

 private:
  /// Lists that a run fills.
  struct SlotLists {
    std::vector<std::int64_t> cells;  ///< Of each peer.
    Array numbers;                    ///< The entry in each slot, by cell.
    Array slot_of;                    ///< The slot of each entry.
    Array served;                     ///< The positions in the slots of each peer.
  };

  /// Unused slots then serve row 0, or the one past the last.
  [[nodiscard]] SlotLists add_routing(CollectiveSchedule& schedule, bool pads_past_the_end);
  [[nodiscard]] Array slots_of(const Array& list, std::int64_t number) const;
  [[nodiscard]] Rows rows_or_blank(const Array& array, int axes, const Array& positions) const;

  std::vector<Selector> selectors_;
  std::int64_t capacity_;
};

}  // namespace shardex::detail
