// Sharing a GPU, and memory on it, with streams that are not ours.

#include "ops/src/cuda/cuda_backend.h"

namespace shardex::detail {
namespace cuda {
namespace {

CudaBackend& backend_of(const Device& device) {
  return static_cast<CudaBackend&>(Backend::of(device));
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
      for (cudaStream_t stream : theirs) self->order(self->stream_, stream);
    });
  });
  for (cudaStream_t stream : theirs) order(stream, stream_);
  return stream_;
}

void CudaBackend::order(cudaStream_t first, cudaStream_t second) const {
  const std::lock_guard lock(mutex_);
  check(link(first, second, link_), "making one stream wait for another");
}

void CudaBackend::share(const void* data, cudaStream_t stream) {
  const CurrentDevice current(ordinal_);
  if (stream == queue()) return;
  order(stream_, stream);
  const std::lock_guard lock(mutex_);
  // There is none if the memory is another library's.
  const auto* address = static_cast<const char*>(data);
  const auto block = blocks_.lower_bound(address);
  if (block != blocks_.end() && address < block->first + block->second.bytes) {
    block->second.shared = true;
  }
}

void CudaBackend::give_back(std::shared_ptr<void> memory, std::int64_t bytes) noexcept {
  quietly(ordinal_, [&] {
    const bool captured = is_captured(stream_);
    if (!captured && is_done(cudaStreamQuery(stream_))) return;
    releases_->hold(std::move(memory), bytes, Releases::Users::own_stream);
    if (!captured) releases_->advance(Releases::Users::own_stream);
  });
}

}  // namespace cuda

void cuda_share(const Array& array, void* stream) {
  cuda::backend_of(array.device()).share(array.data(), static_cast<cudaStream_t>(stream));
}

void cuda_give_back(const Device& device, std::shared_ptr<void> memory,
                    std::int64_t bytes) noexcept {
  cuda::backend_of(device).give_back(std::move(memory), bytes);
}

}  // namespace shardex::detail
