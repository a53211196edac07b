#include "launch/src/serve/queue.h"

#include <algorithm>

#include "launch/src/serve/failure.h"

namespace shardex::detail {
namespace {

// gRPC does not tell a blocked thread that its call was cancelled: it has to ask.
constexpr std::chrono::milliseconds cancellation_interval{10};

std::exception_ptr failure_of(Code code, std::string_view reason) {
  return std::make_exception_ptr(Failure(code, fmt::format("[serve] {}", reason)));
}

std::exception_ptr stopping() { return failure_of(Code::unavailable, "the server is stopping"); }

std::exception_ptr too_late() {
  return failure_of(Code::deadline_exceeded, "the deadline passed before the call had its turn");
}

bool is_past(Queue::Deadline deadline) { return Queue::Deadline::clock::now() >= deadline; }

}  // namespace

Queue::Turn::Turn(Queue& queue, std::function<void()> work, Deadline deadline, bool of_transfer)
    : queue_(queue), work_(std::move(work)), deadline_(deadline), of_transfer_(of_transfer) {
  {
    const std::lock_guard lock(queue.mutex_);
    if (queue.closed_) std::rethrow_exception(stopping());
    if (!of_transfer && queue.calls_ >= queue.most_calls_) {
      refuse_call(Code::resource_exhausted, "the queue is full, with {} calls; try again later",
                  queue.calls_);
    }
    queue.turns_.push_back(this);
    if (!of_transfer) ++queue.calls_;
  }
  queue.arrived_.notify_one();
}

Queue::Turn::~Turn() {
  std::unique_lock lock(queue_.mutex_);
  if (state_ == State::waiting) queue_.remove(*this);
  ended_.wait(lock, [&] { return state_ != State::running; });
}

void Queue::Turn::go_first() {
  const std::lock_guard lock(queue_.mutex_);
  if (state_ != State::waiting) return;
  std::erase(queue_.turns_, this);
  queue_.turns_.push_front(this);
}

void Queue::Turn::wait(const std::function<bool()>& cancelled) {
  std::unique_lock lock(queue_.mutex_);
  while (!ended_.wait_for(lock, cancellation_interval, [&] { return state_ == State::over; })) {
    lock.unlock();
    const bool unwanted = is_past(deadline_) || cancelled();
    lock.lock();
    if (!unwanted || state_ != State::waiting) continue;
    queue_.remove(*this);
    end(*this, is_past(deadline_)
                   ? too_late()
                   : failure_of(Code::cancelled, "the call was cancelled before it had its turn"));
  }
  if (failure_) std::rethrow_exception(failure_);
}

void Queue::remove(Turn& turn) {
  turns_.erase(std::find(turns_.begin(), turns_.end(), &turn));
  if (!turn.of_transfer_) --calls_;
}

void Queue::end(Turn& turn, std::exception_ptr failure) {
  turn.state_ = Turn::State::over;
  turn.failure_ = std::move(failure);
  turn.ended_.notify_one();
}

void Queue::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    arrived_.wait(lock, [&] { return closed_ || !turns_.empty(); });
    if (closed_) return;
    Turn& turn = *turns_.front();
    remove(turn);
    if (is_past(turn.deadline_)) {
      end(turn, too_late());
      continue;
    }
    turn.state_ = Turn::State::running;
    lock.unlock();
    try {
      turn.work_();
    } catch (const std::exception& error) {
      close();
      lock.lock();
      end(turn, failure_of(Code::unavailable, fmt::format("the server failed: {}", error.what())));
      throw;
    }
    lock.lock();
    end(turn, nullptr);
  }
}

void Queue::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (Turn* turn : turns_) end(*turn, stopping());
  turns_.clear();
  calls_ = 0;
  arrived_.notify_one();
}

int Queue::waiting_calls() {
  const std::lock_guard lock(mutex_);
  return calls_;
}

}  // namespace shardex::detail
