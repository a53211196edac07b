#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "dist/src/exchange/rounds.h"
#include "ops/src/array/mappings.h"

namespace shardex::detail {

/// The messages of an exchange that a receiver may copy straight out of its sender's GPU memory.
///
/// In each run the sender waits for its stream, and offers what can be mapped. The receiver maps
/// it, copies, waits, unmaps it, and only then replies with what it took. So no mapping outlives
/// the sender's call, and nothing is remembered that its next free could make stale. What is not
/// taken is left to the rounds. Only the constructor allocates.
class Pulls {
 public:
  /// Null if there are no such messages. Both ends of each find the same, from its size alone.
  [[nodiscard]] static std::unique_ptr<Pulls> among(const Messages& messages, Channel& channel);
  Pulls(const Messages& messages, Channel& channel);

  void track(Schedule& schedule);
  /// Tells `rounds` which messages are left. Returns the bytes that were taken from this rank.
  [[nodiscard]] std::int64_t run(Communicator& communicator, RoundMaker& rounds);
  /// After a failure. True if a peer may still read the sources, or the fabric use this object.
  [[nodiscard]] bool withdraw(Communicator& communicator) noexcept;

 private:
  /// Where the source of a message lies. Plain bytes.
  struct Offer {
    static constexpr std::int64_t none = -1;
    static constexpr int most_axes = 8;

    ExportedAddress first_element;
    std::int64_t axes = none;
    std::array<std::int64_t, most_axes> shape;
    std::array<std::int64_t, most_axes> strides;

    [[nodiscard]] bool made() const { return axes != none; }
  };
  struct Pull {
    /// Its number in the rounds. None if this end is no plain array, and so cannot take part.
    std::optional<std::size_t> message;
    /// Both are this rank's array, but a receiver turns `from` to the mapped source.
    RowCopy copy;
    void* mapping = nullptr;
  };
  /// The pulls that go to one peer, or come from it, with an offer and a reply for each.
  struct PeerPulls {
    int peer;
    std::int64_t bytes = 0;
    std::vector<Pull> pulls = {};
    std::vector<Offer> offers = {};
    std::vector<char> taken = {};

    [[nodiscard]] bool has_offers() const;
  };

  void make_offers(bool can_wait);
  void take_offers(bool can_wait);
  [[nodiscard]] bool map(const Offer& offer, Pull& pull) const;
  template <class T>
  void add_request(Request::Kind kind, int peer, std::vector<T>& items);
  void complete_requests(Communicator& communicator);

  Channel& channel_;
  std::vector<PeerPulls> outgoing_;
  std::vector<PeerPulls> incoming_;
  std::vector<Request> requests_;
  std::vector<RowCopy> copies_;
  bool running_ = false;
};

}  // namespace shardex::detail
