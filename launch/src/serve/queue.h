#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>

namespace shardex::detail {

/// Hands the work of many threads to one, in order of arrival. That is the order on every rank.
class Queue {
 public:
  using Deadline = std::chrono::system_clock::time_point;

  /// One piece of work, which is in the queue from construction. Destroying it takes it out, or
  /// waits for it if it has begun, so the work may refer to the caller's variables.
  class Turn {
   public:
    /// A step `of_transfer` goes on with a call that was let in, and so is never turned away for a
    /// full queue. Throws a Failure.
    Turn(Queue& queue, std::function<void()> work, Deadline deadline, bool of_transfer);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

    /// Overtakes all that wait.
    void go_first();
    /// Throws a Failure if the work did not begin before the deadline, or before `cancelled`.
    void wait(const std::function<bool()>& cancelled);

   private:
    friend class Queue;
    enum class State { waiting, running, over };

    Queue& queue_;
    std::function<void()> work_;
    Deadline deadline_;
    bool of_transfer_;
    State state_ = State::waiting;
    std::exception_ptr failure_;
    std::condition_variable ended_;
  };

  explicit Queue(int most_calls) : most_calls_(most_calls) {}

  /// Does the work until `close`. Work that throws closes the queue, and the exception leaves here.
  void serve();
  /// Fails the turns that wait, and all later ones.
  void close();
  [[nodiscard]] int waiting_calls();

 private:
  // The callers of these hold the mutex.
  void remove(Turn& turn);
  static void end(Turn& turn, std::exception_ptr failure);

  const int most_calls_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Turn*> turns_;
  int calls_ = 0;
  bool closed_ = false;
};

}  // namespace shardex::detail
