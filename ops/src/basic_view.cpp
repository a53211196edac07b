#include "ops/src/basic_view.h"

#include "mesh/src/split.h"
#include "ops/src/views.h"

namespace shardex::detail {

Array view_of(const Array& array, const BasicView& view) {
  return view_of(array, view, {Shape(array.ndim(), 0), {}},
                 {Shape(view.axes.size(), 0), view.shape()});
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
