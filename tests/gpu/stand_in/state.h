#pragma once

#include <cuda_runtime.h>

#include <mutex>

/// What the files of the stand-in runtime share.
namespace fake {

/// Held by every call.
[[nodiscard]] std::unique_lock<std::recursive_mutex> lock();
/// Notes an error for `cudaGetLastError`, and returns it.
cudaError_t refuse(cudaError_t error);
/// A number from the environment.
[[nodiscard]] long setting(const char* name, long otherwise);

[[nodiscard]] int current_device();
/// Waits as a blocking call does, which is a violation if that could be for ever.
void block_on(cudaStream_t stream);
/// Lets the calling code read and write device memory, or stops it.
void expose_device_memory(bool exposed);

}  // namespace fake
