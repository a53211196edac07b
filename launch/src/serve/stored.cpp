#include "launch/src/serve/stored.h"

#include "dist/src/io/files/paths.h"
#include "dist/src/tensor/redistribute.h"
#include "dist/src/tensor/tensor_access.h"
#include "launch/src/requests/executor.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "ops/src/array/access.h"
#include "shardex/checkpoint.h"

namespace shardex::detail {
namespace {

// With a last axis for the real and imaginary parts, which cannot be multiplied one by one.
Layout in_parts(const Layout& layout) {
  return {layout.mesh(), concat(layout.shape(), {2}), settled(layout).placements()};
}

Tensor joined_parts(const Tensor& parts, const Layout& layout) {
  const Tensor x = make_tensor(
      parts.world(), settled(layout), DType::complex128,
      [&](const Box& box) { return carve(parts.local(), 0, box.shape, DType::complex128); });
  return layout.pending() ? resharded(x, layout) : x;
}

}  // namespace

std::string stored_name(const std::string& name) {
  return name == "__metadata__" ? name + "." : name;
}

Tensor stored_form(const World& world, const Operand& value) {
  Tensor x = as_tensor(world, Mesh({Mesh::Dim{"", 1}}), value);
  if (x.dtype() != DType::complex128) return x;
  x = settled(x);
  return make_tensor(world, in_parts(x.layout()), DType::float64, [&](const Box& box) {
    Shape strides = x.local().strides();
    for (std::int64_t& stride : strides) stride *= 2;
    return ArrayAccess::view(x.local(), x.local().data(), box.shape, concat(strides, {1}),
                             DType::float64);
  });
}

std::map<std::string, Operand> load_stored(const World& world, const std::string& folder,
                                           const std::map<std::string, Spec>& wanted) {
  std::map<std::string, Layout> layouts;
  for (const auto& [name, spec] : wanted) {
    const Layout layout = layout_or_replicated(world, spec);
    layouts.emplace(stored_name(name),
                    spec.dtype() == DType::complex128 ? in_parts(layout) : layout);
  }
  TensorSet set = load_checkpoint(world, folder, [&](const TensorInfo& tensor) {
    const auto found = layouts.find(tensor.name);
    return found != layouts.end() ? std::optional(found->second) : std::nullopt;
  });
  std::map<std::string, Operand> values;
  for (const auto& [name, spec] : wanted) {
    auto stored = set.tensors.extract(stored_name(name));
    const bool is_in_parts = spec.dtype() == DType::complex128;
    if (!stored || stored.mapped().dtype() != (is_in_parts ? DType::float64 : spec.dtype())) {
      cannot(Access::read, folder, fmt::format("it lacks {}, of {}", name, to_string(spec)));
    }
    const Tensor x = is_in_parts ? joined_parts(stored.mapped(), layout_or_replicated(world, spec))
                                 : stored.mapped();
    values.emplace(name, spec.layout() ? Operand(x) : Operand(x.local()));
  }
  return values;
}

}  // namespace shardex::detail
