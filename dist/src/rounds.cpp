#include "dist/src/rounds.h"

#include <algorithm>

#include "ops/src/access.h"
#include "ops/src/views.h"

namespace shardex::detail {
namespace {

Shape shape_of(const Rows& rows) {
  if (!rows.positions) return rows.array.shape();
  return concat({rows.positions->size()}, tail(rows.array.shape(), rows.axes));
}

Rows part_of(const Rows& rows, const Box& box) {
  if (!rows.positions) return {window(rows.array, box)};
  const Box columns{concat(Shape(rows.axes, 0), tail(box.offset, 1)),
                    concat(head(rows.array.shape(), rows.axes), tail(box.shape, 1))};
  return {window(rows.array, columns), rows.axes,
          narrow(*rows.positions, 0, box.offset[0], box.shape[0])};
}

bool in_one_stretch(const Rows& rows) { return !rows.positions && rows.array.is_contiguous(); }

}  // namespace

std::int64_t bytes_of(const Rows& rows) {
  if (!rows.positions) return rows.array.nbytes();
  return rows.positions->size() * product(std::span(rows.array.shape()).subspan(rows.axes)) *
         item_size(rows.array.dtype());
}

RoundMaker::RoundMaker(const Messages& messages, const Channel& channel, int rank)
    : messages_(messages),
      channel_(channel),
      rank_(rank),
      sends_(streams_of(messages.sends)),
      receives_(streams_of(messages.receives)) {}

std::vector<RoundMaker::Stream> RoundMaker::streams_of(std::span<const Message> messages) {
  std::vector<Stream> streams;
  for (auto first = messages.begin(); first != messages.end();) {
    const auto end = std::find_if(first, messages.end(),
                                  [&](const Message& other) { return other.peer != first->peer; });
    streams.push_back({{std::exchange(first, end), end}});
  }
  return streams;
}

bool RoundMaker::next(std::int64_t chunk, Round& round) {
  round.slot = static_cast<int>(made_ % Transport::slots);
  for (auto* copies : {&round.packs, &round.terms, &round.unpacks}) copies->clear();
  round.sends.clear();
  round.receives.clear();
  round.folds.clear();
  staged_ = round.slot * (channel_.staging.size() / Transport::slots);
  chunk_ = chunk;

  for (Stream& stream : sends_) add_segment(stream, Flow::out, round);
  for (Stream& stream : receives_) add_segment(stream, Flow::in, round);
  for (const Reduction& reduction : messages_.reductions) {
    const Chunks chunks = chunks_of({reduction.to});
    if (made_ < chunks.count()) add_fold(reduction, chunks[made_], round);
  }
  ++made_;
  return !round.sends.empty() || !round.receives.empty();
}

Chunks RoundMaker::chunks_of(const Rows& rows) const {
  return {shape_of(rows), chunk_ / item_size(rows.array.dtype())};
}

// Moves what fits in one chunk from the stream to `parts_`, and returns its bytes. A message that
// needs several chunks shares only its last with others.
std::int64_t RoundMaker::take_parts(Stream& stream) {
  parts_.clear();
  std::int64_t bytes = 0;
  while (!stream.messages.empty()) {
    const Rows& rows = stream.messages.front().rows;
    if (bytes + bytes_of(rows) <= chunk_) {
      parts_.push_back(rows);
      bytes += bytes_of(rows);
    } else {
      if (bytes > 0) break;
      const Chunks chunks = chunks_of(rows);
      parts_.push_back(part_of(rows, chunks[stream.chunks_taken++]));
      bytes = bytes_of(parts_.back());
      if (stream.chunks_taken < chunks.count()) break;
    }
    stream = {stream.messages.subspan(1)};
  }
  return bytes;
}

void RoundMaker::add_segment(Stream& stream, Flow flow, Round& round) {
  if (stream.messages.empty()) return;
  const int peer = stream.messages.front().peer;
  const std::int64_t bytes = take_parts(stream);
  std::byte* place = channel_.transport->lane(peer, made_, flow);
  const bool in_place = place == nullptr && parts_.size() == 1 && in_one_stretch(parts_[0]);
  if (place == nullptr) {
    place = in_place ? static_cast<std::byte*>(parts_[0].array.data()) : stage(bytes);
  }
  const bool out = flow == Flow::out;
  (out ? round.sends : round.receives).push_back({peer, place, static_cast<std::size_t>(bytes)});
  if (in_place) return;
  for (Rows& part : parts_) {
    Rows packed{array_at(place, shape_of(part), part.array.dtype())};
    place += packed.array.nbytes();
    if (out) {
      round.packs.push_back({std::move(part), std::move(packed)});
    } else {
      round.unpacks.push_back({std::move(packed), std::move(part)});
    }
  }
}

void RoundMaker::add_fold(const Reduction& reduction, const Box& box, Round& round) {
  const Array to = window(reduction.to, box);
  const DType dtype = to.dtype();
  const std::int64_t count = std::ssize(reduction.peers);
  std::byte* const first = stage(count * to.nbytes());
  for (std::int64_t term = 0; term < count; ++term) {
    const int peer = reduction.peers[term];
    const Array row = array_at(first + term * to.nbytes(), box.shape, dtype);
    if (peer == rank_) {
      round.terms.push_back({{window(reduction.own, box)}, {row}});
      continue;
    }
    std::byte* lane = channel_.transport->lane(peer, made_, Flow::in);
    if (lane != nullptr) round.terms.push_back({{array_at(lane, box.shape, dtype)}, {row}});
    round.receives.push_back(
        {peer, lane != nullptr ? lane : row.data(), static_cast<std::size_t>(to.nbytes())});
  }
  const bool direct = to.is_contiguous();
  round.folds.push_back({reduction.op, array_at(first, {count, to.size()}, dtype),
                         array_at(direct ? to.data() : first, {to.size()}, dtype)});
  if (!direct) round.unpacks.push_back({{array_at(first, box.shape, dtype)}, {to}});
}

std::byte* RoundMaker::stage(std::int64_t bytes) {
  const std::int64_t alignment = std::min(chunk_, staging_alignment);
  const std::int64_t end = staged_ + ceil_div(bytes, alignment) * alignment;
  return static_cast<std::byte*>(channel_.staging.data()) + std::exchange(staged_, end);
}

// It keeps the staging memory alive, which a later and wider exchange may replace.
Array RoundMaker::array_at(void* data, Shape shape, DType dtype) const {
  Shape strides = row_major_strides(shape);
  return ArrayAccess::view(channel_.staging, data, std::move(shape), std::move(strides), dtype);
}

}  // namespace shardex::detail
