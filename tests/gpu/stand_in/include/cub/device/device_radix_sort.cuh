// A stand-in for CUB's stable sort.
#pragma once

#include <cub/temporary.h>

#include <algorithm>
#include <numeric>
#include <vector>

// NOLINTBEGIN: the names are CUB's.
namespace cub {

struct DeviceRadixSort {
  /// Looks only at the bits of the keys from `begin_bit` to before `end_bit`.
  template <class Key, class Value>
  static cudaError_t SortPairs(void* temporary, std::size_t& bytes, const Key* keys_in,
                               Key* keys_out, const Value* values_in, Value* values_out,
                               std::int64_t count, int begin_bit, int end_bit,
                               cudaStream_t stream) {
    static_assert(std::is_unsigned_v<Key>);
    constexpr int bits = sizeof(Key) * 8;
    if (begin_bit < 0 || end_bit <= begin_bit || end_bit > bits) return cudaErrorInvalidValue;
    if (temporary != nullptr) {
      ++fake::sorts;
      if (keys_in == keys_out || values_in == values_out) fake::violation("a sort in place");
      fake::require_device_memory(keys_in, count * sizeof(Key));
      fake::require_device_memory(keys_out, count * sizeof(Key));
      fake::require_device_memory(values_in, count * sizeof(Value));
      fake::require_device_memory(values_out, count * sizeof(Value));
    }
    const std::size_t needed = 255 + 64 * end_bit + count * (sizeof(Key) + sizeof(Value));
    return fake::with_temporary(temporary, bytes, needed, stream, [=] {
      const auto digits = [&](std::int64_t i) {
        return keys_in[i] >> begin_bit << (bits - end_bit + begin_bit);
      };
      std::vector<std::int64_t> order(count);
      std::iota(order.begin(), order.end(), 0);
      std::stable_sort(order.begin(), order.end(),
                       [&](std::int64_t a, std::int64_t b) { return digits(a) < digits(b); });
      for (std::int64_t i = 0; i < count; ++i) {
        keys_out[i] = keys_in[order[i]];
        values_out[i] = values_in[order[i]];
      }
    });
  }
};

}  // namespace cub
// NOLINTEND
