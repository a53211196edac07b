#include "dist/src/exchange.h"

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "mesh/src/geometry.h"
#include "ops/src/views.h"

namespace shardex::detail {
namespace {

constexpr std::int64_t widest_element = 16;

// On the host a chunk should stay in the cache between packing and sending.
std::int64_t preferred_chunk(const Device& device) {
  return device.kind() == DeviceKind::cpu ? 1 << 19 : 1 << 30;
}

Shape shape_of(const Rows& rows) {
  if (!rows.positions) return rows.array.shape();
  return concat({rows.positions->size()}, tail(rows.array.shape(), rows.axes));
}

std::int64_t bytes_of(const Rows& rows) {
  return product(shape_of(rows)) * item_size(rows.array.dtype());
}

Rows part_of(const Rows& rows, const Box& box) {
  if (!rows.positions) return {window(rows.array, box)};
  const Box columns{concat(Shape(rows.axes, 0), tail(box.offset, 1)),
                    concat(head(rows.array.shape(), rows.axes), tail(box.shape, 1))};
  return {window(rows.array, columns), rows.axes,
          narrow(*rows.positions, 0, box.offset[0], box.shape[0])};
}

bool in_one_stretch(const Rows& rows) { return !rows.positions && rows.array.is_contiguous(); }

void copy(const Rows& from, const Rows& to) {
  Backend& backend = Backend::of(to.array);
  if (!from.positions && !to.positions) return backend.copy(from.array, to.array);
  backend.copy_rows(from, to, (from.positions ? from : to).positions->size());
}

Segment segment_of(int peer, const Array& array) {
  return {peer, array.data(), static_cast<std::size_t>(array.nbytes())};
}

}  // namespace

// Carries out an exchange whose chunk size is agreed.
class Exchange::Rounds {
 public:
  Rounds(const Exchange& exchange, std::int64_t chunk)
      : channel_(exchange.channel_),
        rank_(exchange.runtime_.rank()),
        alignment_(std::min<std::int64_t>(chunk, 256)) {
    const auto cut = [&](const Message& message) {
      return Stream{&message,
                    Chunks(shape_of(message.rows), chunk / item_size(message.rows.array.dtype()))};
    };
    for (const Message& message : exchange.sends_) sends_.push_back(cut(message));
    for (const Message& message : exchange.receives_) receives_.push_back(cut(message));
  }

  // Packs and starts the next round, if there is one.
  void start() {
    const auto done = [&](const Stream& stream) { return stream.chunks.count() <= started_; };
    std::erase_if(sends_, done);
    std::erase_if(receives_, done);
    if (sends_.empty() && receives_.empty()) return;
    const int slot = static_cast<int>(started_ % Transport::slots);
    used_ = slot * (channel_.staging.size() / Transport::slots);
    outgoing_.clear();
    incoming_.clear();
    for (const Stream& stream : sends_) pack(*stream.message, stream.chunks[started_]);
    for (const Stream& stream : receives_) {
      expect(*stream.message, stream.chunks[started_], arrivals_.at(slot));
    }
    channel_.transport->start(slot, outgoing_, incoming_);
    ++started_;
  }

  void finish_all() {
    for (std::int64_t round = 0; round < started_; ++round) {
      start();
      const int slot = static_cast<int>(round % Transport::slots);
      channel_.transport->finish(slot);
      for (const Arrival& arrival : arrivals_.at(slot)) unpack(arrival);
      arrivals_.at(slot).clear();
    }
  }

 private:
  struct Stream {
    const Message* message;
    Chunks chunks;
  };
  // Staged terms, one for each sender, and where they belong.
  struct Arrival {
    Array terms;
    Rows to;
    std::optional<ReduceOp> op;
  };

  Array stage(const Shape& shape, DType dtype) {
    Array array = carve(channel_.staging, used_, shape, dtype);
    used_ += ceil_div(array.nbytes(), alignment_) * alignment_;
    return array;
  }

  void pack(const Message& message, const Box& box) {
    const Rows part = part_of(message.rows, box);
    Array packed = part.array;
    if (!in_one_stretch(part)) {
      packed = stage(box.shape, part.array.dtype());
      copy(part, {packed});
    }
    outgoing_.push_back(segment_of(message.peers[0], packed));
  }

  void expect(const Message& message, const Box& box, std::vector<Arrival>& arrivals) {
    const Rows part = part_of(message.rows, box);
    if (!message.op && in_one_stretch(part)) {
      return incoming_.push_back(segment_of(message.peers[0], part.array));
    }
    const std::int64_t count = std::ssize(message.peers);
    const Array terms = stage({count, product(box.shape)}, part.array.dtype());
    for (std::int64_t term = 0; term < count; ++term) {
      const Array row = pick(terms, 0, term);
      if (message.peers[term] == rank_) {
        copy({window(message.own, box)}, {row.reshape(box.shape)});
      } else {
        incoming_.push_back(segment_of(message.peers[term], row));
      }
    }
    arrivals.push_back({terms, part, message.op});
  }

  static void unpack(const Arrival& arrival) {
    const Array first = pick(arrival.terms, 0, 0);
    if (arrival.op) {
      const bool direct = in_one_stretch(arrival.to);
      Backend::of(first).fold(*arrival.op, arrival.terms,
                              direct ? arrival.to.array.reshape(first.shape()) : first);
      if (direct) return;
    }
    copy({first.reshape(shape_of(arrival.to))}, arrival.to);
  }

  Channel& channel_;
  int rank_;
  std::int64_t alignment_;
  std::vector<Stream> sends_, receives_;
  std::vector<Segment> outgoing_, incoming_;
  std::array<std::vector<Arrival>, Transport::slots> arrivals_;
  std::int64_t started_ = 0;
  std::int64_t used_ = 0;
};

void Exchange::send(int peer, Rows rows) {
  if (bytes_of(rows) > 0) sends_.push_back({{peer}, std::move(rows)});
}

void Exchange::receive(int peer, Rows rows) {
  if (bytes_of(rows) > 0) receives_.push_back({{peer}, std::move(rows)});
}

void Exchange::swap(int peer, Rows sent, Rows received) {
  if (peer == runtime_.rank()) {
    copies_.emplace_back(std::move(sent), std::move(received));
  } else {
    send(peer, std::move(sent));
    receive(peer, std::move(received));
  }
}

void Exchange::fold(ReduceOp op, std::vector<int> peers, const Array& own, const Array& to) {
  receives_.push_back({std::move(peers), {to}, op, own});
}

std::uint64_t Exchange::ledger() const {
  const int rank = runtime_.rank();
  std::uint64_t sum = 0;
  std::map<std::pair<int, int>, int> numbers;
  const auto enter = [&](int from, int to, const Message& message) {
    if (from != to)
      sum ^= Agreement::entry(from, to, numbers[{from, to}]++, bytes_of(message.rows));
  };
  for (const Message& message : sends_) enter(rank, message.peers[0], message);
  for (const Message& message : receives_) {
    for (const int peer : message.peers) enter(peer, rank, message);
  }
  return sum;
}

std::int64_t Exchange::reserve() {
  std::int64_t width = std::ssize(sends_);
  for (const Message& message : receives_) width += std::ssize(message.peers);
  if (width == 0) return INT64_MAX;
  constexpr std::int64_t alignment = 256;
  const std::int64_t room =
      std::max(runtime_.staging_bytes() / Transport::slots, width * widest_element);
  const std::int64_t slot = ceil_div(room, alignment) * alignment;
  if (channel_.staging.size() < slot * Transport::slots) {
    channel_.staging = Array::empty({slot * Transport::slots}, DType::uint8, channel_.device);
  }
  channel_.transport->reserve(room);
  const auto chunk = std::bit_floor(static_cast<std::uint64_t>(room / width));
  return std::min(static_cast<std::int64_t>(chunk), preferred_chunk(channel_.device));
}

void Exchange::run() {
  const std::int64_t chunk = runtime_.agreement().reach({"exchange", ledger(), reserve()});
  const std::int64_t before = channel_.transport->bytes_sent();
  try {
    Rounds rounds(*this, chunk);
    rounds.start();
    for (const auto& [from, to] : copies_) copy(from, to);
    rounds.finish_all();
  } catch (...) {
    // The peers are in mid-transfer, and would not hear of the failure.
    runtime_.communicator().mark_broken("a transfer failed");
    throw;
  }
  runtime_.tally(channel_.transport->bytes_sent() - before);
}

}  // namespace shardex::detail
