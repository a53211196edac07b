#pragma once

#include <array>
#include <cstdint>

#include "ops/src/kernels/host_device.h"
#include "shardex/array.h"

namespace shardex::detail {

/// One offset or stride for each of N operands, in elements.
template <int N>
struct Offsets {
  std::int64_t of[N];

  SHARDEX_HOST_DEVICE std::int64_t& operator[](int operand) { return of[operand]; }
  SHARDEX_HOST_DEVICE std::int64_t operator[](int operand) const { return of[operand]; }
};

template <int N>
struct WalkAxis {
  std::int64_t length;
  Offsets<N> strides;
};

/// The elements of N operands of one shape, on as few axes as their strides allow. It is trivially
/// copyable, so a kernel can take it by value.
template <int N>
struct Walk {
  std::int64_t size;           ///< The number of elements.
  int ndim;                    ///< At least 1.
  WalkAxis<N> axes[max_axes];  ///< The innermost first. Those past `ndim` are not initialised.

  /// Where element `number` is in each operand. A 32-bit `Number` divides faster, if `size` fits.
  template <class Number>
  [[nodiscard]] SHARDEX_HOST_DEVICE Offsets<N> offsets(Number number) const {
    Offsets<N> result{};
    SHARDEX_KEEP_LOOP
    for (int axis = 0; axis + 1 < ndim; ++axis) {
      const auto length = static_cast<Number>(axes[axis].length);
      const auto at = static_cast<std::int64_t>(number % length);
      for (int k = 0; k < N; ++k) result[k] += at * axes[axis].strides[k];
      number /= length;
    }
    for (int k = 0; k < N; ++k) {
      result[k] += static_cast<std::int64_t>(number) * axes[ndim - 1].strides[k];
    }
    return result;
  }

  /// Whether element `number` of an operand is at offset `number`.
  [[nodiscard]] SHARDEX_HOST_DEVICE bool dense(int operand) const {
    std::int64_t stride = 1;
    for (int axis = 0; axis < ndim; ++axis) {
      if (axes[axis].strides[operand] != stride) return false;
      stride *= axes[axis].length;
    }
    return true;
  }
};

/// The strides of an operand, from the first axis of a walk on.
inline const std::int64_t* strides_from(const Array& array, int axis) {
  return array.strides().data() + axis;
}

/// The walk in row-major order over `ndim` axes. With no element or one, it has one axis of
/// stride 1. Defined for 1 to 3 operands, like the rest.
template <int N>
[[nodiscard]] Walk<N> make_walk(const std::int64_t* lengths, int ndim,
                                const std::array<const std::int64_t*, N>& strides);

/// Reorders the axes so that `operand` has its smallest strides innermost, and merges them again.
/// For work whose order does not matter.
template <int N>
void order_by(Walk<N>& walk, int operand);

/// The walk over arrays of one shape.
template <class... Arrays>
[[nodiscard]] Walk<1 + sizeof...(Arrays)> walk_of(const Array& first, const Arrays&... rest) {
  return make_walk<1 + sizeof...(Arrays)>(first.shape().data(), first.ndim(),
                                          {strides_from(first, 0), strides_from(rest, 0)...});
}

/// The walk over the first `axes` axes of arrays that agree on those: from row to row.
template <class... Arrays>
[[nodiscard]] Walk<1 + sizeof...(Arrays)> leading_walk(int axes, const Array& first,
                                                       const Arrays&... rest) {
  return make_walk<1 + sizeof...(Arrays)>(first.shape().data(), axes,
                                          {strides_from(first, 0), strides_from(rest, 0)...});
}

/// The walk over the last `axes` axes of arrays that agree on those: within a row.
template <class... Arrays>
[[nodiscard]] Walk<1 + sizeof...(Arrays)> trailing_walk(int axes, const Array& first,
                                                        const Arrays&... rest) {
  return make_walk<1 + sizeof...(Arrays)>(
      first.shape().data() + (first.ndim() - axes), axes,
      {strides_from(first, first.ndim() - axes), strides_from(rest, rest.ndim() - axes)...});
}

}  // namespace shardex::detail
