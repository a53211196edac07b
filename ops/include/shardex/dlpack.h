#pragma once

#include <optional>

#include "shardex/array.h"

// The structs of <dlpack/dlpack.h>, which only a caller that looks inside them needs.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

/// Exchange with other array libraries through DLPack 1.x, without a copy.
namespace shardex {

/// A description of `array` that keeps its memory alive until the consumer calls its deleter.
///
/// On a GPU, the `cudaStream_t` `consumer` is made to wait for the work queued on the array's
/// device so far, and the memory is reused only after the consumer's work. Without a
/// `consumer`, ordering is the caller's job.
[[nodiscard]] DLManagedTensorVersioned* to_dlpack(const Array& array,
                                                  std::optional<void*> consumer = {});
/// The same in the form that DLPack had before 1.0.
[[nodiscard]] DLManagedTensor* to_legacy_dlpack(const Array& array,
                                                std::optional<void*> consumer = {});

/// An Array cannot refuse a write, so memory that is marked read-only is taken only for reading.
enum class Intent { read_write, read };

/// Takes over `tensor`, also if it throws, and calls its deleter once no view of it is left.
///
/// Host memory gives a host array, whatever `device` is. GPU memory must be on `device`, and ready
/// for `device.stream()`; if that stream is busy when the last view goes, a later call on the
/// device lets go of it.
[[nodiscard]] Array from_dlpack(DLManagedTensorVersioned* tensor, const Device& device = {},
                                Intent intent = Intent::read_write);
[[nodiscard]] Array from_dlpack(DLManagedTensor* tensor, const Device& device = {});

}  // namespace shardex
