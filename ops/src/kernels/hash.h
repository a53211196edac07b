#pragma once

#include <cstdint>

#include "ops/src/kernels/host_device.h"

/// The hash of an array is a sum with a term for the XXH3 of each block of its bytes, so that
/// threads can take the blocks in any order.
namespace shardex::detail {

/// The longest input for which XXH3 makes a single pass over its secret.
inline constexpr int hash_block_bytes = 1024;

/// The last block is padded with zeros to this length, since XXH3 has other ways for short inputs.
[[nodiscard]] SHARDEX_HOST_DEVICE constexpr int padded_for_hash(int bytes) {
  return (bytes + 255) / 256 * 256;
}

/// The term of block `number`. This is the step of SplitMix64.
[[nodiscard]] SHARDEX_HOST_DEVICE constexpr std::uint64_t hash_term(std::uint64_t block_hash,
                                                                    std::uint64_t number) {
  std::uint64_t bits = block_hash + (number + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
  return bits ^ bits >> 31;
}

/// XXH3's table of constants, which may be any that look random.
struct HashSecret {
  constexpr HashSecret() {
    for (int at = 0; at < 24; ++at) words[at] = hash_term(0, at);
  }

  std::uint64_t words[24] = {};
};
inline constexpr HashSecret hash_secret;

}  // namespace shardex::detail
