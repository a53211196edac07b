#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <span>

#include "ops/src/cuda/runtime.h"

namespace shardex::detail::cuda {

/// A ring of pinned memory through which copies between the host and one stream go. The host waits
/// only to reuse a part of the ring that the stream has not passed yet. Any thread may use it.
class Relay {
 public:
  static constexpr std::size_t parts = 4;
  static constexpr std::size_t part_bytes = std::size_t{2} << 20;

  /// `wait` returns once the stream has passed the event, or with none, all of its work.
  Relay(int ordinal, cudaStream_t stream, std::function<void(cudaEvent_t)> wait);
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay();

  void upload(const void* host, void* device, std::size_t bytes);
  /// At most `part_bytes`. Waits.
  void download(const void* device, void* host, std::size_t bytes);
  using Arrived = std::function<void(std::span<const std::int64_t>)>;
  /// `send` queues work that writes `count` numbers to the pinned memory that it is given, which a
  /// kernel does sooner than a copy would. They arrive as in `Backend::download_later`.
  void receive_later(std::size_t count, const std::function<void(std::int64_t*)>& send,
                     Arrived arrived);
  /// Waits for all work, and hands over the numbers that were on their way.
  void synchronize();

 private:
  struct Awaited {
    std::span<const std::int64_t> numbers;
    std::size_t part;
    Arrived arrived;
  };

  [[nodiscard]] char* take(std::size_t bytes);
  void queue(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind);
  void mark_use();
  void deliver_first();

  int ordinal_;
  cudaStream_t stream_;
  std::function<void(cudaEvent_t)> wait_;
  void* memory_ = nullptr;
  std::array<Event, parts> idle_;  ///< Each follows the latest use of its part.
  std::size_t part_ = 0;
  std::size_t used_ = 0;  ///< Of that part.
  std::deque<Awaited> awaited_;
  std::recursive_mutex mutex_;
};

}  // namespace shardex::detail::cuda
