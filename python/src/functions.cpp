// Making tensors, and selections.

#include "ops/src/array/access.h"
#include "python/src/bindings.h"

namespace shardex::python {
namespace {

/// The wait for a GPU is within the call, so all ranks learn what it brings to light on any.
Array collect_on_host(const Tensor& x) {
  Array whole;
  x.world().together("numpy", [&] { whole = collect(x).to(Device()); });
  return whole;
}

}  // namespace

Scalar number_of(const Operand& operand) { return detail::OperandAccess::number(operand).value(); }

void bind_functions(nb::module_& module) {
  module.def(
      "distribute",
      [](const World& world, const Array& whole, const Mesh& mesh, const Placements& placements,
         std::optional<int> source) {
        return source ? distribute(world, whole, mesh, placements, *source)
                      : distribute(world, whole, mesh, placements);
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), Slow());
  module.def("from_local", &from_local, Slow());
  module.def(
      "local_map",
      [](const Tensor& x, const Array& result, const Placements* out) {
        return local_map(
            x, [&](const Array& /*piece*/) { return result; },
            out != nullptr ? std::optional(*out) : std::nullopt);
      },
      nb::arg(), nb::arg(), nb::arg().none(), Slow());
  module.def("collect", &collect, Slow());
  module.def("collect_on_host", collect_on_host, Slow());
  module.def("arange", &arange, Slow());
  module.def("zeros", &zeros, Slow());
  module.def(
      "full",
      [](const World& world, const Layout& layout, const Operand& value, DType dtype) {
        return full(world, layout, number_of(value), dtype);
      },
      Slow());

  module.def(
      "isnan", [](const Tensor& x) { return isnan(x); }, Slow());
  module.def(
      "nonzero", [](const Tensor& x) { return nonzero(x); }, Slow());
  module.def(
      "masked_select", [](const Operand& x, const Operand& mask) { return masked_select(x, mask); },
      Slow());
  module.def(
      "gather_nd", [](const Operand& x, const Operand& index) { return gather_nd(x, index); },
      Slow());
}

}  // namespace shardex::python
