#pragma once

#include <vector>

#include "dist/src/index/routes.h"

namespace shardex::detail {

/// The routes of a plan with a capacity. Each run reads the positions again, and routes them on the
/// device. With the capacity 300, each rank sends each peer 300 *slots*, used or not, so the host
/// need not know any count.
///
/// If the positions of any rank are out of range or too many, no rank writes. The run throws that
/// if the host waits in any case, and otherwise the next wait for the GPU does.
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

  /// Adds the steps that fill the slots and send their positions. An unused slot names row 0, or
  /// with `pads_past_the_end` the row after the last, which a write skips.
  [[nodiscard]] SlotLists add_routing(CollectiveSchedule& schedule, bool pads_past_the_end);
  [[nodiscard]] Array slots_of(const Array& list, std::int64_t number) const;
  [[nodiscard]] Rows rows_or_blank(const Array& array, int axes, const Array& positions) const;

  std::vector<Selector> selectors_;
  std::int64_t capacity_;
};

}  // namespace shardex::detail
