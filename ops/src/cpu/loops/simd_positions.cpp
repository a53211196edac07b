// Highway compiles this file once for each instruction set, and the compiler vectorises it.

#include "ops/src/cpu/loops/loops.h"
#include "ops/src/kernels/position.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/cpu/loops/simd_positions.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardex::detail::cpu::HWY_NAMESPACE {

bool surely_within(const std::int64_t* indices, std::int64_t count, std::int64_t low,
                   std::int64_t high) {
  std::uint64_t signs = 0;
  for (std::int64_t j = 0; j < count; ++j) {
    const auto index = static_cast<std::uint64_t>(indices[j]);
    signs |= (index - low) | (high - index);
  }
  return signs >> 63 == 0;
}

// Up to so many intervals, comparing with every edge in vectors beats a search.
constexpr std::int64_t few_intervals = 16;

void locate_leading(const std::int64_t* __restrict indices, std::int64_t count,
                    const std::int64_t* edges, std::int64_t intervals,
                    std::int64_t* __restrict positions, std::int64_t* __restrict cells) {
  const std::int64_t length = edges[intervals];
  for (std::int64_t j = 0; j < count; ++j) {
    positions[j] = indices[j] + (indices[j] < 0 ? length : 0);
  }
  if (cells == nullptr) return;
  for (std::int64_t j = 0; j < count; ++j) cells[j] = 0;
  for (std::int64_t q = 0; q + 1 < intervals; ++q) {
    const std::int64_t size = edges[q + 1] - edges[q];
    for (std::int64_t j = 0; j < count; ++j) {
      const bool beyond = (cells[j] == q) & (positions[j] >= size);
      positions[j] -= beyond ? size : 0;
      cells[j] += beyond ? 1 : 0;
    }
  }
}

void locate_block(const std::int64_t* indices, std::int64_t count, const std::int64_t* edges,
                  std::int64_t intervals, bool leading, std::int64_t* positions,
                  std::int64_t* cells) {
  if (leading && intervals <= (cells != nullptr ? few_intervals : 1)) {
    return locate_leading(indices, count, edges, intervals, positions, cells);
  }
  if (intervals == 1) {
    const std::int64_t whole[2] = {0, edges[1]};
    SHARDEX_INDEPENDENT
    for (std::int64_t j = 0; j < count; ++j) {
      positions[j] = locate_one({positions[j], 0}, indices[j], whole, 1).position;
    }
    return;
  }
  for (std::int64_t j = 0; j < count; ++j) {
    const Location old =
        leading ? Location{} : Location{positions[j], cells != nullptr ? cells[j] : 0};
    const Location now = locate_one(old, indices[j], edges, intervals);
    positions[j] = now.position;
    if (cells != nullptr) cells[j] = now.cell;
  }
}

}  // namespace shardex::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardex::detail::cpu {

HWY_EXPORT(surely_within);
HWY_EXPORT(locate_block);

bool all_within(const std::int64_t* indices, std::int64_t count, std::int64_t low,
                std::int64_t high) {
  return HWY_DYNAMIC_DISPATCH(surely_within)(indices, count, low, high);
}

void locate_all(const std::int64_t* indices, std::int64_t count, const std::int64_t* edges,
                std::int64_t intervals, bool leading, std::int64_t* positions,
                std::int64_t* cells) {
  HWY_DYNAMIC_DISPATCH(locate_block)(indices, count, edges, intervals, leading, positions, cells);
}

}  // namespace shardex::detail::cpu
#endif
