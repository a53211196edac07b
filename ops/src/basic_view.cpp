#include "ops/src/basic_view.h"

#include "mesh/src/split.h"
#include "ops/src/views.h"

namespace shardex::detail {

BasicView BasicView::padded(const Shape& shape, int ndim) {
  const int surplus = static_cast<int>(shape.size()) - ndim;
  BasicView view;
  view.axes.resize(std::max(-surplus, 0));
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (axis < surplus) {
      view.picks.push_back({axis, 0});
    } else {
      view.axes.push_back({axis, shape[axis]});
    }
  }
  return view;
}

BasicView BasicView::transposed(const std::vector<int>& order) const {
  return {permuted(axes, order), picks};
}

Shape BasicView::shape() const {
  Shape lengths(axes.size());
  for (std::size_t axis = 0; axis < axes.size(); ++axis) lengths[axis] = axes[axis].length;
  return lengths;
}

Array view_of(const Array& array, const BasicView& view) {
  return view_of(array, view, {Shape(array.ndim(), 0), {}},
                 {Shape(view.axes.size(), 0), view.shape()});
}

Layout view_of(const Layout& layout, const BasicView& view) {
  const std::vector<Split>& source = splits_of(layout);
  std::vector<Split> splits;
  splits.reserve(view.axes.size());
  for (const BasicView::Axis& axis : view.axes) {
    splits.push_back(axis.source == BasicView::inserted
                         ? Split{axis.length}
                         : source[axis.source].sliced(axis.start, axis.step, axis.length));
  }
  Placements others = kinds_of(layout);
  for (const BasicView::Pick& pick : view.picks) {
    pin(others, layout.mesh(), source[pick.source], pick.at);
  }
  return LayoutData::assemble(layout.mesh(), std::move(splits), std::move(others));
}

Array view_of(const Array& piece, const BasicView& view, const Box& from, const Box& to) {
  std::int64_t offset = 0;
  const auto move_to = [&](int source, std::int64_t at) {
    offset += (at - from.offset[source]) * piece.strides()[source];
  };
  for (const BasicView::Pick& pick : view.picks) move_to(pick.source, pick.at);
  Shape strides(view.axes.size(), 1);
  for (std::size_t at = 0; at < view.axes.size(); ++at) {
    const BasicView::Axis& axis = view.axes[at];
    if (axis.source == BasicView::inserted) continue;
    move_to(axis.source, axis.start + to.offset[at] * axis.step);
    strides[at] = piece.strides()[axis.source] * axis.step;
  }
  return restride(piece, offset, to.shape, std::move(strides));
}

}  // namespace shardex::detail
