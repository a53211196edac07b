#include "dist/src/io/checkpoint/partition.h"

#include <algorithm>
#include <map>

#include "dist/src/io/files/boxes.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "mesh/src/text.h"
#include "ops/src/array/basic_view.h"
#include "shardex/plan.h"

namespace shardex::detail {
namespace {

constexpr std::int64_t most_pad = 1 << 20;

template <class... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  fail(ErrorKind::value, "split", format, std::forward<Args>(args)...);
}

Mesh line_of(std::int64_t size) { return Mesh({Mesh::Dim{"", static_cast<int>(size)}}); }

// The default split of `count` blocks of `length`.
Shape in_blocks(std::int64_t count, std::int64_t length, std::int64_t parts) {
  Shape sizes = Split::even(count, line_of(parts), {0}).sizes();
  for (std::int64_t& size : sizes) size *= length;
  return sizes;
}

Layout layout_of(const Shape& shape, int axis, const Cut::Segment& segment, int pieces) {
  if (!segment.heads) return {line_of(pieces), shape, {Shard(axis)}};
  const std::int64_t groups = segment.groups.value_or(*segment.heads);
  const bool shares_groups = (segment.groups || segment.repeat) && pieces > groups;
  if (!shares_groups || pieces % groups != 0) {
    return {line_of(pieces), shape, {Shard(axis, in_blocks(groups, shape[axis] / groups, pieces))}};
  }
  const int each = pieces / static_cast<int>(groups);
  const Mesh grid({{"", static_cast<int>(groups)}, {"", each}});
  if (segment.repeat) return {grid, shape, {Shard(axis), Replicate{}}};
  const Shape within = in_blocks(*segment.heads / groups, shape[axis] / *segment.heads, each);
  Shape sizes;
  for (std::int64_t group = 0; group < groups; ++group) sizes = concat(std::move(sizes), within);
  return {grid, shape, {Shard(axis, sizes), Shard(axis)}};
}

// The layout of a weight, seen in blocks.
Layout layout_of_scales(const Shape& shape, int axis, const Cut::Segment& segment, int pieces,
                        std::int64_t block) {
  Shape covered = shape;
  covered[axis] *= block;
  const Layout weight = layout_of(covered, axis, segment, pieces);
  Shape sizes = splits_of(weight)[axis].sizes();
  for (std::int64_t& size : sizes) {
    if (size % block != 0) {
      refuse(
          "with {} pieces, one has {} of its weight's {} entries on axis {}; expected a number of "
          "pieces that keeps blocks of {} whole, since each shares a scale",
          pieces, size, covered[axis], axis, block);
    }
    size /= block;
  }
  Placements placements{Shard(axis, sizes)};
  if (weight.mesh().ndim() > 1) {
    placements.push_back(segment.repeat ? Placement(Replicate{}) : Placement(Shard(axis)));
  }
  return {weight.mesh(), shape, placements};
}

Shape segment_shape(Shape shape, const Cut& cut, std::size_t segment, int pieces) {
  if (!cut.axis) return shape;
  const std::int64_t multiple = cut.pad ? *cut.pad * pieces : 1;
  shape[*cut.axis] = ceil_div(cut.segments[segment].length, multiple) * multiple;
  return shape;
}

std::vector<Layout> layouts_of(const Shape& shape, const Cut& cut, int pieces) {
  check_cut(cut, shape);
  if (!cut.axis) return {Layout(line_of(pieces), shape)};
  std::vector<Layout> layouts;
  for (std::size_t at = 0; at < cut.segments.size(); ++at) {
    const Shape part = segment_shape(shape, cut, at, pieces);
    layouts.push_back(cut.block
                          ? layout_of_scales(part, *cut.axis, cut.segments[at], pieces, *cut.block)
                          : layout_of(part, *cut.axis, cut.segments[at], pieces));
  }
  return layouts;
}

void check_segment(const Cut::Segment& segment) {
  if (!segment.heads) {
    if (segment.groups || segment.repeat) refuse("got groups or repeat; expected heads as well");
    return;
  }
  if (*segment.heads < 1 || segment.length % *segment.heads != 0) {
    refuse("got {} heads for a length of {}; expected a number that divides it", *segment.heads,
           segment.length);
  }
  if (segment.groups && segment.repeat) refuse("got both groups and repeat; expected one");
  if (segment.groups && (*segment.groups < 1 || *segment.heads % *segment.groups != 0)) {
    refuse("got {} groups of {} heads; expected a number that divides them", *segment.groups,
           *segment.heads);
  }
}

// Whether the pieces' parts of this segment can be joined with those of others.
bool is_joinable(const Layout& layout, int axis, int pieces) {
  for (int other = 0; other < layout.ndim(); ++other) {
    if (other != axis && splits_of(layout)[other].sharded()) return false;
  }
  return layout.mesh().size() == pieces && !layout.segmented() && dims_placed<Only>(layout).empty();
}

Layout window_of(const Layout& layout, const Box& box) {
  BasicView view;
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    view.axes.push_back({axis, box.shape[axis], box.offset[axis]});
  }
  return view_of(layout, view);
}

Box hull_of(Box a, const Box& b) {
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    const std::int64_t end =
        std::max(a.offset[axis] + a.shape[axis], b.offset[axis] + b.shape[axis]);
    a.offset[axis] = std::min(a.offset[axis], b.offset[axis]);
    a.shape[axis] = end - a.offset[axis];
  }
  return a;
}

}  // namespace

void check_cut(const Cut& cut, const Shape& shape) {
  if (!cut.axis) {
    if (cut.pad || !cut.segments.empty()) refuse("got segments or padding; expected an axis too");
    return;
  }
  if (*cut.axis < 0 || *cut.axis >= std::ssize(shape)) {
    refuse("axis {} is out of range for shape {}", *cut.axis, to_string(shape));
  }
  std::int64_t total = 0;
  bool fits = !cut.segments.empty() && shape[*cut.axis] < INT64_MAX / 2;
  for (const Cut::Segment& segment : cut.segments) {
    fits = fits && segment.length >= 0 && !__builtin_add_overflow(total, segment.length, &total);
  }
  if (!fits || total != shape[*cut.axis]) {
    refuse("the segments [{:.200}] add up to {}; expected {}, the length of axis {} of {}",
           join(cut.segments, ", ",
                [](const Cut::Segment& one) { return std::to_string(one.length); }),
           total, shape[*cut.axis], *cut.axis, to_string(shape));
  }
  if (cut.block && (*cut.block < 1 || total > longest_axis / *cut.block || cut.pad)) {
    refuse("got {} blocks of {}{}; expected an axis that is possible, and no pad", total,
           *cut.block, cut.pad ? " and a pad" : "");
  }
  for (Cut::Segment segment : cut.segments) {
    segment.length *= cut.block.value_or(1);
    check_segment(segment);
  }
  if (!cut.pad) return;
  if (*cut.pad < 1 || *cut.pad > most_pad) {
    refuse("got the pad {}; expected 1 to {}", *cut.pad, most_pad);
  }
  if (cut.segments.size() > 1 || cut.segments[0].heads) {
    refuse("got a pad beside segments or heads; expected it on a plain axis");
  }
}

Partition::Partition(const Shape& shape, const Cut& cut, int pieces)
    : Partition(shape, cut, pieces, layouts_of(shape, cut, pieces)) {}

Partition::Partition(const Shape& shape, Cut cut, int pieces, std::vector<Layout> layouts)
    : cut_(std::move(cut)), pieces_(pieces), layouts_(std::move(layouts)), shape_(shape) {
  check_cut(cut_, shape);
  const bool is_one = layouts_.size() == 1 && layouts_[0].segmented() && !cut_.pad;
  const std::size_t count = is_one ? 1 : std::max<std::size_t>(cut_.segments.size(), 1);
  if (layouts_.size() != count) refuse("got {} layouts; expected {}", layouts_.size(), count);
  for (std::size_t at = 0; at < count; ++at) {
    const Layout& layout = layouts_[at];

    const Shape expected = is_one ? shape : segment_shape(shape, cut_, at, pieces);
    if (layout.shape() != expected || layout.pending() || last_rank(layout.mesh()) >= pieces ||
        (count > 1 && !is_joinable(layout, *cut_.axis, pieces))) {
      refuse("got the layout {:.200}; expected one that cuts {} into {} pieces", to_string(layout),
             to_string(expected), pieces);
    }
  }
  if (cut_.pad) shape_ = layouts_[0].shape();
}

std::optional<Layout> Partition::joined() const {
  if (layouts_.size() == 1) return layouts_[0];
  Stripes owners;
  for (const Layout& layout : layouts_) {
    const Split& split = splits_of(layout)[*cut_.axis];
    if (split.intervals() != pieces_ || !std::ranges::is_sorted(layout.mesh().ranks()))
      return std::nullopt;
    for (Stripe& stripe : split.owners()) append(owners, std::move(stripe));
  }
  std::vector<Split> splits = splits_of(layouts_[0]);
  splits[*cut_.axis] = Split::owned_by({0}, pieces_, std::move(owners));
  return assemble(line_of(pieces_), std::move(splits), {Replicate{}});
}

std::optional<Shape> Partition::piece_shape(int piece) const {
  std::optional<Box> box = stored_box(layouts_[0], piece);
  if (!box) return std::nullopt;
  for (std::size_t at = 1; at < layouts_.size(); ++at) {
    box->shape[*cut_.axis] += layouts_[at].box(piece)->shape[*cut_.axis];
  }
  return std::move(box->shape);
}

Box Partition::in_piece(std::size_t segment, int piece, const Box& box) const {
  Box placed = box_in_piece(layouts_[segment], piece, box);
  for (std::size_t at = 0; at < segment; ++at) {
    placed.offset[*cut_.axis] += layouts_[at].box(piece)->shape[*cut_.axis];
  }
  return placed;
}

// The caller's buffer counts as one more rank, so a plan to or from it lists every transfer.
std::vector<Share> Partition::shares(const Box& box, bool writing) const {
  const Mesh caller({Mesh::Dim{"", 1}}, {pieces_});
  std::map<int, Share> by_piece;
  Shape origin(shape_.size(), 0);
  for (std::size_t segment = 0; segment < layouts_.size(); ++segment) {
    if (segment > 0) origin[*cut_.axis] += cut_.segments[segment - 1].length;
    const Box whole{origin, layouts_[segment].shape()};
    const std::optional<Box> common = overlap(box, whole);
    if (!common) continue;
    const Box window = relative_to(*common, whole);
    const auto add = [&](int piece, const Box& part) {
      const Box placed = in_piece(segment, piece, shifted(part, window.offset));
      Share& share = by_piece.try_emplace(piece, Share{piece, placed}).first->second;
      share.hull = hull_of(share.hull, placed);
      share.blocks.push_back({shifted(part, common->offset), placed});
    };
    const Layout stored = window_of(layouts_[segment], window);
    const Layout buffer(caller, window.shape);
    const Plan moves = writing ? plan(buffer, stored, pieces_) : plan(stored, buffer, pieces_);
    for (const Plan::Send& send : moves.move.sends) add(send.to, send.box);
    for (const Plan::Receive& receive : moves.move.receives) add(receive.from[0], receive.box);
  }
  std::vector<Share> result;
  result.reserve(by_piece.size());
  for (auto& [piece, share] : by_piece) result.push_back(std::move(share));
  return result;
}

}  // namespace shardex::detail
