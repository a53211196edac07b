#include "dist/src/exchange/pulls.h"

#include <algorithm>

#include "mesh/src/fail.h"
#include "ops/src/array/access.h"

namespace shardex::detail {
namespace {

/// A message of less than `least_pulled_bytes` divided by this is quicker to pack than to map.
constexpr std::int64_t shortest_share = 16;

}  // namespace

std::unique_ptr<Pulls> Pulls::among(const Messages& messages, Channel& channel) {
  if (channel.pulls_with.empty()) return nullptr;
  Pulls pulls(messages, channel);
  if (pulls.outgoing_.empty() && pulls.incoming_.empty()) return nullptr;
  return std::make_unique<Pulls>(std::move(pulls));
}

Pulls::Pulls(const Messages& messages, Channel& channel) : channel_(channel) {
  const auto add = [&](std::vector<PeerPulls>& peers, int peer, const Rows& rows,
                       std::optional<std::size_t> message) {
    const std::int64_t bytes = bytes_of(rows);
    if (!channel.pulls_with[peer] || bytes * shortest_share < channel.least_pulled_bytes) return;
    if (peers.empty() || peers.back().peer != peer) peers.push_back({peer});
    peers.back().bytes += bytes;
    if (rows.positions || rows.array.ndim() > Offer::most_axes) message.reset();
    peers.back().pulls.push_back({message, {{rows.array}, {rows.array}}});
  };
  std::size_t number = 0;
  for (const auto& [peer, rows] : messages.sends) add(outgoing_, peer, rows, number++);
  for (const auto& [peer, rows] : messages.receives) add(incoming_, peer, rows, number++);
  for (const Reduction& fold : messages.reductions) {
    for (const int peer : fold.peers) add(incoming_, peer, {fold.to}, std::nullopt);
  }
  std::size_t pulls = 0;
  for (std::vector<PeerPulls>* peers : {&outgoing_, &incoming_}) {
    std::erase_if(*peers, [&](const PeerPulls& of_peer) {
      return of_peer.bytes < channel.least_pulled_bytes;
    });
    for (PeerPulls& of_peer : *peers) {
      of_peer.offers.resize(of_peer.pulls.size());
      of_peer.taken.resize(of_peer.pulls.size());
      if (peers == &incoming_) pulls += of_peer.pulls.size();
    }
  }
  requests_.reserve(outgoing_.size() + incoming_.size());
  copies_.reserve(pulls);
}

void Pulls::track(Schedule& schedule) {
  for (std::vector<PeerPulls>* peers : {&outgoing_, &incoming_}) {
    for (PeerPulls& of_peer : *peers) {
      for (Pull& pull : of_peer.pulls) schedule.track(pull.copy.to);
    }
  }
}

bool Pulls::PeerPulls::has_offers() const { return std::ranges::any_of(offers, &Offer::made); }

std::int64_t Pulls::run(Communicator& communicator, RoundMaker& rounds) {
  using Kind = Request::Kind;
  const bool can_wait = !Backend::of(channel_.device).capturing();
  make_offers(can_wait);
  running_ = true;
  for (PeerPulls& of_peer : incoming_) add_request(Kind::receive, of_peer.peer, of_peer.offers);
  for (PeerPulls& of_peer : outgoing_) add_request(Kind::send, of_peer.peer, of_peer.offers);
  complete_requests(communicator);

  take_offers(can_wait);
  for (PeerPulls& of_peer : outgoing_) {
    std::ranges::fill(of_peer.taken, 0);
    if (of_peer.has_offers()) add_request(Kind::receive, of_peer.peer, of_peer.taken);
  }
  for (PeerPulls& of_peer : incoming_) {
    if (of_peer.has_offers()) add_request(Kind::send, of_peer.peer, of_peer.taken);
  }
  complete_requests(communicator);
  running_ = false;

  std::int64_t bytes = 0;
  for (const std::vector<PeerPulls>* peers : {&outgoing_, &incoming_}) {
    for (const PeerPulls& of_peer : *peers) {
      for (std::size_t at = 0; at < of_peer.pulls.size(); ++at) {
        const Pull& pull = of_peer.pulls[at];
        if (pull.message) rounds.leave_out(*pull.message, of_peer.taken[at] != 0);
        if (peers == &outgoing_ && of_peer.taken[at] != 0) bytes += pull.copy.to.array.nbytes();
      }
    }
  }
  channel_.bytes_pulled += bytes;
  return bytes;
}

void Pulls::make_offers(bool can_wait) {
  for (PeerPulls& of_peer : outgoing_) {
    for (std::size_t at = 0; at < of_peer.pulls.size(); ++at) {
      Offer& offer = of_peer.offers[at] = {};
      if (!can_wait || !of_peer.pulls[at].message) continue;
      const Array& source = of_peer.pulls[at].copy.to.array;
      const std::optional<ExportedAddress> address = cuda_export(source);
      if (!address) continue;
      offer.first_element = *address;
      offer.axes = source.ndim();
      std::ranges::copy(source.shape(), offer.shape.begin());
      std::ranges::copy(source.strides(), offer.strides.begin());
    }
  }
  if (std::ranges::any_of(outgoing_, &PeerPulls::has_offers))
    Backend::of(channel_.device).synchronize();
}

// If the GPU fails here, the mappings stay, since a kernel may be using them. The senders then get
// no reply, and never free that memory.
void Pulls::take_offers(bool can_wait) {
  copies_.clear();
  for (PeerPulls& of_peer : incoming_) {
    bool reachable = can_wait;  // A peer that fails to map once is not tried again in this run.
    for (std::size_t at = 0; at < of_peer.pulls.size(); ++at) {
      Pull& pull = of_peer.pulls[at];
      const Offer& offer = of_peer.offers[at];
      const Shape& shape = pull.copy.to.array.shape();
      const bool fits = pull.message && offer.axes == std::ssize(shape) &&
                        std::equal(shape.begin(), shape.end(), offer.shape.begin());
      if (fits && reachable) reachable = map(offer, pull);
      of_peer.taken[at] = fits && reachable ? 1 : 0;
      // The backend takes one list, to which the pulls lend their handles: a copy would allocate.
      if (of_peer.taken[at] != 0) copies_.push_back(std::move(pull.copy));
    }
  }
  if (copies_.empty()) return;
  Backend& backend = Backend::of(channel_.device);
  backend.copy_all(copies_, 0);
  backend.synchronize();
  auto lent = copies_.begin();
  for (PeerPulls& of_peer : incoming_) {
    for (Pull& pull : of_peer.pulls) {
      if (pull.mapping == nullptr) continue;
      pull.copy = std::move(*lent++);
      if (!cuda_unmap(channel_.device, std::exchange(pull.mapping, nullptr))) {
        fail(ErrorKind::device, "cuda", "cannot unmap the memory of rank {}", of_peer.peer);
      }
    }
  }
}

bool Pulls::map(const Offer& offer, Pull& pull) const {
  pull.mapping = cuda_map(channel_.device, offer.first_element);
  if (pull.mapping == nullptr) return false;
  Array& source = pull.copy.from.array;
  ArrayAccess::data(source) = static_cast<std::byte*>(pull.mapping) + offer.first_element.offset;
  std::copy_n(offer.strides.begin(), offer.axes, ArrayAccess::strides(source).begin());
  return true;
}

template <class T>
void Pulls::add_request(Request::Kind kind, int peer, std::vector<T>& items) {
  requests_.push_back({kind, peer, Tag::data, items.data(), items.size() * sizeof(T)});
}

void Pulls::complete_requests(Communicator& communicator) {
  for (Request& request : requests_) communicator.start(request);
  for (Request& request : requests_) communicator.wait(request);
  requests_.clear();
}

bool Pulls::withdraw(Communicator& communicator) noexcept {
  communicator.withdraw(requests_);
  return running_;
}

}  // namespace shardex::detail
