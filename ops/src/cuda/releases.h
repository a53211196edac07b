#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "ops/src/cuda/runtime.h"

namespace shardex::detail::cuda {

/// Memory that has been dropped while work may still use it, and that cannot simply be freed in the
/// order of our stream. It is held until an event shows that work to have ended, so that nothing
/// waits for it. Any thread may use this, on the stream's GPU.
class Releases {
 public:
  enum class Users { own_stream, all_streams };
  /// Beside the latest memory, no more than this is held: the host waits instead.
  static constexpr std::int64_t most_bytes = std::int64_t{1} << 30;

  explicit Releases(cudaStream_t stream) : stream_(stream) {}
  Releases(const Releases&) = delete;
  Releases& operator=(const Releases&) = delete;
  /// Waits. The stream may be gone by then.
  ~Releases();

  /// It makes no call of CUDA, so it suits any moment, a capture too.
  void hold(std::shared_ptr<void> memory, std::int64_t bytes, Users users);
  /// Outside a capture: starts to watch the work of these users, and lets go of what is unused.
  /// Watching all streams would spoil a capture of any, so it is not for deleters.
  void advance(Users users);
  /// Outside a capture: waits, and lets go of everything. Returns whether there was anything.
  bool flush();

 private:
  struct Batch {
    std::vector<std::shared_ptr<void>> memory;
    std::int64_t bytes = 0;
    Event unused;
  };

  void watch(Users users);
  /// Returns false if the oldest batch is in use, and need not be waited for.
  bool release_oldest(bool waiting);

  cudaStream_t stream_;
  Batch unwatched_[2];  // For each kind of users.
  std::deque<Batch> watched_;
  std::int64_t watched_bytes_ = 0;
  std::mutex mutex_;
};

}  // namespace shardex::detail::cuda
