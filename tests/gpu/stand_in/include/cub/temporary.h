#pragma once

#include <cuda_runtime.h>

#include <cstring>

namespace fake {

/// CUB's protocol: without `temporary` a call only reports the bytes it needs, and with it, it
/// queues `work` and leaves rubbish there. An earlier error on the runtime's record fails it.
inline cudaError_t with_temporary(void* temporary, std::size_t& bytes, std::size_t needed,
                                  cudaStream_t stream, const std::function<void()>& work) {
  if (const cudaError_t earlier = cudaGetLastError()) return earlier;
  if (temporary == nullptr) {
    bytes = needed;
    return cudaSuccess;
  }
  if (bytes < needed) return cudaErrorInvalidValue;
  const cudaError_t error = cudaMemsetAsync(temporary, 0xcb, needed, stream);
  return error != cudaSuccess ? error : enqueue(stream, work);
}

}  // namespace fake
