#include "dist/src/tensor/reshape.h"

#include "dist/src/tensor/redistribute.h"
#include "dist/src/tensor/tensor_access.h"
#include "dist/src/tensor/view_steps.h"
#include "mesh/src/reshape.h"
#include "ops/src/array/views.h"
#include "ops/src/index/rules.h"

namespace shardex::detail {
namespace {

// Those of NumPy's view, if it gives one.
std::optional<Shape> strides_of_view(const Tensor& x, const Shape& shape, Sharing sharing) {
  if (sharing == Sharing::never) return std::nullopt;
  const CopyKind kind = ArrayAccess::copy_kind(memory_of(x));
  // What an index array has read is in an order of NumPy's choice: see `computed_from`.
  const Shape own =
      kind == CopyKind::selection ? Shape(x.ndim()) : strides_of(TensorAccess::view(x), x.shape());
  std::optional<Shape> strides = reshaped_strides(x.shape(), own, shape);
  const bool may_be_dense =
      strides == Shape{1} || (strides == Shape{0} && kind != CopyKind::broadcast);
  return sharing == Sharing::if_row_major && !may_be_dense ? std::nullopt : strides;
}

// Each piece under `layout`, as a view if its strides allow.
Tensor with_pieces_reshaped(const Tensor& x, const Layout& layout) {
  return make_tensor(x.world(), layout, x.dtype(), [&](const Box& box) {
    const Array piece = strided(x).local();
    const std::optional<Array> view = reshaped_view(piece, box.shape);
    return view ? *view : piece.reshape(box.shape);
  });
}

// Whether the pieces of all ranks can be reshaped where they are.
bool pieces_allow(const Tensor& x, const Layout& layout) {
  if (is_scattered(x)) return false;
  const std::optional<Box> box = stored_box(layout, x.world().rank());
  int misfit = box && !reshaped_view(x.local(), box->shape) ? 1 : 0;
  runtime_of(x).agreement().reach({.step = "reshape", .flags = &misfit});
  return misfit == 0;
}

}  // namespace

Tensor reshaped(const Tensor& x, const Shape& shape, Sharing sharing) {
  if (element_count(shape) == 0) {
    return empty_tensor(x.world(), reshaping(x.layout(), shape).result, x.dtype());
  }
  const Reshaping rule = reshaping(x.layout(), shape);
  const std::optional<Shape> strides = strides_of_view(x, shape, sharing);
  if (strides && !rule.moves && pieces_allow(x, rule.result)) {
    return TensorAccess::make(x.world(), rule.result, with_pieces_reshaped(x, rule.result).local(),
                              with_step(TensorAccess::view(x), ".reshape", *strides));
  }
  Tensor result = empty_tensor(x.world(), rule.result, x.dtype());
  if (rule.moves) {
    copy_tensor(with_pieces_reshaped(x, rule.merged_from),
                with_pieces_reshaped(result, rule.merged_to));
  } else if (result.local().size() > 0) {
    const Array piece = strided(x).local();
    add_copy(Schedule::immediate(), piece, result.local().reshape(piece.shape()));
  }
  if (!strides) return result;
  return TensorAccess::make(x.world(), rule.result,
                            ArrayAccess::with_copy_kind(result.local(), CopyKind::reshaped),
                            {.origin = nullptr, .strides = *strides});
}

Tensor broadcast_view(const Tensor& x, const Shape& shape) {
  (void)element_count(shape);
  const Tensor view =
      make_tensor(x.world(), broadcast_layout(x.layout(), shape), x.dtype(),
                  [&](const Box& box) { return broadcast(strided(x).local(), box.shape); });
  const ViewSteps& steps = TensorAccess::view(x);
  Shape strides = strides_of(steps, x.shape());
  for (int axis = 0; axis < x.ndim(); ++axis) strides[axis] *= x.shape()[axis] == 1 ? 0 : 1;
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  const bool is_copy = is_scattered(x) || ArrayAccess::copy_kind(x.local()) == CopyKind::reshaped;
  const CopyKind kind = is_copy ? CopyKind::reshaped : CopyKind::broadcast;
  return TensorAccess::make(x.world(), view.layout(),
                            ArrayAccess::with_copy_kind(view.local(), kind),
                            with_step(steps, ".broadcast_to", std::move(strides)));
}

}  // namespace shardex::detail
