#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "dist/src/communicator.h"
#include "shardex/device.h"

namespace shardex::detail {

/// Contiguous bytes, at least one and fewer than 2^31, to or from another rank.
struct Segment {
  int peer;
  void* data;
  std::size_t bytes;
};

/// Carries the memory of one device between ranks, a round at a time.
///
/// Between two ranks, sends and receives of a round match in order and in size. Up to `slots`
/// rounds are under way at once. A failure leaves the Communicator broken.
class Transport {
 public:
  static constexpr int slots = 2;

  Transport() = default;
  Transport(const Transport&) = delete;
  Transport& operator=(const Transport&) = delete;
  virtual ~Transport() = default;

  /// Allocates for rounds of up to `bytes`, sends and receives together. Local.
  virtual void reserve(std::size_t /*bytes*/) {}

  /// Starts a round, after the work already queued on the device.
  void start(int slot, std::span<const Segment> sends, std::span<const Segment> receives) {
    for (const Segment& send : sends) bytes_sent_ += static_cast<std::int64_t>(send.bytes);
    post(slot, sends, receives);
  }
  /// After this, work queued on the device sees what arrived and may overwrite what was sent.
  virtual void finish(int slot) = 0;

  [[nodiscard]] std::int64_t bytes_sent() const { return bytes_sent_; }

 private:
  virtual void post(int slot, std::span<const Segment> sends,
                    std::span<const Segment> receives) = 0;

  std::int64_t bytes_sent_ = 0;
};

/// Host memory, over MPI. In all of these the Communicator outlives the transport.
[[nodiscard]] std::unique_ptr<Transport> make_mpi_transport(Communicator& communicator);

/// GPU memory, through host buffers and MPI.
[[nodiscard]] std::unique_ptr<Transport> make_staged_transport(Communicator& communicator,
                                                               const Device& device);

/// Loads NCCL if it is not loaded yet. Returns why that failed, or nothing. Local.
[[nodiscard]] std::string load_nccl();

/// GPU memory, over NCCL, once every rank has loaded it. Collective: it throws on every rank or on
/// none. With `shared_gpu`, NCCL is led to take each rank for a host of its own, which is the only
/// way that it accepts them.
[[nodiscard]] std::unique_ptr<Transport> make_nccl_transport(Communicator& communicator,
                                                             const Device& device, bool shared_gpu);

}  // namespace shardex::detail
