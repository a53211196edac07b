#pragma once

#include <string_view>

#include "ops/src/array/backend.h"

namespace shardex::detail {

/// The check that positions are within an axis. On a GPU it is under way until it is finished, so
/// all checks and counts of a call that are started first share one wait.
class RangeCheck {
 public:
  /// Of positions that are known to be in range, and not negative.
  RangeCheck() = default;
  RangeCheck(const Array& positions, int source_axis, std::int64_t length);

  /// Whether `finish` would not wait.
  [[nodiscard]] bool ready() const { return found_.ready(); }
  /// Throws for the first position that is outside.
  void finish(std::string_view operation) const;
  /// After that: `part`, which holds some of the positions. If it is int64 and none is negative, it
  /// is a uint64 view, which tells a Locator that it needs no conversion.
  [[nodiscard]] Array as_checked(const Array& part) const;
  /// After that too: lets go of the memory that was checked.
  void forget_positions() { distinct_ = Array(); }

 private:
  Array distinct_;
  int source_axis_ = 0;
  std::int64_t length_ = 0;
  Pending found_ = Backend::none_negative;
};

}  // namespace shardex::detail
