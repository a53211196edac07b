#include "ops/src/cuda/releases.h"

#include <utility>

namespace shardex::detail::cuda {

Releases::~Releases() {
  if (!unwatched_[0].memory.empty() || !unwatched_[1].memory.empty()) cudaDeviceSynchronize();
  for (const Batch& batch : watched_) cudaEventSynchronize(batch.unused.get());
}

void Releases::hold(std::shared_ptr<void> memory, std::int64_t bytes, Users users) {
  const std::lock_guard lock(mutex_);
  Batch& batch = unwatched_[static_cast<int>(users)];
  batch.memory.push_back(std::move(memory));
  batch.bytes += bytes;
}

void Releases::advance(Users users) {
  watch(Users::own_stream);
  if (users == Users::all_streams) watch(users);
  while (release_oldest(false)) {
  }
}

bool Releases::flush() {
  watch(Users::own_stream);
  watch(Users::all_streams);
  bool any = false;
  while (release_oldest(true)) any = true;
  return any;
}

// Other streams may be gone by now, so they cannot be named.
void Releases::watch(Users users) {
  const std::lock_guard lock(mutex_);
  Batch& batch = unwatched_[static_cast<int>(users)];
  if (batch.memory.empty()) return;
  batch.unused = make_event();
  if (users == Users::own_stream) {
    check(cudaEventRecord(batch.unused.get(), stream_), "cudaEventRecord");
  } else if (!record_all_streams(batch.unused.get())) {
    check(cudaDeviceSynchronize(), "cudaDeviceSynchronize");
  }
  watched_.emplace_back();
  watched_bytes_ += batch.bytes;
  std::swap(watched_.back(), batch);
}

// Without the watchdog, which belongs to the thread that is using the World.
bool Releases::release_oldest(bool waiting) {
  Batch oldest;  // A deleter may call us, so it runs without the lock.
  const std::lock_guard lock(mutex_);
  if (watched_.empty()) return false;
  cudaEvent_t unused = watched_.front().unused.get();
  if (waiting || watched_bytes_ - watched_.back().bytes > most_bytes) {
    check(cudaEventSynchronize(unused), "cudaEventSynchronize");
  } else if (const BesideCaptures beside; !is_done(cudaEventQuery(unused))) {
    return false;
  }
  oldest = std::move(watched_.front());
  watched_.pop_front();
  watched_bytes_ -= oldest.bytes;
  return true;
}

}  // namespace shardex::detail::cuda
