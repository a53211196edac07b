#pragma once

#include <vector>

#include "dist/src/tensor/redistribute.h"
#include "ops/src/array/footprint.h"

namespace shardex::detail {

/// The copies of a Transfer, gathered into as few exchanges as they allow.
class PreparedCopies {
 public:
  /// `operands` are this rank's arrays of each source and its target, in turn.
  PreparedCopies(const World& world, std::vector<Array> operands);

  /// What stands for an operand in the copies that are added.
  [[nodiscard]] const Array& operand(std::size_t number) const { return schedule_.operand(number); }
  /// Ranks add the copies that they share in the same order, and may skip the others. Local.
  void add(const Tensor& from, const Tensor& to);
  /// `element` is a 0-D array. Local.
  void add_fill(const Array& element, const Array& to);
  /// After the last addition, as a part of a collective call that `description` describes.
  void finish(Description::Kept description);

  /// Switches to other operands, as a part of such a call. False if on some rank their strides or
  /// overlaps differ from the old ones.
  [[nodiscard]] bool bind(std::vector<Array> operands, Description::Kept& description);
  /// Collective.
  void run();

 private:
  [[nodiscard]] Array unaffected(Array source);

  World world_;
  Runtime& runtime_;
  std::vector<Array> operands_;
  Footprint written_;
  CollectiveSchedule schedule_;
  /// Copies the sources that a run may overwrite.
  Exchange& snapshots_;
  /// Takes every plan that folds nothing.
  Exchange& moves_;
  std::vector<RowCopy> scatters_;  // Into the targets that are scattered views, at the end.
  Description::Kept description_;
};

}  // namespace shardex::detail
