#pragma once

#include <optional>
#include <vector>

#include "dist/src/runtime.h"
#include "ops/src/backend.h"

namespace shardex::detail {

/// What one rank sends and receives in one step; the only way that bulk data crosses ranks.
///
/// A message is a whole array, or with positions those rows of it. Between two ranks, sends and
/// receives match in order and in shape, and empty ones are skipped. Contiguous stretches travel
/// from and into place. The rest is packed through bounded staging memory, a chunk of every
/// message in each round, while the round before is under way.
class Exchange {
 public:
  Exchange(Runtime& runtime, const Device& device)
      : runtime_(runtime), channel_(runtime.channel(device)) {}

  void send(int peer, Rows rows);
  void receive(int peer, Rows rows);
  /// A send and a receive with one peer, or a local copy if it is this rank.
  void swap(int peer, Rows sent, Rows received);
  /// Receives a term from each of `peers` and folds them in that order. This rank's is `own`.
  void fold(ReduceOp op, std::vector<int> peers, const Array& own, const Array& to);

  /// Collective. It begins with an agreement, so nothing is written unless every rank is ready.
  void run();

 private:
  struct Message {
    std::vector<int> peers;
    Rows rows;
    std::optional<ReduceOp> op = {};
    Array own = {};
  };
  class Rounds;

  [[nodiscard]] std::uint64_t ledger() const;
  /// Allocates, and returns the largest chunk that this rank has room for.
  std::int64_t reserve();

  Runtime& runtime_;
  Channel& channel_;
  std::vector<Message> sends_;
  std::vector<Message> receives_;
  std::vector<std::pair<Rows, Rows>> copies_;
};

}  // namespace shardex::detail
