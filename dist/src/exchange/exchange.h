#pragma once

#include <memory>
#include <vector>

#include "dist/src/comm/communicator.h"
#include "dist/src/exchange/pulls.h"
#include "dist/src/exchange/rounds.h"

namespace shardex::detail {

/// How bytes are tallied. Data counts as control while a `Communicator::AsControl` exists.
enum class Cargo { data, control };

/// What one rank sends and receives in one step; the only way that bulk data crosses ranks.
///
/// A message is a whole array, or with positions those rows of it. Between two ranks, sends and
/// receives match in order and in shape, and empty ones are skipped.
class Exchange {
 public:
  Exchange(Communicator& communicator, Channel& channel, Cargo cargo = Cargo::data)
      : communicator_(communicator), channel_(channel), cargo_(cargo) {}

  void send(int peer, Rows rows);
  void receive(int peer, Rows rows);
  /// A send and a receive with one peer, or a local copy if it is this rank.
  void swap(int peer, Rows sent, Rows received);
  /// Receives a term from each of `peers` and folds them in that order. This rank's is `own`.
  /// Those peers send this rank nothing else in the exchange.
  void fold(ReduceOp op, std::vector<int> peers, const Array& own, const Array& to);
  /// `element` is a 0-D array.
  void fill(const Array& element, const Array& to);
  /// An exchange that runs right after this one, as a part of it, and so may send what this one has
  /// received. It is made on first use, which ranks that have no part in it may leave out.
  [[nodiscard]] Exchange& then();

  /// Collective. It allocates and then agrees, so nothing is written unless every rank is ready.
  void run();

  /// Sets up exchanges that will run in this order, for `replay`. Collective; a rank may leave out
  /// those in which it has no part. It allocates only the first time.
  static void prepare(Communicator& communicator, std::span<Exchange* const> exchanges);
  /// Runs a prepared exchange, with no agreement and no allocation.
  void replay();
  /// Of a prepared exchange: has its messages follow the operands of a schedule.
  void track(Schedule& schedule);

  /// Whether this rank has anything to send or receive in it, once it is prepared.
  [[nodiscard]] bool crosses() const {
    return maker_ != nullptr || left_in_use_ || (next_ && next_->crosses());
  }
  /// Whether a failure has left its memory with the fabric, or with a peer that pulls from it.
  [[nodiscard]] bool left_in_use() const { return left_in_use_ || (next_ && next_->left_in_use()); }

 private:
  /// Allocates, and works out this rank's terms.
  void reserve();
  /// `replay`, without the exchanges that follow.
  void carry();

  Communicator& communicator_;
  Channel& channel_;
  Cargo cargo_;
  Messages messages_;
  std::vector<RowCopy> copies_;
  std::int64_t output_bytes_ = 0;
  /// It takes over the messages, if there are any.
  std::unique_ptr<RoundMaker> maker_;
  std::unique_ptr<Pulls> pulls_;  ///< If some of them may be pulled.
  std::unique_ptr<Exchange> next_;
  /// Of this rank's messages; none until it is reserved.
  std::optional<std::uint64_t> checksum_;
  std::int64_t largest_chunk_ = INT64_MAX;  ///< That this rank has room for.
  bool left_in_use_ = false;
};

/// Ends the World for a failure of this rank in mid-transfer, where no agreement can tell the
/// peers.
void abandon_transfer(Communicator& communicator) noexcept;

}  // namespace shardex::detail
