#pragma once

#include <mpi.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace shardex::detail {

/// A private duplicate of an MPI communicator, on which every wait has a deadline.
///
/// Its collectives are raw: they assume that all ranks arrive, so they follow an agreement (see
/// `Runtime`). After a time-out or a failure in mid-transfer it is broken, and every call throws.
class Communicator {
 public:
  static constexpr int data_tag = 0;
  static constexpr int vote_tag = 1;

  Communicator(MPI_Comm parent, double timeout_seconds);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator();

  /// Starts MPI if nobody has, and then arranges for it to be finished at exit.
  static void start_mpi();

  [[nodiscard]] MPI_Comm handle() const { return comm_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  /// The operation under way, which errors name.
  [[nodiscard]] const std::string& operation() const { return operation_; }
  void set_operation(std::string_view operation) { operation_ = operation; }

  /// `bytes` from each rank, into `all` in rank order.
  void all_gather(const void* mine, void* all, std::size_t bytes);
  template <class T>
  [[nodiscard]] std::vector<T> all_gather(const T& mine) {
    std::vector<T> all(size_);
    all_gather(&mine, all.data(), sizeof mine);
    return all;
  }
  /// Entry `r` goes to rank `r`, and entry `r` of the result comes from it.
  [[nodiscard]] std::vector<std::int64_t> all_to_all(const std::vector<std::int64_t>& values);
  /// Ranks that are `patient` wait for the root without a deadline, and sleep.
  void broadcast(std::string& text, int root, bool patient = false);

  /// Sends and receives `bytes` with one peer. Either pointer may be null.
  void swap(int peer, const void* sent, void* received, int bytes);

  /// Until another process has stored `value`.
  void wait(const std::atomic<int>& flag, int value);
  void wait(std::span<MPI_Request> requests, MPI_Status* statuses = MPI_STATUSES_IGNORE);
  /// For other kinds of wait: lets MPI progress, and throws once `waited` seconds are too many.
  void keep_waiting(double waited);
  /// Throws for an MPI error code.
  void check(int code);

  /// From now on every call throws, and the process ends the job at exit rather than wait for it.
  void mark_broken(std::string_view reason);
  [[nodiscard]] bool broken() const { return !broken_.empty(); }
  void check_usable() const;

 private:
  MPI_Comm comm_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 1;
  double timeout_;
  std::string operation_ = "world";
  std::string broken_;
};

}  // namespace shardex::detail
