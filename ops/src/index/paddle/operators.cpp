#include "mesh/src/fail.h"
#include "ops/src/array/access.h"
#include "ops/src/index/paddle/window.h"

namespace shardex::paddle {

using namespace detail;

namespace {

// `how` is what `window_of` takes after the attributes.
template <class Attributes, class... How>
Index index_for(std::string_view operation, const Array& x, const Attributes& attributes,
                How... how) {
  const auto read = [&](const Operand& bound) { return local_array(operation, bound); };
  return window_of(operation, x.ndim(), attributes, how..., read).index(x.shape());
}

Array window_grad(std::string_view operation, Strides strides, const Array& x,
                  const SliceAttributes& attributes, const Array& grad) {
  const Index index = index_for(operation, x, attributes, strides);
  return in_name_of(operation, [&] { return get_grad(x, index, grad); });
}

}  // namespace

Array slice(const Array& x, const SliceAttributes& attributes) {
  return x[index_for("slice", x, attributes, Strides::none)];
}

Array strided_slice(const Array& x, const SliceAttributes& attributes) {
  return x[index_for("strided_slice", x, attributes, Strides::given)];
}

Array set_value(const Array& x, const SetValueAttributes& attributes, const Operand& value) {
  Array result = x.copy();
  set_value_in_place(result, attributes, value);
  return result;
}

void set_value_in_place(const Array& x, const SetValueAttributes& attributes,
                        const Operand& value) {
  const Index index = index_for("set_value", x, attributes);
  if (!selects_nothing(x.shape(), index)) in_name_of("set_value", [&] { x.set(index, value); });
}

Array slice_grad(const Array& x, const SliceAttributes& attributes, const Array& grad) {
  return window_grad("slice_grad", Strides::none, x, attributes, grad);
}

Array strided_slice_grad(const Array& x, const SliceAttributes& attributes, const Array& grad) {
  return window_grad("strided_slice_grad", Strides::given, x, attributes, grad);
}

WriteGrad<Array> set_value_grad(const Array& x, const SetValueAttributes& attributes,
                                const Operand& value, const Array& grad) {
  const Index index = index_for("set_value_grad", x, attributes);
  return in_name_of("set_value_grad", [&]() -> WriteGrad<Array> {
    if (!selects_nothing(x.shape(), index)) return set_grad(x, index, value, grad);
    return {set_grad(x, index, 0, grad).target,
            Array::zeros(value.shape(), grad.dtype(), grad.device())};
  });
}

}  // namespace shardex::paddle
