// Splits with segments, and between a Split and the placement that spells it.
#include <algorithm>

#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"

namespace shardex::detail {
namespace {

// The length of some segments, or nothing if it is not that of an axis.
std::optional<std::int64_t> total_length(const std::vector<Segment>& segments, int depth = 1) {
  std::int64_t total = 0;
  for (const Segment& segment : segments) {
    if (depth > max_axes) return std::nullopt;
    const std::optional<std::int64_t> once =
        segment.parts.empty() ? segment.length : total_length(segment.parts, depth + 1);
    std::int64_t all = 0;
    if (!once || *once < 0 || segment.count < 0 ||
        __builtin_mul_overflow(*once, segment.count, &all) ||
        __builtin_add_overflow(total, all, &total)) {
      return std::nullopt;
    }
  }
  return total;
}

Stripes owners_of(const std::vector<Segment>& segments, int axis, const Mesh& mesh,
                  const std::vector<int>& dims) {
  Stripes owners;
  for (auto segment = segments.begin(); segment != segments.end();) {
    const auto next = std::find_if(segment, segments.end(),
                                   [&](const Segment& other) { return other != *segment; });
    Stripes once = !segment->parts.empty()
                       ? owners_of(segment->parts, axis, mesh, dims)
                       : Split::placed(Shard(axis, segment->sizes, segment->direction),
                                       segment->length, mesh, dims)
                             .owners();
    if (!once.empty()) append(owners, repeated(segment->count * (next - segment), std::move(once)));
    segment = next;
  }
  return owners;
}

// A zigzag, or a split into intervals, with sizes only if they are not the default.
std::optional<Segment> as_one_segment(const Split& split, const Mesh& mesh) {
  if (split.segmented()) {
    const bool zigzags = split == Split::zigzag(split.length, mesh, split.dims);
    return zigzags ? std::optional(Segment(split.length, {}, Direction::zigzag)) : std::nullopt;
  }
  const bool is_even = split.sizes() == Split::even(split.length, mesh, split.dims).sizes();
  return Segment(split.length, is_even ? Shape() : split.sizes(),
                 split.backward ? Direction::backward : Direction::forward);
}

std::vector<Segment> segments_of(const Stripes& owners, const Split& like, const Mesh& mesh) {
  const auto whole = [&](Stripes some) {
    return as_one_segment(Split::owned_by(like.dims, like.intervals(), std::move(some)), mesh);
  };
  if (const std::optional<Segment> one = whole(owners)) return {*one};
  std::vector<Segment> segments;
  for (std::span rest = owners; !rest.empty();) {
    const std::span taken = rest.first(std::max<std::size_t>(segment_size(rest), 1));
    segments.push_back(
        taken[0].repeats()
            ? Segment::repeated(taken[0].count, segments_of(taken[0].pattern, like, mesh))
            : whole({taken.begin(), taken.end()}).value());
    rest = rest.subspan(taken.size());
    if (segments.size() < 2) continue;
    Segment& before = segments.end()[-2];
    if (before == segments.back()) before = Segment::repeated(1, {before});
    if (before.parts != std::vector{segments.back()}) continue;
    ++before.count;
    segments.pop_back();
  }
  return segments;
}

}  // namespace

Split Split::owned_by(std::vector<int> dims, int ways, Stripes owners) {
  const bool in_intervals = segment_size(owners) == owners.size();
  const bool backward = in_intervals && owners.size() > 1 && owners[0].owner > owners[1].owner;
  Split split = sized(std::move(dims), owned_counts(owners, ways), backward);
  if (!in_intervals) split.stripes = std::make_shared<const Stripes>(std::move(owners));
  return split;
}

Split Split::zigzag(std::int64_t length, const Mesh& mesh, const std::vector<int>& dims) {
  Stripes owners = even(length - length / 2, mesh, dims).owners();
  for (Stripe& stripe : sized(dims, even(length / 2, mesh, dims).sizes(), true).owners()) {
    append(owners, std::move(stripe));
  }
  return owned_by(dims, span_of(mesh, dims), std::move(owners));
}

Split Split::placed(const Shard& shard, std::int64_t length, const Mesh& mesh,
                    const std::vector<int>& dims) {
  const int parts = span_of(mesh, dims);
  const bool zigzags = shard.direction == Direction::zigzag;
  const bool backward = shard.direction == Direction::backward;
  if (shard.segments.empty() ? zigzags && !shard.sizes.empty()
                             : zigzags || backward || !shard.sizes.empty()) {
    fail(ErrorKind::value, "layout",
         "got {:.200}; expected segments and zigzag to stand alone, without sizes or a direction",
         to_string(Placements{shard}));
  }
  if (!shard.segments.empty()) {
    if (total_length(shard.segments) != length) {
      fail(ErrorKind::value, "layout",
           "got {:.200} for axis {}; expected segments of 0 or more that add up to {}",
           to_string(Placements{shard}), shard.axis, length);
    }
    return owned_by(dims, parts, owners_of(shard.segments, shard.axis, mesh, dims));
  }
  if (zigzags) return zigzag(length, mesh, dims);
  if (shard.sizes.empty()) {
    Split forward = even(length, mesh, dims);
    return backward ? sized(dims, forward.sizes(), true) : std::move(forward);
  }
  std::int64_t left = length;
  for (const std::int64_t size : shard.sizes) left = size < 0 || left < 0 ? -1 : left - size;
  if (shard.sizes.size() != parts || left != 0) {
    fail(ErrorKind::value, "layout",
         "got sizes {} for axis {} on mesh {}; expected {} sizes of 0 or more that add up to {}",
         to_string(shard.sizes), shard.axis, to_string(mesh), parts, length);
  }
  return sized(dims, shard.sizes, backward);
}

Shard Split::placement(int axis, const Mesh& mesh) const {
  if (!segmented()) {
    // A backward axis always shows its sizes: nobody should have to guess where it starts.
    return Shard(axis, *this == even(length, mesh, dims) ? Shape() : sizes(),
                 backward ? Direction::backward : Direction::forward);
  }
  std::vector<Segment> segments = segments_of(*stripes, *this, mesh);
  const bool zigzags = segments.size() == 1 && segments[0].parts.empty();
  return zigzags ? Shard(axis, {}, Direction::zigzag) : Shard::segmented(axis, std::move(segments));
}

Stripes Split::owners() const {
  if (segmented()) return *stripes;
  Stripes result;
  for (int interval = 0; interval < intervals(); ++interval) {
    append(result, {size(interval), flip(interval)});
  }
  return result;
}

int Split::owner_of(std::int64_t element) const {
  return segmented() ? static_cast<int>(owner_at(*stripes, element)) : flip(interval_at(element));
}

std::int64_t Split::held_before(const Mesh& mesh, int position, std::int64_t end) const {
  if (segmented()) return owned_before(*stripes, coordinate_on(mesh, dims, position), end);
  const Held held = held_at(mesh, position);
  return std::clamp<std::int64_t>(end - held.start, 0, held.size);
}

std::int64_t Split::held_element(const Mesh& mesh, int position, std::int64_t number) const {
  return segmented() ? owned_element(*stripes, coordinate_on(mesh, dims, position), number)
                     : held_at(mesh, position).start + number;
}

// The same owners can be grouped into repeats in several ways.
bool Split::operator==(const Split& other) const {
  if (length != other.length || backward != other.backward || dims != other.dims ||
      cuts != other.cuts || segmented() != other.segmented()) {
    return false;
  }
  return stripes == other.stripes || *stripes == *other.stripes ||
         count_alike(*stripes, *other.stripes, intervals()) == length;
}

bool is_segmented(const Layout& layout, int axes) {
  const std::span splits = splits_of(layout);
  return std::ranges::any_of(splits.first(std::min(axes, layout.ndim())), &Split::segmented);
}

Box box_in_piece(const Layout& layout, int rank, Box box) {
  const int position = layout.mesh().position(rank).value();
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    box.offset[axis] =
        splits_of(layout)[axis].held_before(layout.mesh(), position, box.offset[axis]);
  }
  return box;
}

}  // namespace shardex::detail
