#pragma once

#include <algorithm>
#include <cstdlib>

#include "ops/src/cpu/loops/loops.h"
#include "ops/src/kernels/host_device.h"

namespace shardex::detail::cpu {

/// Prefetches the start of wide units that a loop will soon reach, where the processor cannot
/// guess their places.
class Lookahead {
 public:
  Lookahead(const Side& side, std::int64_t count, std::int64_t unit)
      : side_(side),
        bytes_(unit < 1024 ? unit : 1024),
        ahead_(unit < 128 ? 32 : 4096 / bytes_),
        end_(side.at != nullptr || (unit < 1024 && side.step != unit) ? count - ahead_ : 0) {}

  /// For a loop that is at unit `j`.
  SHARDEX_HOST_DEVICE void reach(std::int64_t j) const {
    if (j >= end_) return;
    for (std::int64_t at = 0; at < bytes_; at += cache_line)
      __builtin_prefetch(side_[j + ahead_] + at);
  }

 private:
  Side side_;
  std::int64_t bytes_;
  std::int64_t ahead_;
  std::int64_t end_;
};

/// Calls `body(j)` for each of `count` narrow units that are written. A store that misses the cache
/// holds up the later ones, so where the units are far apart, their places are fetched ahead.
template <class Body>
SHARDEX_HOST_DEVICE void for_each_store(const Side& to, std::int64_t count, const Body& body) {
  constexpr std::int64_t ahead = 32;
  std::int64_t j = 0;
  if (to.at != nullptr && count > 8 * ahead) {
    const auto [low, high] = std::minmax_element(to.at, to.at + ahead);
    const bool far = (*high - *low) * std::abs(to.step) > 1 << 20;
    for (; far && j < count - ahead; ++j) {
      __builtin_prefetch(to[j + ahead], 1);
      body(j);
    }
  }
#pragma GCC unroll 4
  for (; j < count; ++j) body(j);
}

}  // namespace shardex::detail::cpu
