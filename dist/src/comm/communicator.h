#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "dist/src/comm/agreement.h"
#include "dist/src/comm/fabric.h"
#include "dist/src/comm/process.h"
#include "dist/src/comm/waiting.h"
#include "shardex/error.h"

namespace shardex::detail {

/// The ranks of a fabric, which fail together.
///
/// Each step of communication opens with an agreement, where one rank's error becomes that of all.
/// Every wait has a deadline. After a time-out, a lost rank or a failure in mid-transfer the
/// communicator is broken, and every call throws.
class Communicator {
 public:
  /// The most for `swap`, and for a broadcast of bytes.
  static constexpr std::size_t short_message = 32 << 10;

  /// While one exists, what is sent is tallied as control bytes.
  class AsControl {
   public:
    explicit AsControl(Communicator& communicator)
        : communicator_(communicator), before_(std::exchange(communicator.control_, true)) {}
    AsControl(const AsControl&) = delete;
    AsControl& operator=(const AsControl&) = delete;
    ~AsControl() { communicator_.control_ = before_; }

   private:
    Communicator& communicator_;
    bool before_;
  };

  /// Collective. It allocates before it connects, so a rank that fails at that can try again.
  Communicator(std::unique_ptr<Fabric> fabric, double timeout_seconds);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  [[nodiscard]] const Fabric& fabric() const { return *fabric_; }
  [[nodiscard]] int rank() const { return fabric_->rank(); }
  [[nodiscard]] int size() const { return fabric_->size(); }
  [[nodiscard]] double timeout() const { return timeout_; }
  void set_timeout(double seconds) { timeout_ = seconds; }
  [[nodiscard]] Agreement& agreement() { return agreement_; }
  /// Returns only if no rank has failed so far. A write calls it before it changes anything.
  void agree() { agreement_.reach({"agree"}); }

  /// Held for each call, so that threads which share a World take turns.
  [[nodiscard]] std::recursive_mutex& turn() { return turn_; }
  /// The operation under way, which errors name.
  [[nodiscard]] const std::string& operation() const { return operation_; }
  void set_operation(std::string_view operation) noexcept;

  void tally(std::int64_t bytes) { (control_ ? control_bytes_ : data_bytes_) += bytes; }
  [[nodiscard]] std::int64_t data_bytes() const { return data_bytes_; }
  [[nodiscard]] std::int64_t control_bytes() const { return control_bytes_; }

  // These are raw: they assume that all ranks arrive, so they follow an agreement, as in
  // collectives.h. They allocate only where they say so.

  /// Allocates for an `all_gather` of `bytes` from each rank. Local.
  void reserve(std::size_t bytes);
  /// `bytes` from each rank, into `all` in rank order. Allocates what was not reserved.
  void all_gather(const void* mine, void* all, std::size_t bytes);
  template <class T>
  [[nodiscard]] std::vector<T> all_gather(const T& mine) {
    std::vector<T> all(size());
    all_gather(&mine, all.data(), sizeof mine);
    return all;
  }
  /// Entry `r` goes to rank `r`, and is replaced by what comes from it.
  void all_to_all(std::span<std::int64_t> values);
  void broadcast(void* data, std::size_t bytes, int root, Patience patience = Patience::limited);
  /// Allocates unless `text` is long enough.
  void broadcast(std::string& text, int root, Patience patience = Patience::limited);
  /// Sends and receives `bytes` of a vote with one peer. Either pointer may be null.
  void swap(int peer, const void* sent, void* received, std::size_t bytes, Patience patience);

  /// A receive must be exactly as long as its message.
  void start(Request& request);
  void wait(Request& request, Patience patience = Patience::limited);
  /// After a failure, lets go of those that have not ended. Leave their memory to the fabric.
  void withdraw(std::span<Request> requests) noexcept;
  /// Until `peer` has stored `value` in memory that the two share.
  void wait(const std::atomic<int>& flag, int value, int peer);
  /// For other kinds of wait: lets the fabric progress, and throws once `waited` seconds are too
  /// many, or another rank has timed out, died or abandoned the World.
  void keep_waiting(double waited);

  /// Memory that is held only to be freed, to make room for the text of an error.
  void keep_spare_memory();
  void free_spare_memory() noexcept { spare_.reset(); }

  /// From now on every call throws, and ending does not wait for the other ranks.
  void mark_broken(std::string_view reason) noexcept;
  /// The same for a failure that the others cannot see: their waits end with `message` too.
  void abandon(ErrorKind kind, std::string_view message) noexcept;
  /// Called when it becomes broken, for a transport that has work of its own to end.
  std::function<void()> on_break;
  [[nodiscard]] bool broken() const { return !broken_.empty(); }
  /// Whether this process was forked from the one that made it.
  [[nodiscard]] bool is_inherited() const { return fork_depth_ != fork_depth(); }
  void check_usable() const;

 private:
  struct Alarm;

  /// Starts all, and waits for them.
  void complete(std::span<Request> requests, Patience patience = Patience::limited);
  void broadcast_in_place(void* data, std::size_t bytes, int root, Patience patience);
  [[nodiscard]] bool test(Request& request);
  /// Runs `work`, which calls the fabric. If that fails, the communicator is broken.
  template <class Work>
  auto on_fabric(Work work);
  template <class Done>
  void wait_for(int peer, Patience patience, Done done);
  void tell_all(Tag tag, void* data, std::size_t bytes) noexcept;
  void take(int peer, Tag tag, void* data, std::size_t bytes);
  void heed_others(double waited);
  [[nodiscard]] std::vector<int> call_the_roll();
  [[noreturn]] void throw_timeout(bool summoned);
  [[noreturn]] void throw_lost(int peer);

  std::unique_ptr<Fabric> fabric_;
  std::atomic<double> timeout_;  // The thread that watches NCCL reads it too.
  int fork_depth_ = fork_depth();
  Agreement agreement_{*this};
  std::string operation_;
  std::string broken_;
  /// What the fabric is given in place of the caller's memory, which a time-out would free.
  std::vector<std::byte> parcel_;
  std::shared_ptr<Alarm> alarm_;   // Likewise.
  std::vector<Request> requests_;  // Room for a send and a receive with each rank.
  std::vector<Request> notices_;   // Those of `tell_all`, which may interrupt the others.
  std::unique_ptr<std::byte[]> spare_;
  std::recursive_mutex turn_;
  std::int64_t data_bytes_ = 0;
  std::int64_t control_bytes_ = 0;
  bool control_ = false;
};

}  // namespace shardex::detail
