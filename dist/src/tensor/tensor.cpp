#include "shardex/tensor.h"

#include <ostream>

#include "dist/src/tensor/redistribute.h"
#include "dist/src/tensor/tensor_access.h"
#include "dist/src/tensor/view_steps.h"
#include "mesh/src/fail.h"
#include "ops/src/array/access.h"
#include "ops/src/array/views.h"

namespace shardex {

using namespace detail;

Tensor::Tensor(World world, Layout layout, Array piece, ViewSteps view)
    : world_(std::move(world)),
      layout_(std::move(layout)),
      piece_(std::move(piece)),
      view_(std::move(view)) {}

Tensor::operator Operand() const {
  return OperandAccess::of_tensor(spec(), piece_, Runtime::shared(world_), view_);
}

const Array& Tensor::local() const {
  if (view_.scattering) {
    fail(ErrorKind::value, "local",
         "the view {} steps over segments unevenly, so no array describes a rank's part of it; "
         "reshard it first",
         to_string(layout_));
  }
  return piece_;
}

Tensor Tensor::reshard(const Placements& placements) const { return reshard(mesh(), placements); }

Tensor Tensor::reshard(const Mesh& mesh, const Placements& placements) const {
  return runtime_of(*this).collective(
      "reshard", describe(*this, " to ", placements, " on ", mesh),
      [&] { return resharded(*this, Layout(mesh, shape(), placements)); });
}

Tensor Tensor::transpose(const std::vector<int>& axes) const {
  return view_of(*this, BasicView::padded(shape(), ndim()).transposed(permutation(axes, ndim())));
}

Tensor Tensor::astype(DType dtype) const {
  return runtime_of(*this).collective("astype", describe(*this, " to ", dtype), [&] {
    const Tensor value = settled(*this);
    return TensorAccess::make(world_, value.layout(), value.local().astype(dtype),
                              detail::computed_from(std::array{Operand(*this)}, ndim()));
  });
}

Scalar Tensor::item() const {
  return runtime_of(*this).collective("item", describe(*this), [&] {
    if (element_count(shape()) != 1) {
      fail(ErrorKind::value, "item", "got shape {}; expected exactly one element",
           to_string(shape()));
    }
    return collect(*this).item();
  });
}

std::ostream& operator<<(std::ostream& out, const Tensor& x) { return out << to_string(x.spec()); }

Array collect(const Tensor& x) {
  Runtime& runtime = runtime_of(x);
  return runtime.collective("collect", describe(x), [&] {
    return resharded(x, Layout(runtime.everyone(), x.shape())).local();
  });
}

}  // namespace shardex
