#include "ops/src/cuda/words.h"

#include <algorithm>
#include <bit>

namespace shardex::detail::cuda {

Words::Words(const Array& a, const Array& b)
    : item_(item_size(a.dtype())),
      address_bits_(reinterpret_cast<std::uintptr_t>(a.data()) |
                    reinterpret_cast<std::uintptr_t>(b.data())) {}

Walk<1> Words::between_rows(Walk<1> walk) {
  for (int axis = 0; axis < walk.ndim; ++axis) {
    walk.axes[axis].strides[0] *= item_;
    if (walk.axes[axis].length > 1) address_bits_ |= walk.axes[axis].strides[0];
  }
  return walk;
}

std::int64_t Words::between_rows(const Array& array) {
  const std::int64_t stride = array.strides()[0] * item_;
  if (array.shape()[0] > 1) address_bits_ |= stride;
  return stride;
}

template <int N>
int Words::cut(Walk<N>& row, int widest) const {
  // The bytes that are adjacent in every operand: the innermost axis, or else one element.
  WalkAxis<N>* axes = row.axes;
  std::int64_t run = item_;
  if (std::count(axes[0].strides.of, axes[0].strides.of + N, 1) == N) {
    run *= axes[0].length;
    std::copy(axes + 1, axes + row.ndim, axes);
    --row.ndim;
  }

  std::uint64_t bits = address_bits_ | run | widest;
  for (int axis = 0; axis < row.ndim; ++axis) {
    for (std::int64_t& stride : axes[axis].strides.of) bits |= stride *= item_;
  }
  const int width = 1 << std::countr_zero(bits);

  // There is room: fewer than `max_axes` axes can be longer than 1.
  if (run > width || row.ndim == 0) {
    std::copy_backward(axes, axes + row.ndim, axes + row.ndim + 1);
    ++row.ndim;
    axes[0].length = run / width;
    std::fill_n(axes[0].strides.of, N, width);
  }
  row.size = row.size * item_ / width;
  return width;
}

template int Words::cut(Walk<1>& row, int widest) const;
template int Words::cut(Walk<2>& row, int widest) const;

}  // namespace shardex::detail::cuda
