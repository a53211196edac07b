#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/src/kernels/host_device.h"

namespace shardex::detail::cpu {

/// The unsigned integer of 1, 2, 4, 8 or 16 bytes.
template <int size>
using Word = std::conditional_t<
    size == 1, std::uint8_t,
    std::conditional_t<
        size == 2, std::uint16_t,
        std::conditional_t<size == 4, std::uint32_t,
                           std::conditional_t<size == 8, std::uint64_t, __uint128_t>>>>;

/// Word `at` of memory with any type and alignment.
template <class T>
SHARDEX_HOST_DEVICE T load(const std::byte* memory, std::int64_t at = 0) {
  T word;
  std::memcpy(&word, memory + at * std::int64_t{sizeof(T)}, sizeof(T));
  return word;
}

template <class T>
SHARDEX_HOST_DEVICE void store(T word, std::byte* memory, std::int64_t at = 0) {
  std::memcpy(memory + at * std::int64_t{sizeof(T)}, &word, sizeof(T));
}

}  // namespace shardex::detail::cpu
