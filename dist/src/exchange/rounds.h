#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "dist/src/exchange/transport/transport.h"
#include "mesh/src/geometry.h"
#include "ops/src/array/schedule.h"

/// Cutting messages into rounds of bounded size. Everything here is local.
namespace shardex::detail {

inline constexpr std::int64_t staging_alignment = 256;

struct Message {
  int peer;
  Rows rows;
};

/// Terms from `peers` that are folded into `to`. If this rank is among them, its term is `own`.
struct Reduction {
  ReduceOp op;
  std::vector<int> peers;
  Array own;
  Array to;
};

/// None is empty, and those of one peer are adjacent.
struct Messages {
  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<Reduction> reductions;
};

[[nodiscard]] std::int64_t bytes_of(const Rows& rows);

/// The largest chunk that a rank has room for, and the staging memory of one slot that this takes.
/// A smaller chunk takes no more.
struct StagingNeed {
  std::int64_t chunk;
  std::int64_t room;
};
/// A direct transport needs room only for what is packed, and if that fits, nothing is cut.
[[nodiscard]] StagingNeed staging_need(const Messages& messages, const Channel& channel, int ranks);

/// The rows of a message, seen one chunk at a time. Only making one allocates.
class Chunked {
 public:
  /// `staging` is kept alive, since a later and wider exchange may replace the channel's.
  Chunked(int peer, Rows given, const Array& staging);

  /// Sets the size of a chunk.
  void cut(std::int64_t chunk_bytes, Box& scratch);
  void track(Schedule& schedule);
  [[nodiscard]] int peer() const { return peer_; }
  [[nodiscard]] std::int64_t chunks() const { return chunks_.count(); }

  /// Turns to a chunk. `scratch` has room for the axes.
  void select(std::int64_t chunk, Box& scratch);
  /// The chunk, and a row-major array of its shape that may be put anywhere.
  Rows rows;
  Rows dense;
  /// Whether it has arrived by other means, so that the rounds leave it out.
  bool left_out = false;

 private:
  Chunked(int peer, Shape shape, Rows&& given, const Array& staging);
  void turn_to(std::int64_t chunk, Box& scratch);

  int peer_;
  void* first_element_;
  std::int64_t* first_position_;
  std::int64_t* first_inner_;
  Chunks chunks_;
  std::int64_t selected_ = 0;
  std::int64_t skipped_ = 0;  // Bytes from the first element to that chunk.
};

/// At most a chunk's worth to and from each peer, and the work around that.
struct Round {
  /// A chunk, and where it lies packed.
  struct Packed {
    Chunked* message;
    std::int64_t chunk;
    std::byte* place;
  };

  std::int64_t number = 0;
  int slot = 0;
  std::vector<Packet> sends;
  std::vector<Packet> receives;
  std::vector<Packed> packs;
  std::vector<Packed> unpacks;
};

/// Makes the rounds of one exchange. Sender and receiver cut their messages in the same way: long
/// ones into chunks, and short ones packed together. A contiguous chunk is sent from where it lies,
/// and received in place. Any other goes through the channel's staging memory, or through the
/// transport's own. A direct transport, such as NCCL, packs only messages under 64 KiB together.
///
/// Only the constructor allocates, and no more for long messages than for short ones.
class RoundMaker {
 public:
  RoundMaker(Messages messages, const Channel& channel, int rank);

  /// Sets the size of a chunk.
  void cut(std::int64_t chunk_bytes);
  void track(Schedule& schedule);
  /// Leaves a message out of the rounds, or takes it back in, as its other end does too. The sends
  /// are numbered first, and then the receives.
  void leave_out(std::size_t message, bool out) { messages_[message].left_out = out; }
  /// Rounds are asked for in order from 0, any number of times over. Null after the last. A round
  /// is valid until the next one of its slot is made.
  [[nodiscard]] const Round* make(std::int64_t number);
  void pack(const Round& round);
  /// Folds too.
  void unpack(const Round& round, std::int64_t output_bytes);

 private:
  /// The messages of one peer, and how far they have got.
  struct Stream {
    std::span<Chunked> messages;
    std::size_t next = 0;
    std::int64_t chunks_taken = 0;  ///< Of that one.
  };
  struct Fold {
    ReduceOp op;
    std::vector<int> peers;
    std::optional<Chunked> own;
    Chunked to;
    /// Views of staging memory: all terms, and two of one term each.
    Array terms;
    Array source;
    Array target;
    std::array<std::byte*, Transport::slots> staged{};
  };

  std::int64_t add_packet(Stream& stream, Flow flow, Round& round, std::int64_t room);
  void add_terms(Fold& fold, Round& round);
  void fold_terms(Fold& fold, const Round& round);
  void copy(std::span<const Round::Packed> chunks, Flow flow, std::int64_t output_bytes);
  [[nodiscard]] std::int64_t padded(std::int64_t bytes) const;
  std::byte* stage(std::int64_t bytes);

  Backend& backend_;
  const Transport& transport_;
  int rank_;
  std::byte* staging_;
  std::int64_t slot_bytes_;
  std::vector<Chunked> messages_;
  std::vector<Stream> streams_;  // Those that send come first.
  std::size_t sending_streams_ = 0;
  std::vector<Fold> folds_;
  std::array<Round, Transport::slots> rounds_;
  std::vector<RowCopy> copies_;
  Box box_;
  std::int64_t chunk_ = 0;
  std::int64_t staged_ = 0;
};

}  // namespace shardex::detail
