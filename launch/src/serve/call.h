#pragma once

#include "launch/src/serve/front.h"
#include "launch/src/serve/incoming.h"
#include "launch/src/serve/store.h"

/// The helpers of Front's methods: one call of a client, and one upload or download.
namespace shardex::detail {

/// One call, from its arrival to its line in the log.
class Front::Call {
 public:
  Call(Front& front, Caller& caller, Journal::Entry first)
      : entry(std::move(first)), front_(front), caller_(caller) {
    const std::lock_guard lock(front.mutex_);
    front.calls_.insert(this);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    front_.journal_.record(entry);
    const std::lock_guard lock(front_.mutex_);
    front_.calls_.erase(this);
  }

  [[nodiscard]] Queue::Turn queued(std::function<void()> work, bool of_transfer = false) {
    return {front_.queue_, std::move(work), caller_.deadline(), of_transfer};
  }
  void wait_for(Queue::Turn&& turn) const {
    turn.wait([&] { return caller_.cancelled(); });
  }

  template <class Message>
  void send(const Message& message, bool is_last = true) {
    if (!with_client([&] { return caller_.send(message, is_last); })) fail_as_gone();
  }

  bool receive(google::protobuf::Message& message) {
    if (with_client([&] { return caller_.receive(message); })) return true;
    if (caller_.cancelled()) fail_as_gone();
    return false;
  }

  template <class Request>
  [[nodiscard]] Request request() {
    Request message;
    if (!receive(message)) refuse_call(Code::invalid_argument, "got no message; expected one");
    return message;
  }

  /// The first message of a stream of arrays.
  template <class Request>
  [[nodiscard]] Request opening() {
    Request first;
    if (!receive(first) || !first.has_header()) {
      refuse_call(Code::invalid_argument, "got no header; expected one in the first message");
    }
    entry.uploaded += std::ssize(first.data());
    return first;
  }

  /// The elements of `arrays`, from those in the `first` message on.
  template <class Request>
  [[nodiscard]] Incoming incoming(std::vector<Spec> arrays, Request& first) {
    return {std::move(arrays), std::move(*first.mutable_data()), [this](std::string& data) {
              Request message;
              message.mutable_data()->swap(data);  // Its memory is used again.
              const bool arrived = receive(message);
              if (message.has_header()) {
                refuse_call(Code::invalid_argument, "got a second header; expected only data");
              }
              message.mutable_data()->swap(data);
              if (arrived) entry.uploaded += std::ssize(data);
              return arrived;
            }};
  }

  /// The bytes of `message`, for the ranks. Many calls can wait with theirs, so large ones count
  /// against the quota until the call ends.
  template <class Message>
  [[nodiscard]] std::string order_of(Message& message) {
    const Message taken = std::move(message);
    if (const auto bytes = static_cast<std::int64_t>(taken.ByteSizeLong()); bytes > chunk_bytes) {
      reserved_ = Meter::reserve(front_.store_.meter(), bytes);
    }
    return taken.SerializeAsString();
  }

  void cancel_if_stalled() {
    Journal::Clock::time_point since = waiting_since_;
    if (Journal::Clock::now() - since < front_.settings_.stall_timeout) return;
    if (waiting_since_.compare_exchange_strong(since, not_waiting)) caller_.cancel();
  }

  Journal::Entry entry;

 private:
  static constexpr Journal::Clock::time_point not_waiting = Journal::Clock::time_point::max();

  bool with_client(const std::function<bool()>& exchange) {
    waiting_since_ = Journal::Clock::now();
    const bool succeeded = exchange();
    // Even if the message got through at the last moment: a call that was cancelled must fail.
    if (waiting_since_.exchange(not_waiting) == not_waiting) {
      refuse_call(Code::cancelled, "the client stalled for {} s",
                  front_.settings_.stall_timeout.count());
    }
    return succeeded;
  }

  [[noreturn]] void fail_as_gone() const {
    if (Queue::Deadline::clock::now() >= caller_.deadline()) {
      refuse_call(Code::deadline_exceeded, "the deadline passed");
    }
    refuse_call(Code::cancelled, "the call was cancelled, or the client has gone");
  }

  Front& front_;
  Caller& caller_;
  std::shared_ptr<void> reserved_;
  std::atomic<Journal::Clock::time_point> waiting_since_ = not_waiting;
};

/// However a call ends, the ranks let go of its transfer.
class Front::OpenTransfer {
 public:
  explicit OpenTransfer(Front& front) : front_(front), number_(++front.transfers_) {}
  OpenTransfer(const OpenTransfer&) = delete;
  OpenTransfer& operator=(const OpenTransfer&) = delete;
  ~OpenTransfer() {
    if (!is_open_) return;
    try {
      Queue::Turn(
          front_.queue_, [&] { lead(Step::close); }, Queue::Deadline::max(), true)
          .wait([] { return false; });
    } catch (const Failure&) {
      // The queue is closed, so the ranks are about to let go of everything.
    }
  }

  /// Has all ranks do a step, and returns whether it succeeded. Only for work in the queue.
  bool lead(Step step, const std::string& message = {}, std::string* data = nullptr) {
    result = front_.store_.lead(step, number_, message, data);
    is_open_ = front_.store_.is_open(number_);
    return !result.error;
  }
  [[nodiscard]] bool is_open() const { return is_open_; }

  StepResult result;  ///< Of the latest step.

 private:
  Front& front_;
  std::int64_t number_;
  bool is_open_ = false;
};

}  // namespace shardex::detail
