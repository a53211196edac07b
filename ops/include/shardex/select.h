#pragma once

#include <vector>

#include "shardex/array.h"

/// Selections other than `x[index]`. `tensor.h` has the same for distributed operands.
namespace shardex {

/// For each axis, the int64 coordinates of the non-zero elements, in row-major order.
/// NaN counts and -0.0 does not.
[[nodiscard]] std::vector<Array> nonzero(const Array& x);

/// The elements of `x` where `mask` is true, as a 1-D array. Unlike in `x[mask]`, the two
/// broadcast against each other from the trailing axis.
[[nodiscard]] Array masked_select(const Array& x, const Array& mask);

/// The slices of `x` named by the last axis of the integer array `index`, of shape `[..., k]`.
/// The result has the shape `index.shape[:-1] + x.shape[k:]`.
[[nodiscard]] Array gather_nd(const Array& x, const Array& index);

}  // namespace shardex
