#include "ops/src/kernels/walk.h"

#include <cstdlib>
#include <utility>

namespace shardex::detail {
namespace {

// Adds an axis outside those that the walk has, as part of the last if it continues that one.
template <int N>
void extend(Walk<N>& walk, const WalkAxis<N>& axis) {
  if (walk.ndim > 0) {
    WalkAxis<N>& last = walk.axes[walk.ndim - 1];
    bool continues = true;
    for (int k = 0; k < N; ++k) continues &= axis.strides[k] == last.strides[k] * last.length;
    if (continues) {
      last.length *= axis.length;
      return;
    }
  }
  walk.axes[walk.ndim++] = axis;
}

}  // namespace

template <int N>
Walk<N> make_walk(const std::int64_t* lengths, int ndim,
                  const std::array<const std::int64_t*, N>& strides) {
  Walk<N> walk;
  walk.size = 1;
  walk.ndim = 0;
  for (int axis = ndim - 1; axis >= 0 && walk.size > 0; --axis) {
    walk.size *= lengths[axis];
    if (lengths[axis] <= 1) continue;
    WalkAxis<N> next{lengths[axis], {}};
    for (int k = 0; k < N; ++k) next.strides[k] = strides[k][axis];
    extend(walk, next);
  }
  if (walk.size <= 1) {
    walk.ndim = 1;
    walk.axes[0].length = walk.size;
    for (int k = 0; k < N; ++k) walk.axes[0].strides[k] = 1;
  }
  return walk;
}

template <int N>
void order_by(Walk<N>& walk, int operand) {
  const auto reach = [&](int axis) { return std::abs(walk.axes[axis].strides[operand]); };
  for (int axis = 1; axis < walk.ndim; ++axis) {
    for (int at = axis; at > 0 && reach(at) < reach(at - 1); --at) {
      std::swap(walk.axes[at], walk.axes[at - 1]);
    }
  }
  const int ndim = std::exchange(walk.ndim, 1);
  for (int axis = 1; axis < ndim; ++axis) extend(walk, walk.axes[axis]);
}

template Walk<1> make_walk<1>(const std::int64_t*, int, const std::array<const std::int64_t*, 1>&);
template Walk<2> make_walk<2>(const std::int64_t*, int, const std::array<const std::int64_t*, 2>&);
template Walk<3> make_walk<3>(const std::int64_t*, int, const std::array<const std::int64_t*, 3>&);
template void order_by(Walk<1>&, int);
template void order_by(Walk<2>&, int);
template void order_by(Walk<3>&, int);

}  // namespace shardex::detail
