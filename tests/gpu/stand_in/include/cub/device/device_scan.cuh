// A stand-in for CUB's scan of an array.
#pragma once

#include <cub/temporary.h>

// NOLINTBEGIN: the names are CUB's.
namespace cub {

struct DeviceScan {
  /// `in` may be `out`.
  template <class T>
  static cudaError_t ExclusiveSum(void* temporary, std::size_t& bytes, const T* in, T* out,
                                  std::int64_t count, cudaStream_t stream) {
    if (temporary != nullptr) {
      fake::require_device_memory(in, count * sizeof(T));
      fake::require_device_memory(out, count * sizeof(T));
    }
    return fake::with_temporary(temporary, bytes, 767 + count / 64, stream, [=] {
      T sum = 0;
      for (std::int64_t i = 0; i < count; ++i) out[i] = std::exchange(sum, sum + in[i]);
    });
  }
};

}  // namespace cub
// NOLINTEND
