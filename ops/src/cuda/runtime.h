#pragma once

#include <cuda_runtime.h>

#include <chrono>
#include <memory>
#include <optional>
#include <string_view>
#include <thread>
#include <type_traits>

/// The rules for calling the CUDA runtime, which the NCCL transport follows too.
namespace shardex::detail::cuda {

/// Throws for an error, which it also takes off the runtime's record.
void check(cudaError_t error, std::string_view call);
/// What a query of a stream or an event says. Throws if the work has failed.
[[nodiscard]] bool is_done(cudaError_t query);

/// Whether the work on a stream of the current GPU is being recorded into a graph.
[[nodiscard]] bool is_captured(cudaStream_t stream);

struct DestroyEvent {
  void operator()(cudaEvent_t event) const { cudaEventDestroy(event); }
};
using Event = std::unique_ptr<std::remove_pointer_t<cudaEvent_t>, DestroyEvent>;
/// On the current GPU.
[[nodiscard]] Event make_event();
/// Later work on `second` follows what is on `first` now. The event is free again on return.
[[nodiscard]] cudaError_t link(cudaStream_t first, cudaStream_t second, const Event& event);
/// Makes the event follow the work on every stream of the current GPU. False if that takes a newer
/// CUDA, 12.5.
[[nodiscard]] bool record_all_streams(cudaEvent_t event);

/// Makes a GPU current for a scope, and then puts back what the thread had, which may be nothing.
class CurrentDevice {
 public:
  explicit CurrentDevice(int ordinal);
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;
  ~CurrentDevice();

 private:
  std::optional<void*> previous_;  ///< The context to put back.
};

/// Lets this thread free memory and ask about streams although someone else is capturing a graph,
/// which that would otherwise spoil. It is for work whose moment the caller does not choose.
class BesideCaptures {
 public:
  BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;
  ~BesideCaptures() { cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// For clean-up, which has nobody to report to, and may run on any thread, during a capture, or
/// after the runtime has shut down.
template <class Work>
void quietly(int ordinal, Work work) noexcept {
  try {
    const CurrentDevice current(ordinal);
    const BesideCaptures beside;
    work();
  } catch (...) {
    cudaGetLastError();
  }
}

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
