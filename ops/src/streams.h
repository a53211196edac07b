#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "shardex/device.h"

/// Ordering between a GPU device and streams that are not its own. Nothing here makes the host
/// wait. The build links the CUDA backend or its stub.
namespace shardex::detail {

/// While one exists, the GPU work of this thread runs as if on the caller's streams: after what
/// they held when it began, and before what they get after its end.
class InCallersOrder {
 public:
  /// The caller's streams on a GPU. It is asked only about those that are used.
  using Streams = std::vector<void*> (*)(int ordinal);

  explicit InCallersOrder(Streams streams);
  InCallersOrder(const InCallersOrder&) = delete;
  InCallersOrder& operator=(const InCallersOrder&) = delete;
  ~InCallersOrder();

  /// For a backend that is about to use its stream: the innermost scope of this thread, unless it
  /// has met that backend before.
  [[nodiscard]] static InCallersOrder* meet(const Backend& backend);
  [[nodiscard]] std::vector<void*> streams(int ordinal) const { return streams_(ordinal); }
  /// `join` must not throw.
  void at_end(std::function<void()> join) { joins_.push_back(std::move(join)); }

 private:
  Streams streams_;
  InCallersOrder* outer_;
  std::vector<const Backend*> met_;
  std::vector<std::function<void()>> joins_;
};

/// Work queued on `stream` from now on waits for what is queued on `device` so far.
void cuda_order_before(const Device& device, void* stream);

// These two are for deleters, on any thread.

/// Drops memory of the device that other streams have used. Its later work waits for all of theirs.
void cuda_take_back(const Device& device, std::shared_ptr<void> memory) noexcept;
/// Drops another library's memory once the work queued on the device so far has ended: at once if
/// there is none, and otherwise in the first later call on the device that finds it so.
void cuda_give_back(const Device& device, std::shared_ptr<void> memory) noexcept;

}  // namespace shardex::detail
