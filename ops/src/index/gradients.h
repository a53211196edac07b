#pragma once

#include <string_view>

#include "mesh/src/geometry.h"
#include "ops/src/index/local_write.h"
#include "shardex/elementwise.h"

/// What gradients have in common on arrays and tensors.
namespace shardex::detail {

/// How the gradient of a read through `index` is written into zeros.
[[nodiscard]] WriteMode gradient_mode(std::string_view operation, const Shape& x,
                                      const Index& index);

void check_gradient(std::string_view operation, const Shape& grad, const Shape& expected);

/// The dtype in which gradients of `dtype` add up.
[[nodiscard]] DType summing_dtype(DType dtype);

/// Sums an array over the axes on which `shape`, of as many axes, has length 1 and it has not.
/// Short floats are rounded once.
[[nodiscard]] Array summed_to(const Array& array, const Shape& shape);
/// Undoes a broadcast from `shape`, into new memory.
[[nodiscard]] Array unbroadcast_gradient(const Array& grad, const Shape& shape);

/// The selectors alone, as an index of the view.
[[nodiscard]] Index selectors_of(const Resolved& index);

/// The gradient for the value of a write, from `selection`, which is `grad[index]`. In `x[[2, 2]] =
/// v`, `v[0]` is overwritten by `v[1]`, so its row is cleared. To find such rows, the entries of
/// the index are numbered, and the numbers are written and read back.
///
/// `numbered(t, axes)` gives 0, 1, 2 and so on over the leading axes of `t`, placed as they are.
/// `echo(numbers)` writes them through the selectors, and reads them back.
template <class T, class Numbered, class Echo>
[[nodiscard]] T selection_gradient(const WriteMode& mode, const Resolved& index, const Shape& value,
                                   T selection, Numbered numbered, Echo echo) {
  const int axes = index.broadcast_axes(selection.shape());
  const T rows = selection.transpose(index.to_selection_order(axes));
  (void)arrange_value(mode, index, value, rows.shape());
  if (mode.accumulate || !index.may_repeat()) return selection;
  const T numbers = numbered(rows, axes);
  rows.set(echo(numbers) != numbers, 0);
  return selection;
}

}  // namespace shardex::detail
