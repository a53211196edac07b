#pragma once

#include <cstdint>
#include <functional>
#include <string_view>

#include "shardex/array.h"

namespace shardex::detail {

/// What kernels found wrong with an index that they routed without the host.
struct Fault {
  enum Kind : std::int64_t { none, outside, overflow };

  Kind kind = none;
  std::int64_t value = 0;  ///< The position, or how many positions there were.
  std::int64_t limit = 0;  ///< The length of the axis, or the capacity.
  std::int64_t axis = 0;
  std::int64_t rank = 0;    ///< The rank that has the positions.
  std::int64_t holder = 0;  ///< The rank whose rows too many of them ask for.
};

/// Memory for `count` of them, none of which has happened.
[[nodiscard]] Array no_faults(std::int64_t count, const Device& device);

/// Throws the one in `record`, if there is one, and clears it. Waits.
void throw_fault(const Array& record, std::string_view operation, std::string_view when = "");

/// A Fault in GPU memory, which every later wait for that GPU checks and throws. The first call
/// allocates it and stores it in `holder`, and the checks end when that is dropped.
[[nodiscard]] Array watched_record(const Device& device, Array& holder);

/// Runs `wait`, which also fetches that record, and then throws what the record holds.
void wait_and_report(Backend& backend, const std::function<void()>& wait);

}  // namespace shardex::detail
