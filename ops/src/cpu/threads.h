#pragma once

#include <algorithm>
#include <cstdint>

namespace shardex::detail::cpu {

/// The numbers from `begin` up to `end`.
struct Range {
  std::int64_t begin;
  std::int64_t end;

  [[nodiscard]] std::int64_t size() const { return end - begin; }
};

/// One of the parts that some work is cut into.
struct ThreadPart {
  int index;
  int count;

  /// This part's share of `total` items. It starts at a multiple of `grain`, unless it is empty.
  [[nodiscard]] Range of(std::int64_t total, std::int64_t grain = 1) const {
    if (count == 1) return {0, total};
    const std::int64_t share = (total + count * grain - 1) / (count * grain) * grain;
    return {std::min(total, index * share), std::min(total, (index + 1) * share)};
  }
};

/// How many threads are worth waking for work that touches this many bytes.
[[nodiscard]] int parts_for(std::int64_t bytes);

void run_on_threads(int parts, void (*call)(const void* body, ThreadPart), const void* body);

/// Calls `body(ThreadPart)` for each part, at the same time. It must not throw.
template <class Body>
void parallel(int parts, const Body& body) {
  void (*const call)(const void*, ThreadPart) = [](const void* erased, ThreadPart part) {
    (*static_cast<const Body*>(erased))(part);
  };
  run_on_threads(parts, call, &body);
}

/// Calls `body(first, count)` for consecutive blocks of at most `block` numbers.
template <class Body>
void for_each_block(Range range, std::int64_t block, const Body& body) {
  for (std::int64_t first = range.begin; first < range.end; first += block) {
    body(first, std::min(block, range.end - first));
  }
}

}  // namespace shardex::detail::cpu
