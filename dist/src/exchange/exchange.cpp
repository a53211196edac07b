#include "dist/src/exchange/exchange.h"

#include <algorithm>
#include <array>
#include <cstdio>

#include "mesh/src/geometry.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

// Groups the messages by peer. With the widest elements first, those that are packed one after
// another stay aligned.
void put_in_order(std::vector<Message>& messages) {
  const auto before = [](const Message& a, const Message& b) {
    return std::pair(a.peer, item_size(b.rows.array.dtype())) <
           std::pair(b.peer, item_size(a.rows.array.dtype()));
  };
  if (std::is_sorted(messages.begin(), messages.end(), before)) return;
  std::vector<std::reference_wrapper<const Message>> sorted(messages.begin(), messages.end());
  std::stable_sort(sorted.begin(), sorted.end(), before);
  messages = std::vector<Message>(sorted.begin(), sorted.end());
}

}  // namespace

void Exchange::send(int peer, Rows rows) {
  if (bytes_of(rows) > 0) messages_.sends.push_back({peer, std::move(rows)});
}

void Exchange::receive(int peer, Rows rows) {
  const std::int64_t bytes = bytes_of(rows);
  if (bytes > 0) messages_.receives.push_back({peer, std::move(rows)});
  output_bytes_ += bytes;
}

void Exchange::swap(int peer, Rows sent, Rows received) {
  if (peer != communicator_.rank()) {
    send(peer, std::move(sent));
    receive(peer, std::move(received));
  } else if (const std::int64_t bytes = bytes_of(received); bytes > 0) {
    copies_.push_back({std::move(sent), std::move(received)});
    output_bytes_ += bytes;
  }
}

void Exchange::fold(ReduceOp op, std::vector<int> peers, const Array& own, const Array& to) {
  messages_.reductions.push_back({op, std::move(peers), own, to});
  output_bytes_ += to.nbytes();
}

void Exchange::fill(const Array& element, const Array& to) {
  swap(communicator_.rank(), {broadcast(element.to(to.device()), to.shape())}, {to});
}

Exchange& Exchange::then() {
  if (!next_) next_ = std::make_unique<Exchange>(communicator_, channel_, cargo_);
  return *next_;
}

void Exchange::reserve() {
  std::uint64_t checksum = 0;
  const int rank = communicator_.rank();
  const auto enter = [&](std::vector<Message>& messages, bool outgoing) {
    put_in_order(messages);
    int number = 0;
    for (std::size_t at = 0; at < messages.size(); ++at) {
      const int peer = messages[at].peer;
      number = at > 0 && messages[at - 1].peer == peer ? number + 1 : 0;
      checksum ^= Agreement::entry(outgoing ? rank : peer, outgoing ? peer : rank, number,
                                   bytes_of(messages[at].rows));
    }
  };
  enter(messages_.sends, true);
  enter(messages_.receives, false);
  for (const Reduction& reduction : messages_.reductions) {
    for (const int peer : reduction.peers) {
      if (peer != rank) checksum ^= Agreement::entry(peer, rank, 0, reduction.to.nbytes());
    }
  }
  checksum_ = checksum;
  if (messages_.sends.empty() && messages_.receives.empty() && messages_.reductions.empty()) return;

  const auto [chunk, room] = staging_need(messages_, channel_, communicator_.size());
  if (channel_.staging.size() < room * Transport::slots) {
    channel_.staging = Array::empty({room * Transport::slots}, DType::uint8, channel_.device);
  }
  channel_.transport->reserve(room);
  pulls_ = Pulls::among(messages_, channel_);
  maker_ = std::make_unique<RoundMaker>(std::move(messages_), channel_, rank);
  largest_chunk_ = chunk;
}

void Exchange::run() {
  prepare(communicator_, std::array{this});
  replay();
}

// The size of a chunk must fit the staging memory of the rank with the most peers. The ranks find
// the smallest in the agreement that a run needs in any case.
void Exchange::prepare(Communicator& communicator, std::span<Exchange* const> exchanges) {
  Agreement::Terms terms{"exchange"};
  const auto for_each = [&](auto visit) {
    for (Exchange* exchange : exchanges) {
      for (; exchange != nullptr; exchange = exchange->next_.get()) visit(*exchange);
    }
  };
  for_each([&](Exchange& exchange) {
    if (!exchange.checksum_) exchange.reserve();
    terms.checksum ^= *exchange.checksum_;
    terms.limit = std::min(terms.limit, exchange.largest_chunk_);
  });
  const std::int64_t chunk = communicator.agreement().reach(terms);
  for_each([&](const Exchange& exchange) {
    if (exchange.maker_) exchange.maker_->cut(chunk);
  });
}

void Exchange::track(Schedule& schedule) {
  for (auto& [from, to] : copies_) {
    schedule.track(from);
    schedule.track(to);
  }
  if (maker_) maker_->track(schedule);
  if (pulls_) pulls_->track(schedule);
  if (next_) next_->track(schedule);
}

void abandon_transfer(Communicator& communicator) noexcept {
  if (communicator.broken()) return;
  std::array<char, 64> text{};
  // Allocates nothing. clang cannot link fmt's equivalent from a libfmt that GCC built.
  std::snprintf(text.data(), text.size(), "a transfer failed on rank %d", communicator.rank());
  communicator.abandon(ErrorKind::other, text.data());
}

void Exchange::replay() {
  for (Exchange* exchange = this; exchange != nullptr; exchange = exchange->next_.get()) {
    exchange->carry();
  }
}

// Each round is packed and started while the one before is under way.
void Exchange::carry() {
  Transport& transport = *channel_.transport;
  const auto start = [&](std::int64_t number) {
    const Round* round = maker_ ? maker_->make(number) : nullptr;
    if (round != nullptr) {
      transport.claim(round->slot, round->sends);
      maker_->pack(*round);
      transport.start(round->slot, round->sends, round->receives);
    }
    return round;
  };
  const std::int64_t before = transport.bytes_sent();
  std::int64_t pulled = 0;
  try {
    if (pulls_) pulled = pulls_->run(communicator_, *maker_);
    const Round* current = start(0);
    const Round* ahead = current != nullptr ? start(1) : nullptr;
    Backend::of(channel_.device).copy_all(copies_, output_bytes_);
    for (std::int64_t number = 2; current != nullptr; ++number) {
      transport.finish(current->slot);
      maker_->unpack(*current, output_bytes_);
      transport.release(current->slot);
      current = std::exchange(ahead, ahead != nullptr ? start(number) : nullptr);
    }
  } catch (...) {
    abandon_transfer(communicator_);
    left_in_use_ = transport.withdraw();
    if (pulls_ && pulls_->withdraw(communicator_)) {
      left_in_use_ = true;
      leave_to_fabric(pulls_);
    }
    if (left_in_use_) leave_to_fabric(maker_);
    // Rounds that are queued on the device must end before their memory is freed there.
    for (int slot = 0; transport.capturable() && slot < Transport::slots; ++slot) {
      transport.finish(slot);
    }
    throw;
  }
  std::optional<Communicator::AsControl> control;
  if (cargo_ == Cargo::control) control.emplace(communicator_);
  communicator_.tally(transport.bytes_sent() - before + pulled);
}

}  // namespace shardex::detail
