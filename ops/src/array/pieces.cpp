#include "ops/src/array/pieces.h"

#include <algorithm>
#include <utility>

#include "mesh/src/geometry.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

bool steps_over_segments(const Layout& source, const BasicView::Axis& axis) {
  return axis.source != BasicView::inserted && std::abs(axis.step) > 1 &&
         splits_of(source)[axis.source].segmented();
}

// The entries of the piece of `owner` that one axis of a view takes, in the view's order.
Shape entries_taken(const Split& split, int owner, const BasicView::Axis& axis) {
  const std::int64_t step = std::abs(axis.step);
  const std::int64_t low = axis.start + std::min<std::int64_t>(axis.step, 0) * (axis.length - 1);
  const std::int64_t end = low + (axis.length - 1) * step + 1;
  Shape entries;
  std::int64_t held = 0;
  for_each_stretch(*split.stripes, owner, [&](std::int64_t start, std::int64_t length) {
    std::int64_t at = low + ceil_div(std::max<std::int64_t>(start - low, 0), step) * step;
    for (; at < std::min(start + length, end); at += step) entries.push_back(held + at - start);
    held += length;
  });
  if (axis.step < 0) std::ranges::reverse(entries);
  return entries;
}

class OrderWriter {
 public:
  explicit OrderWriter(const Split& split) : ways_(split.intervals()) {
    for (int owner = 0; owner < ways_; ++owner) next_.push_back(split.edge(owner));
    add_list(*split.stripes);
  }

  [[nodiscard]] const Shape& table() const { return table_; }

 private:
  void add_list(const Stripes& stripes) {
    const std::size_t list = table_.size();
    table_.push_back(std::ssize(stripes));
    table_.resize(list + 1 + 2 * stripes.size());
    std::int64_t start = 0;
    for (std::size_t at = 0; at < stripes.size(); ++at) {
      table_[list + 1 + at] = std::exchange(start, start + stripes[at].total());
      table_[list + 1 + stripes.size() + at] = std::ssize(table_);
      stripes[at].repeats() ? add_repeats(stripes[at]) : add_stretch(stripes[at]);
    }
  }

  void add_repeats(const Stripe& stripe) {
    table_.push_back(stripe.length);
    around_.push_back(owned_counts(stripe.pattern, ways_));
    add_list(stripe.pattern);
    for (int owner = 0; owner < ways_; ++owner) {
      next_[owner] += (stripe.count - 1) * around_.back()[owner];
    }
    around_.pop_back();
  }

  void add_stretch(const Stripe& stripe) {
    table_.insert(table_.end(), {0, next_[stripe.owner]});
    for (const Shape& counts : around_) table_.push_back(counts[stripe.owner]);
    next_[stripe.owner] += stripe.length;
  }

  int ways_;
  Shape next_;                 // Where the next element of each owner is stored.
  std::vector<Shape> around_;  // For each repeat that is open, what each owner has in one.
  Shape table_;
};

}  // namespace

Array paired_view(const Array& piece, const Layout& whole, const Layout& paired,
                  const std::vector<Pairing::Stretch>& stretches, int rank) {
  const std::optional<int> position =
      stretches.empty() ? std::nullopt : holder_position(whole, rank);
  if (!position) return piece;
  const Mesh& mesh = whole.mesh();
  std::int64_t offset = 0;
  Shape shape;
  Shape strides;
  auto stretch = stretches.begin();
  for (int axis = 0; axis < piece.ndim(); ++axis) {
    const std::int64_t stride = piece.strides()[axis];
    std::int64_t length = piece.shape()[axis];
    if (stretch != stretches.end() && stretch->axis == axis) {
      const Split& split = splits_of(whole)[axis];
      const std::int64_t first = split.held_before(mesh, *position, stretch->offset);
      offset += first * stride;
      for (const auto& [count, period] : stretch->repeats) {
        shape.push_back(count);
        strides.push_back((split.held_before(mesh, *position, stretch->offset + period) - first) *
                          stride);
      }
      length = splits_of(paired)[shape.size()].held_at(mesh, *position).size;
      ++stretch;
    }
    shape.push_back(length);
    strides.push_back(stride);
  }
  return restride(piece, offset, std::move(shape), std::move(strides));
}

Array coordinates_in(const Layout& layout, int rank, int axis, std::int64_t scale,
                     const Device& device) {
  const Box box = stored_box(layout, rank).value();
  const Split& split = splits_of(layout)[axis];
  if (!split.segmented()) return ramp(box.shape, axis, box.offset[axis] * scale, scale, device);
  const Array line = Array::empty({box.shape[axis]}, DType::int64);
  auto* next = static_cast<std::int64_t*>(line.data());
  const int owner = coordinate_on(layout.mesh(), split.dims, *layout.mesh().position(rank));
  for_each_stretch(*split.stripes, owner, [&](std::int64_t start, std::int64_t length) {
    for (std::int64_t at = start; at < start + length; ++at) *next++ = at * scale;
  });
  Shape strides(box.shape.size(), 0);
  strides[axis] = 1;
  return restride(line.to(device), 0, box.shape, std::move(strides));
}

bool is_strided(const Layout& source, const BasicView& view) {
  return std::ranges::all_of(view.axes, [&](const BasicView::Axis& axis) {
    if (!steps_over_segments(source, axis)) return true;
    const Split& split = splits_of(source)[axis.source];
    return keeps_strides(*split.stripes, split.intervals(), axis.start, axis.step, axis.length);
  });
}

// The axes with steps are first taken whole, and the rows are listed among theirs.
ScatteredPiece scattered_piece(const Array& piece, const Layout& source, const BasicView& view,
                               int position) {
  BasicView loose = view;
  std::vector<int> stepped;
  Shape rows{0};
  for (int at = 0; at < std::ssize(view.axes); ++at) {
    const BasicView::Axis& axis = view.axes[at];
    if (!steps_over_segments(source, axis)) continue;
    const Split& split = splits_of(source)[axis.source];
    const Shape entries =
        entries_taken(split, coordinate_on(source.mesh(), split.dims, position), axis);
    const std::int64_t length = piece.shape()[axis.source];
    for (const std::int64_t outer : std::exchange(rows, {})) {
      for (const std::int64_t entry : entries) rows.push_back(outer * length + entry);
    }
    loose.axes[at] = {axis.source, split.length};
    stepped.push_back(at);
  }
  const std::vector<int> order = with_first(stepped, static_cast<int>(view.axes.size()));
  const Array hull = view_of(piece, loose, source, view_of(source, loose), position);
  return {{hull.transpose(order), static_cast<int>(stepped.size()),
           Array::from(rows).to(piece.device())},
          order};
}

Array stored_order(const Split& split) { return Array::from(OrderWriter(split).table()); }

}  // namespace shardex::detail
