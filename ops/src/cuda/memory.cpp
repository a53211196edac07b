// The stream, its memory, and copies between the host and the GPU.

#include <limits>

#include "mesh/src/fail.h"
#include "ops/src/cuda/cuda_backend.h"

namespace shardex::detail::cuda {
namespace {

void check_allocation(cudaError_t error, std::size_t bytes, const char* where, int ordinal) {
  if (error == cudaErrorMemoryAllocation) {
    cudaGetLastError();
    fail(ErrorKind::memory, "allocate", "out of memory: cannot allocate {} bytes {} cuda:{}", bytes,
         where, ordinal);
  }
  check(error, "an allocation");
}

}  // namespace

CudaBackend::CudaBackend(int ordinal, std::optional<void*> stream)
    : ordinal_(ordinal), stream_(static_cast<cudaStream_t>(stream.value_or(nullptr))) {
  const CurrentDevice current(ordinal_);
  try {
    int processors = 0;
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, ordinal_),
          "cudaDeviceGetAttribute");
    max_blocks_ = std::int64_t{32} * processors;  // Several waves, so that the last one is short.

    if (!stream) {
      check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking), "cudaStreamCreate");
      owns_stream_ = true;
    }

    // A pool of our own can keep freed memory without changing the caller's default pool.
    cudaMemPoolProps properties{};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = ordinal_;
    check(cudaMemPoolCreate(&pool_, &properties), "cudaMemPoolCreate");
    std::uint64_t keep = std::numeric_limits<std::uint64_t>::max();
    check(cudaMemPoolSetAttribute(pool_, cudaMemPoolAttrReleaseThreshold, &keep),
          "cudaMemPoolSetAttribute");

    link_ = make_event();
    releases_.emplace(stream_);
    relay_.emplace(ordinal_, stream_, [this](cudaEvent_t event) { wait(event); });
  } catch (...) {
    destroy();
    throw;
  }
}

CudaBackend::~CudaBackend() { destroy(); }

void CudaBackend::destroy() noexcept {
  relay_.reset();
  quietly(ordinal_, [&] {
    cudaStream_t stream = std::exchange(stream_, nullptr);  // The caller's may be gone by now.
    releases_.reset();
    if (pool_ != nullptr) cudaMemPoolDestroy(pool_);
    if (owns_stream_) cudaStreamDestroy(stream);
  });
}

bool CudaBackend::capturing() const {
  const CurrentDevice current(ordinal_);
  return is_captured(queue());
}

void CudaBackend::require_no_capture(const char* action) {
  if (capturing()) {
    fail(ErrorKind::device, "cuda",
         "cannot {} while the stream is being captured; expected only runs of a Transfer, or of "
         "an IndexPlan with out= that has made the same run before",
         action);
  }
  const CurrentDevice current(ordinal_);
  releases_->advance(Releases::Users::all_streams);
}

// A free cannot be part of a graph, and knows nothing of other streams.
void CudaBackend::drop(void* memory) {
  std::unique_lock lock(mutex_);
  const auto entry = blocks_.extract(static_cast<const char*>(memory));
  lock.unlock();
  const Block block = entry ? entry.mapped() : Block{};
  const auto free = [this](void* unused) {
    quietly(ordinal_, [&] { check(cudaFreeAsync(unused, stream_), "cudaFreeAsync"); });
  };
  if (!block.shared && !is_captured(stream_)) return free(memory);
  releases_->hold({memory, free}, static_cast<std::int64_t>(block.bytes),
                  block.shared ? Releases::Users::all_streams : Releases::Users::own_stream);
}

std::shared_ptr<void> CudaBackend::allocate(std::size_t bytes) {
  const CurrentDevice current(ordinal_);
  require_no_capture("allocate");
  void* data = nullptr;
  const std::size_t whole_vectors =
      std::max<std::size_t>((bytes + 15) / 16 * 16, 16);  // See `Window`.
  cudaError_t error = cudaMallocFromPoolAsync(&data, whole_vectors, pool_, stream_);
  if (error == cudaErrorMemoryAllocation && releases_->flush()) {
    cudaGetLastError();
    error = cudaMallocFromPoolAsync(&data, whole_vectors, pool_, stream_);
  }
  check_allocation(error, bytes, "on", ordinal_);
  std::shared_ptr<void> memory(data, [self = shared_from_this()](void* dropped) {
    quietly(self->ordinal_, [&] { self->drop(dropped); });
  });
  const std::lock_guard lock(mutex_);
  blocks_[static_cast<const char*>(data)] = {whole_vectors};
  return memory;
}

std::shared_ptr<void> CudaBackend::allocate_host(std::size_t bytes) {
  const CurrentDevice current(ordinal_);
  synchronize();  // Pinning and unpinning may block until the GPU is idle.
  void* data = nullptr;
  check_allocation(cudaMallocHost(&data, std::max<std::size_t>(bytes, 1)), bytes,
                   "of pinned host memory for", ordinal_);
  // No queued copy uses it: small ones go through the relay, and large ones wait.
  return {data,
          [ordinal = ordinal_](void* memory) { quietly(ordinal, [&] { cudaFreeHost(memory); }); }};
}

void CudaBackend::release_memory() {
  synchronize();
  const CurrentDevice current(ordinal_);
  releases_->flush();
  // The pool gives back only what it has seen the stream free.
  check(cudaStreamSynchronize(stream_), "cudaStreamSynchronize");
  check(cudaMemPoolTrimTo(pool_, 0), "cudaMemPoolTrimTo");
}

void CudaBackend::wait(cudaEvent_t event) {
  const CurrentDevice current(ordinal_);
  poll_until([&](double waited) {
    const bool done = is_done(event != nullptr ? cudaEventQuery(event) : cudaStreamQuery(stream_));
    // Last, and even on an idle stream: a transfer that failed may have ended all the same.
    if (watchdog) watchdog(waited);
    return done;
  });
}

void CudaBackend::synchronize() {
  require_no_capture("wait for the GPU");
  relay_->synchronize();
  const CurrentDevice current(ordinal_);
  releases_->advance(Releases::Users::own_stream);
}

void CudaBackend::upload(const void* host, void* device, std::size_t bytes) {
  if (bytes == 0) return;
  require_no_capture("upload");
  // So much would wait for the relay in any case.
  if (bytes > (Relay::parts - 1) * Relay::part_bytes) {
    return copy_and_wait(host, device, bytes, cudaMemcpyHostToDevice);
  }
  relay_->upload(host, device, bytes);
}

void CudaBackend::download(const void* device, void* host, std::size_t bytes) {
  require_no_capture("download");
  if (bytes == 0) return synchronize();
  if (bytes > Relay::part_bytes / 2)
    return copy_and_wait(device, host, bytes, cudaMemcpyDeviceToHost);
  relay_->download(device, host, bytes);
  const CurrentDevice current(ordinal_);
  releases_->advance(Releases::Users::own_stream);
}

void CudaBackend::download_later(const void* device,
                                 const std::function<void(std::int64_t)>& arrived) {
  require_no_capture("download");
  relay_->receive_later(
      1,
      [&](std::int64_t* host) { queue_copy(device, host, sizeof *host, cudaMemcpyDeviceToHost); },
      [arrived](std::span<const std::int64_t> numbers) { arrived(numbers[0]); });
}

Pending CudaBackend::least_of(std::size_t count, const std::function<void(std::int64_t*)>& send) {
  require_no_capture("download");
  return {*this, [&](const Pending::Arrived& arrived) {
            relay_->receive_later(count, send, [arrived](std::span<const std::int64_t> numbers) {
              arrived(std::ranges::min(numbers, {}, [](std::uint64_t bits) { return bits; }));
            });
          }};
}

void CudaBackend::queue_copy(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind) {
  const CurrentDevice current(ordinal_);
  check(cudaMemcpyAsync(to, from, bytes, kind, queue()), "cudaMemcpyAsync");
}

void CudaBackend::copy_and_wait(const void* from, void* to, std::size_t bytes,
                                cudaMemcpyKind kind) {
  // A copy with pageable memory blocks, which is safe once nothing is ahead of it.
  synchronize();
  const CurrentDevice current(ordinal_);
  queue_copy(from, to, bytes, kind);
  check(cudaStreamSynchronize(stream_), "a copy between the host and the GPU");
}

void CudaBackend::set_bytes(void* to, int value, std::size_t bytes) {
  const CurrentDevice current(ordinal_);
  check(cudaMemsetAsync(to, value, bytes, queue()), "cudaMemsetAsync");
}

}  // namespace shardex::detail::cuda
