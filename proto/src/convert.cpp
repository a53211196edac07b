#include <algorithm>

#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "shardex/proto.h"

namespace shardex {
namespace {

using detail::fail;
using WireOp = v1::Placement::Partial;
using WireError = v1::Reply::Error;

static_assert(static_cast<int>(ReduceOp::sum) == WireOp::SUM &&
              static_cast<int>(ReduceOp::prod) == WireOp::PROD &&
              static_cast<int>(ReduceOp::max) == WireOp::MAX &&
              static_cast<int>(ReduceOp::min) == WireOp::MIN &&
              static_cast<int>(ReduceOp::avg) == WireOp::AVG);

// For a Shard or a Segment.
template <class ShardOrSegment, class Message>
void store_sizes_and_direction(const ShardOrSegment& split, Message& message) {
  message.mutable_sizes()->Add(split.sizes.begin(), split.sizes.end());
  message.set_backward(split.direction == Direction::backward);
  message.set_zigzag(split.direction == Direction::zigzag);
}

template <class ShardOrSegment, class Message>
ShardOrSegment with_sizes_and_direction(ShardOrSegment split, const Message& message) {
  split.sizes.assign(message.sizes().begin(), message.sizes().end());
  if (message.backward()) split.direction = Direction::backward;
  if (message.zigzag()) split.direction = Direction::zigzag;
  return split;
}

using WireSegments = google::protobuf::RepeatedPtrField<v1::Placement::Segment>;

void store(const std::vector<Segment>& segments, WireSegments& messages) {
  for (const Segment& segment : segments) {
    v1::Placement::Segment& message = *messages.Add();
    message.set_length(segment.length);
    store_sizes_and_direction(segment, message);
    if (!segment.parts.empty()) message.set_count(segment.count);
    store(segment.parts, *message.mutable_parts());
  }
}

std::vector<Segment> segments_in(const WireSegments& messages) {
  std::vector<Segment> segments;
  for (const v1::Placement::Segment& message : messages) {
    segments.push_back(message.parts().empty()
                           ? with_sizes_and_direction(Segment(message.length()), message)
                           : Segment::repeated(message.count(), segments_in(message.parts())));
  }
  return segments;
}

void store(const Placement& placement, v1::Placement& message) {
  if (const auto* shard = std::get_if<Shard>(&placement)) {
    message.mutable_shard()->set_axis(shard->axis);
    store_sizes_and_direction(*shard, *message.mutable_shard());
    store(shard->segments, *message.mutable_shard()->mutable_segments());
  } else if (const auto* partial = std::get_if<Partial>(&placement)) {
    message.mutable_partial()->set_op(static_cast<WireOp::Op>(partial->op));
  } else if (const auto* only = std::get_if<Only>(&placement)) {
    message.mutable_only()->set_coordinate(only->coordinate);
  } else {
    message.mutable_replicate();
  }
}

Placement placement_of(const v1::Placement& message) {
  if (message.has_replicate()) return Replicate{};
  if (message.has_only()) return Only(message.only().coordinate());
  if (message.has_shard()) {
    const v1::Placement::Shard& shard = message.shard();
    return with_sizes_and_direction(Shard::segmented(shard.axis(), segments_in(shard.segments())),
                                    shard);
  }
  if (!message.has_partial()) {
    fail(ErrorKind::value, "layout",
         "got a placement of no known kind; expected replicate, shard, partial or only");
  }
  const int op = message.partial().op();
  if (!WireOp::Op_IsValid(op)) {
    fail(ErrorKind::value, "layout", "got reduction {}; expected SUM, PROD, MAX, MIN or AVG", op);
  }
  return Partial(static_cast<ReduceOp>(op));
}

WireError::Kind wire_kind(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::index:
      return WireError::INDEX;
    case ErrorKind::value:
      return WireError::VALUE;
    case ErrorKind::type:
      return WireError::TYPE;
    case ErrorKind::overflow:
      return WireError::NUMBER_OVERFLOW;
    case ErrorKind::file:
      return WireError::FILE;
    case ErrorKind::memory:
      return WireError::MEMORY;
    case ErrorKind::device:
      return WireError::DEVICE;
    case ErrorKind::mismatch:
      return WireError::MISMATCH;
    case ErrorKind::timeout:
      return WireError::TIMEOUT;
    case ErrorKind::other:
      break;
  }
  return WireError::OTHER;
}

}  // namespace

v1::Mesh to_proto(const Mesh& mesh) {
  v1::Mesh message;
  for (const Mesh::Dim& dim : mesh.dims()) {
    v1::Mesh::Dim& entry = *message.add_dims();
    entry.set_name(dim.name);
    entry.set_size(dim.size);
  }
  const std::vector<int>& ranks = mesh.ranks();
  const bool from_zero =
      std::is_sorted(ranks.begin(), ranks.end()) && ranks.back() == mesh.size() - 1;
  if (!from_zero) message.mutable_ranks()->Add(ranks.begin(), ranks.end());
  return message;
}

Mesh from_proto(const v1::Mesh& message) {
  std::vector<Mesh::Dim> dims;
  for (const v1::Mesh::Dim& dim : message.dims()) dims.push_back({dim.name(), dim.size()});
  return Mesh(std::move(dims), {message.ranks().begin(), message.ranks().end()});
}

v1::Layout to_proto(const Layout& layout) {
  v1::Layout message;
  *message.mutable_mesh() = to_proto(layout.mesh());
  message.mutable_shape()->Add(layout.shape().begin(), layout.shape().end());
  for (const Placement& placement : layout.placements()) {
    store(placement, *message.add_placements());
  }
  return message;
}

Layout from_proto(const v1::Layout& message) {
  Placements placements;
  for (const v1::Placement& entry : message.placements()) placements.push_back(placement_of(entry));
  return {from_proto(message.mesh()), Shape(message.shape().begin(), message.shape().end()),
          placements};
}

v1::Reply::Error to_proto(const Error& error) {
  WireError message;
  message.set_message(detail::valid_utf8(error.what()));
  message.set_kind(wire_kind(error.kind()));
  return message;
}

}  // namespace shardex
