#include "ops/src/cpu/loops/lookahead.h"
#include "ops/src/cpu/loops/loops.h"

namespace shardex::detail::cpu {
namespace {

// A unit of `size` bytes is one move, and one of up to twice that is two moves that overlap.
template <int size, bool exact>
void copy_unit(const std::byte* from, std::byte* to, std::int64_t unit) {
  std::memcpy(to, from, size);
  if (!exact) std::memcpy(to + unit - size, from + unit - size, size);
}

template <int size, bool exact>
void copy_narrow(const Side& from_side, const Side& to_side, std::int64_t count,
                 std::int64_t unit) {
  // Copies that the stores cannot alias, so that the compiler makes a loop for each kind of side.
  const Side from = from_side;
  const Side to = to_side;
  for_each_store(to, count, [&](std::int64_t j) { copy_unit<size, exact>(from[j], to[j], unit); });
}

void copy_wide(const Side& from, const Side& to, std::int64_t count, std::int64_t unit) {
  const Lookahead lookahead(from, count, unit);
  for (std::int64_t j = 0; j < count; ++j) {
    lookahead.reach(j);
    std::memcpy(to[j], from[j], unit);
  }
}

}  // namespace

MoveLoop copy_loop(std::int64_t unit, Stores stores) {
  if (unit == 1) return copy_narrow<1, true>;
  if (unit == 2) return copy_narrow<2, true>;
  if (unit == 4) return copy_narrow<4, true>;
  if (unit == 8) return copy_narrow<8, true>;
  if (unit == 16) return copy_narrow<16, true>;
  if (unit < 4) return copy_narrow<2, false>;
  if (unit < 8) return copy_narrow<4, false>;
  if (unit < 16) return copy_narrow<8, false>;
  if (unit <= 32) return copy_narrow<16, false>;
  if (unit <= 64) return copy_narrow<32, false>;
  return stores == Stores::streaming && unit >= 256 ? stream_loop() : copy_wide;
}

}  // namespace shardex::detail::cpu
