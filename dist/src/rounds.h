#pragma once

#include <span>
#include <vector>

#include "dist/src/transport/transport.h"
#include "mesh/src/geometry.h"
#include "ops/src/backend.h"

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

/// The arguments of `Backend::fold`.
struct Fold {
  ReduceOp op;
  Array terms;
  Array to;
};

/// At most one chunk to and from each peer, and the work around that, in the order that it is done.
struct Round {
  int slot = 0;
  std::vector<RowCopy> packs;
  std::vector<Segment> sends;
  std::vector<Segment> receives;
  std::vector<RowCopy> terms;
  std::vector<Fold> folds;
  std::vector<RowCopy> unpacks;
};

/// Both ends of a connection cut its messages alike: long ones into chunks, and short ones packed
/// together. A chunk that is one contiguous stretch travels from and into place. The rest goes
/// through the channel's staging memory, or through the transport's own where it has some.
class RoundMaker {
 public:
  RoundMaker(const Messages& messages, const Channel& channel, int rank);

  /// Replaces `round` by the next one, if there is one. `chunk`, in bytes, is the same every time.
  bool next(std::int64_t chunk, Round& round);

 private:
  /// What is left of the messages of one peer.
  struct Stream {
    std::span<const Message> messages;
    std::int64_t chunks_taken = 0;  ///< Of the first.
  };

  static std::vector<Stream> streams_of(std::span<const Message> messages);
  [[nodiscard]] Chunks chunks_of(const Rows& rows) const;
  std::int64_t take_parts(Stream& stream);
  void add_segment(Stream& stream, Flow flow, Round& round);
  void add_fold(const Reduction& reduction, const Box& box, Round& round);
  std::byte* stage(std::int64_t bytes);
  [[nodiscard]] Array array_at(void* data, Shape shape, DType dtype) const;

  const Messages& messages_;
  const Channel& channel_;
  int rank_;
  std::vector<Stream> sends_;
  std::vector<Stream> receives_;
  std::vector<Rows> parts_;
  std::int64_t chunk_ = 0;
  std::int64_t made_ = 0;
  std::int64_t staged_ = 0;
};

}  // namespace shardex::detail
