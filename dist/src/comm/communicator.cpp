// Waiting, and what happens when that fails. The raw collectives are in collectives.cpp.

#include "dist/src/comm/communicator.h"

#include <array>
#include <numeric>

#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr std::size_t longest_note = 1000;

}  // namespace

struct Communicator::Alarm {
  ErrorKind kind = ErrorKind::other;
  std::array<char, longest_note + 1> text{};
};

Communicator::Communicator(std::unique_ptr<Fabric> fabric, double timeout_seconds)
    : fabric_(std::move(fabric)),
      timeout_(timeout_seconds),
      parcel_(std::max(2 * short_message, 2 * sizeof(std::int64_t) * size())),
      alarm_(std::make_shared<Alarm>()) {
  operation_.reserve(longest_note);
  broken_.reserve(longest_note);
  requests_.reserve(2 * static_cast<std::size_t>(size()));
  notices_.reserve(size());
  set_operation("world");
  keep_spare_memory();
  fabric_->connect(timeout());
}

void Communicator::set_operation(std::string_view operation) noexcept {
  operation_ = operation.substr(0, longest_note);
}

template <class Work>
auto Communicator::on_fabric(Work work) {
  try {
    return work();
  } catch (const std::exception& exception) {
    free_spare_memory();
    mark_broken(fmt::format("{} failed", fabric_->name()));
    const auto* error = dynamic_cast<const Error*>(&exception);
    fail(ErrorKind::other, operation_, "{} failed on rank {}: {}", fabric_->name(), rank(),
         error != nullptr ? error->message() : exception.what());
  }
}

void Communicator::start(Request& request) {
  on_fabric([&] { fabric_->start(request); });
  request.pending = true;
}

bool Communicator::test(Request& request) {
  request.pending = request.pending && !on_fabric([&] { return fabric_->test(request); });
  return !request.pending;
}

template <class Done>
void Communicator::wait_for(int peer, Patience patience, Done done) {
  wait_until(patience, done, [&](double waited) {
    // In this order, since a rank sends its last message, or its alarm, before it leaves.
    const std::optional<int> lost = fabric_->lost(peer);
    if (lost && done()) return;
    heed_others(waited);
    if (lost) throw_lost(*lost);
  });
}

void Communicator::wait(Request& request, Patience patience) {
  wait_for(request.peer, patience, [&] { return test(request); });
  if (request.kind == Request::Kind::send || request.arrived == request.bytes) return;
  mark_broken("a message had the wrong length");
  fail(ErrorKind::mismatch, operation_, "rank {} sent {} bytes; expected {}", request.peer,
       request.arrived, request.bytes);
}

void Communicator::wait(const std::atomic<int>& flag, int value, int peer) {
  wait_for(peer, Patience::limited, [&] { return flag.load(std::memory_order_acquire) == value; });
}

void Communicator::complete(std::span<Request> requests, Patience patience) {
  try {
    for (Request& request : requests) start(request);
    for (Request& request : requests) wait(request, patience);
  } catch (...) {
    withdraw(requests);
    throw;
  }
}

void Communicator::withdraw(std::span<Request> requests) noexcept {
  for (Request& request : requests) {
    if (std::exchange(request.pending, false)) fabric_->withdraw(request);
  }
}

void Communicator::keep_waiting(double waited) {
  heed_others(waited);
  if (const std::optional<int> lost = fabric_->lost({})) throw_lost(*lost);
}

void Communicator::heed_others(double waited) {
  check_usable();
  if (const std::optional<int> peer = on_fabric([&] { return fabric_->probe(Tag::alarm); })) {
    free_spare_memory();
    take(*peer, Tag::alarm, alarm_.get(), sizeof(Alarm));
    const Alarm alarm = *alarm_;
    mark_broken(alarm.text.data());
    throw Error(alarm.kind, operation_, alarm.text.data());
  }
  const bool summoned = on_fabric([&] { return fabric_->probe(Tag::roll_call); }).has_value();
  if (summoned || waited > timeout()) throw_timeout(summoned);
}

// Receives a short message that a probe has found.
void Communicator::take(int peer, Tag tag, void* data, std::size_t bytes) {
  Request request{Request::Kind::receive, peer, tag, data, bytes};
  start(request);
  const auto end = Clock::now() + std::chrono::seconds(1);
  while (!test(request) && Clock::now() < end) std::this_thread::yield();
  withdraw({&request, 1});
}

// A send may need progress to leave, and this rank may never call the fabric again.
void Communicator::tell_all(Tag tag, void* data, std::size_t bytes) noexcept {
  const auto attempt = [](Request& request, auto step) {
    try {
      request.pending = step();
    } catch (const std::exception&) {
      request.pending = false;  // A rank that cannot be reached is not told.
    }
  };
  notices_.clear();
  for (int peer = 0; peer < size(); ++peer) {
    if (peer == rank() || fabric_->lost(peer) == peer) continue;
    Request& request = notices_.emplace_back(Request{Request::Kind::send, peer, tag, data, bytes});
    attempt(request, [&] {
      fabric_->start(request);
      return true;
    });
  }
  const auto end = Clock::now() + std::chrono::seconds(1);
  for (Request& request : notices_) {
    while (request.pending && Clock::now() < end) {
      attempt(request, [&] { return !fabric_->test(request); });
    }
  }
  withdraw(notices_);
}

// Tells every rank that this one is here, and returns those that do not say the same soon. A rank
// that is waiting answers at once, however long its own deadline has to run.
std::vector<int> Communicator::call_the_roll() {
  std::vector<int> silent(size());
  std::iota(silent.begin(), silent.end(), 0);
  std::erase(silent, rank());
  const auto end = Clock::now() + Seconds(std::clamp(timeout() / 10, 1.0, 10.0));
  tell_all(Tag::roll_call, nullptr, 0);
  while (!silent.empty()) {
    if (const std::optional<int> peer = on_fabric([&] { return fabric_->probe(Tag::roll_call); })) {
      take(*peer, Tag::roll_call, nullptr, 0);
      std::erase(silent, *peer);
    } else if (Clock::now() < end) {
      std::this_thread::sleep_for(std::chrono::microseconds(500));
    } else {
      break;
    }
  }
  return silent;
}

void Communicator::throw_timeout(bool summoned) {
  free_spare_memory();
  mark_broken(fmt::format("{} timed out", operation_));
  const std::vector<int> silent = call_the_roll();
  fail_waiting(operation_, silent.empty()
                               ? fmt::format("{} {} s for a late rank{} or a stalled transfer",
                                             summoned ? "another rank waited" : "waited", timeout(),
                                             summoned ? ", perhaps this one," : "")
                               : fmt::format("waited {} s for {}", timeout(), ranks_text(silent)));
}

void Communicator::throw_lost(int peer) {
  free_spare_memory();
  const std::string text =
      fmt::format("rank {} is gone: it has ended, dropped its World or lost its connection", peer);
  abandon(ErrorKind::other, text);
  throw Error(ErrorKind::other, operation_, text);
}

void Communicator::abandon(ErrorKind kind, std::string_view message) noexcept {
  if (!broken() && fabric_->refusal().empty()) {
    *alarm_ = {kind};
    message.copy(alarm_->text.data(), longest_note);
    tell_all(Tag::alarm, alarm_.get(), sizeof(Alarm));
  }
  mark_broken(message);
}

// It is never touched, so it costs only addresses. malloc grows its heap by half as much.
void Communicator::keep_spare_memory() {
  if (!spare_) spare_ = std::make_unique_for_overwrite<std::byte[]>(256 << 10);
}

void Communicator::mark_broken(std::string_view reason) noexcept {
  if (!broken()) {
    broken_ = reason.empty() ? "a call failed" : reason.substr(0, longest_note);
    leave_to_fabric(parcel_);
    leave_to_fabric(alarm_);
    fabric_->mark_broken();
  }
  if (on_break) on_break();
}

void Communicator::check_usable() const {
  if (is_inherited()) refuse_forked_child(operation_);
  if (broken()) fail(ErrorKind::other, operation_, "the World is unusable since {}", broken_);
  if (const std::string_view why = fabric_->refusal(); !why.empty()) {
    throw Error(ErrorKind::other, operation_, why);
  }
}

}  // namespace shardex::detail
