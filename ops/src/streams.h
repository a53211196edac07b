#pragma once

#include "shardex/device.h"

/// Ordering between a GPU device and streams that are not its own. The build links the CUDA
/// backend or its stub.
namespace shardex::detail {

/// Work queued on `stream` from now on waits for what is queued on `device` so far.
void cuda_order_before(const Device& device, void* stream);
/// Waits for every stream of the GPU.
void cuda_wait_for_all(const Device& device);

}  // namespace shardex::detail
