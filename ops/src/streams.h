#pragma once

#include <memory>

#include "shardex/device.h"

/// Ordering between a GPU device and streams that are not its own. The build links the CUDA
/// backend or its stub.
namespace shardex::detail {

/// Work queued on `stream` from now on waits for what is queued on `device` so far.
void cuda_order_before(const Device& device, void* stream);

enum class Users { own_stream, all_streams };
/// Drops `memory` once the work that its users have queued so far has ended. It waits for that, but
/// during a capture of the device's stream leaves it to a later call. For deleters, on any thread.
void cuda_let_go(const Device& device, std::shared_ptr<void> memory, Users users) noexcept;

}  // namespace shardex::detail
