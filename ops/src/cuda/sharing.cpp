// Sharing a GPU, and memory on it, with streams that are not ours.

#include "ops/src/cuda/cuda_backend.h"

namespace shardex::detail {
namespace cuda {
namespace {

CudaBackend& backend_of(const Device& device) {
  return static_cast<CudaBackend&>(Backend::of(device));
}

/// Later work on `second` follows what is on `first` now.
void order(cudaStream_t first, cudaStream_t second) {
  const Event event = make_event();
  check(cudaEventRecord(event.get(), first), "cudaEventRecord");
  check(cudaStreamWaitEvent(second, event.get(), 0), "making one stream wait for another");
}

}  // namespace

// A graph takes in a stream that waits for a captured one, and cannot wait for any other. So while
// one of these streams is captured, those that are not stay out of it.
cudaStream_t CudaBackend::queue() const {
  InCallersOrder* scope = InCallersOrder::meet(*this);
  if (scope == nullptr) return stream_;
  std::vector<cudaStream_t> theirs;
  for (void* stream : scope->streams(ordinal_)) theirs.push_back(static_cast<cudaStream_t>(stream));
  std::erase(theirs, stream_);

  const CurrentDevice current(ordinal_);
  if (is_captured(stream_) || std::ranges::any_of(theirs, is_captured)) {
    std::erase_if(theirs, std::not_fn(is_captured));
  }
  scope->at_end([self = shared_from_this(), theirs] {
    quietly(self->ordinal_, [&] {
      for (cudaStream_t stream : theirs) order(self->stream_, stream);
    });
  });
  for (cudaStream_t stream : theirs) order(stream, stream_);
  return stream_;
}

bool CudaBackend::keep_during_capture(std::shared_ptr<void>& memory) {
  if (!is_captured(stream_)) return false;
  const std::lock_guard lock(dropped_mutex_);
  kept_.push_back(std::move(memory));
  return true;
}

// The other streams may be gone by now, so they cannot be named.
void CudaBackend::take_back(std::shared_ptr<void> memory) noexcept {
  quietly(ordinal_, [&] {
    if (keep_during_capture(memory)) return;
    const Event event = make_event();
    if (!record_all_streams(event.get())) {
      return check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
    }
    check(cudaStreamWaitEvent(stream_, event.get(), 0), "cudaStreamWaitEvent");
  });
}

void CudaBackend::give_back(std::shared_ptr<void> memory) noexcept {
  quietly(ordinal_, [&] {
    if (keep_during_capture(memory) || is_done(cudaStreamQuery(stream_))) return;
    Event unused = make_event();
    const std::lock_guard lock(dropped_mutex_);
    check(cudaEventRecord(unused.get(), stream_), "cudaEventRecord");
    borrowed_.push_back({std::move(unused), std::move(memory)});
  });
  return_unused();
}

void CudaBackend::return_unused() noexcept {
  for (;;) {
    Borrowed first;  // Its owner's deleter may call us, so it runs without the lock.
    const std::lock_guard lock(dropped_mutex_);
    if (borrowed_.empty()) return;
    bool done = false;
    quietly(ordinal_, [&] { done = is_done(cudaEventQuery(borrowed_.front().unused.get())); });
    if (!done) return;
    first = std::move(borrowed_.front());
    borrowed_.pop_front();
  }
}

}  // namespace cuda

void cuda_order_before(const Device& device, void* stream) {
  const cuda::CurrentDevice current(device.ordinal());
  cuda::order(static_cast<cudaStream_t>(device.stream()), static_cast<cudaStream_t>(stream));
}

void cuda_take_back(const Device& device, std::shared_ptr<void> memory) noexcept {
  cuda::backend_of(device).take_back(std::move(memory));
}

void cuda_give_back(const Device& device, std::shared_ptr<void> memory) noexcept {
  cuda::backend_of(device).give_back(std::move(memory));
}

}  // namespace shardex::detail
