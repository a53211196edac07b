#include "dist/src/tensor/tensor_access.h"

#include <algorithm>

#include "dist/src/tensor/view_steps.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "ops/src/array/access.h"
#include "ops/src/array/dtypes.h"
#include "ops/src/array/pieces.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

bool changes_nothing(const BasicView& view, const Shape& shape) {
  if (view.axes.size() != shape.size()) return false;
  for (int at = 0; at < std::ssize(shape); ++at) {
    const BasicView::Axis& axis = view.axes[at];
    if (axis.source != at || axis.step != 1 || axis.length != shape[at]) return false;
  }
  return true;
}

}  // namespace

Array no_piece(int ndim, DType dtype, const Device& device) {
  return Array::empty(Shape(std::max(ndim, 1), 0), dtype, device);
}

void check_mesh(const World& world, const Mesh& mesh) {
  const int last = last_rank(mesh);
  if (last >= world.size()) {
    fail(ErrorKind::value, "mesh", "mesh {} needs {} ranks, but the job has only {}",
         to_string(mesh), std::int64_t{last} + 1, world.size());
  }
}

void check_layout(const World& world, const Layout& layout, DType dtype) {
  check_mesh(world, layout.mesh());
  if (layout.pending() == ReduceOp::avg && !is_inexact(dtype)) {
    fail(ErrorKind::type, "layout", "got Pavg for {}; expected a float or complex dtype",
         to_string(dtype));
  }
}

Tensor empty_tensor(const World& world, const Layout& layout, DType dtype) {
  check_layout(world, layout, dtype);
  return make_tensor(world, layout, dtype, [&](const Box& box) {
    return Array::empty(box.shape, dtype, world.device());
  });
}

Tensor view_of(const Tensor& x, const BasicView& view) {
  if (changes_nothing(view, x.shape())) return x;
  Layout layout = view_of(x.layout(), view);
  ViewSteps steps = with_step(TensorAccess::view(x), view, x.shape());
  const Scattering* const before = TensorAccess::view(x).scattering.get();
  const Layout& source = before != nullptr ? before->source : x.layout();
  std::optional<BasicView> chain;
  const BasicView& whole = before != nullptr ? chain.emplace(chained(before->view, view)) : view;
  if (!is_strided(source, whole))
    steps.scattering = std::make_shared<Scattering>(Scattering{source, whole});
  const std::optional<int> position = holder_position(layout, x.world().rank());
  Array piece = !position          ? no_piece(layout.ndim(), x.dtype(), x.world().device())
                : steps.scattering ? memory_of(x)
                                   : view_of(memory_of(x), whole, source, layout, *position);
  return TensorAccess::make(x.world(), std::move(layout), std::move(piece), std::move(steps));
}

Tensor padded(const Tensor& x, int ndim) {
  return x.ndim() == ndim ? x : view_of(x, BasicView::padded(x.shape(), ndim));
}

Tensor narrowed(const Tensor& x, const Layout& layout) {
  return make_tensor(x.world(), layout, x.dtype(), [&](const Box& box) {
    return window(x.local(), relative_to(box, *stored_box(x)));
  });
}

World world_of(std::string_view operation, std::initializer_list<const Operand*> operands,
               const Index& index) {
  const auto is_tensor = [](const Operand* operand) {
    return operand != nullptr && OperandAccess::world(*operand);
  };
  for (const Operand* operand : operands) {
    if (is_tensor(operand)) return Runtime::handle(runtime_of(*operand));
  }
  for (const IndexItem& item : index.items()) {
    const auto* operand = std::get_if<Operand>(&item.value());
    if (is_tensor(operand)) return Runtime::handle(runtime_of(*operand));
  }
  fail(ErrorKind::type, operation, "got only local operands; expected at least one Tensor");
}

bool share_origin(const Operand& a, const Operand& b) {
  const std::shared_ptr<TensorOrigin>& origin = OperandAccess::view(a).origin;
  return origin != nullptr && origin == OperandAccess::view(b).origin;
}

Tensor as_tensor(const World& world, const Mesh& mesh, const Operand& operand) {
  const std::string& operation = Runtime::of(world).communicator().operation();
  if (const std::shared_ptr<Runtime> runtime = runtime_of(operand)) {
    if (runtime != Runtime::shared(world)) {
      fail(ErrorKind::value, operation,
           "{} belongs to another World; expected all tensors of a call to share one",
           to_string(operand));
    }
    return TensorAccess::make(world, *operand.spec().layout(), *OperandAccess::array(operand),
                              OperandAccess::view(operand));
  }
  Array array = local_array(operation, operand);
  Layout layout(mesh, array.shape());
  if (!mesh.position(world.rank())) array = no_piece(array.ndim(), array.dtype(), world.device());
  return TensorAccess::make(world, std::move(layout), std::move(array));
}

}  // namespace shardex::detail
