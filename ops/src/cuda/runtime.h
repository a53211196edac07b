#pragma once

#include <cuda_runtime.h>

#include <chrono>
#include <string_view>
#include <thread>

/// The rules for calling the CUDA runtime, which the NCCL transport follows too.
namespace shardex::detail::cuda {

/// Throws for an error, which it also takes off the runtime's record.
void check(cudaError_t error, std::string_view call);
/// What a query of a stream or an event says. Throws if the work has failed.
[[nodiscard]] bool is_done(cudaError_t query);

/// Makes a GPU current for a scope, and then the caller's again.
class CurrentDevice {
 public:
  explicit CurrentDevice(int ordinal);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  int ordinal_;
  int previous_ = 0;
};

/// Calls `done` with the seconds waited until it returns true. Waits poll, because a call that
/// blocks would never return from behind an NCCL operation whose peer has failed.
template <class Done>
void poll_until(Done done) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  while (!done(std::chrono::duration<double>(Clock::now() - start).count())) {
    std::this_thread::yield();
  }
}

}  // namespace shardex::detail::cuda
