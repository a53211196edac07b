#include "dist/src/index/indexing.h"
#include "dist/src/tensor/tensor_access.h"
#include "ops/src/array/access.h"
#include "ops/src/array/views.h"
#include "ops/src/index/indexed_copies.h"
#include "ops/src/index/local_read.h"

namespace shardex {
namespace detail {

Index with_scalars_known(const World& world, const Index& index) {
  std::vector<IndexItem> items = index.items();
  for (IndexItem& item : items) {
    const auto* array = std::get_if<Operand>(&item.value());
    if (array == nullptr || array->ndim() > 0) continue;
    if (array->spec().layout()) {
      const Array value = fetch_index(world, *array, Layout(Runtime::of(world).everyone(), {}));
      item = value.dtype() == DType::bool_ ? value : value.to(Device());  // A bool is a mask.
    } else {
      // A Spec has no value, and would resolve to position 0.
      (void)local_array(Runtime::of(world).communicator().operation(), *array);
    }
  }
  return Index(std::move(items));
}

Tensor selected_view(const Tensor& x, const Resolved& index) {
  Tensor view = view_of(x, index.view);
  if (view.layout() != x.layout()) {
    runtime_of(x).agreement().note("the view", to_string(view.layout()));
  }
  return view;
}

void add_read(CollectiveSchedule& schedule, Routes& routes, const Tensor& view,
              const Array& result) {
  const Layout& data = routes.strategy().data;
  if (is_scattered(view)) return add_read(schedule, routes, strided(view, schedule), result);
  const Array piece = data == view.layout() ? view.local() : narrowed(view, data).local();
  // A local operand is brought to the World's device only as far as it is read.
  routes.add_read(schedule, converted(schedule, piece, piece.dtype(), view.device()), result);
}

Tensor read(std::string_view operation, const Tensor& view, const Resolved& index) {
  const World& world = view.world();
  const Listed listed = list_selectors(world, view.shape(), index);
  const std::unique_ptr<Routes> routes =
      route(world, decide_read(operation, view.layout(), index, listed.selectors), listed);
  const Layout layout =
      selection_layout(routes->strategy().data, index.selected_axes, routes->splits());
  Tensor result = make_tensor(world, layout, view.dtype(), [&](const Box& box) {
    return empty_selection(index, box.shape, view.dtype(), world.device());
  });
  CollectiveSchedule schedule = Runtime::of(world).schedule();
  add_read(schedule, *routes, view, result.local());
  schedule.run_into_new_memory();
  Array& piece = TensorAccess::piece(result);
  piece = ArrayAccess::with_copy_kind(std::move(piece), CopyKind::selection);
  if (index.broadcast_at == 0) return result;
  return result.transpose(index.to_numpy_order(index.broadcast_axes(result.shape())));
}

Tensor read(std::string_view operation, const Tensor& x, const Index& index) {
  const Resolved resolved = resolve(operation, x.shape(), with_scalars_known(x.world(), index));
  Tensor view = selected_view(x, resolved);
  if (index.is_basic()) return view;
  Tensor result = read(operation, view, resolved);
  TensorAccess::piece(result) = marked_as_copy(result.local(), index, x.ndim());
  return result;
}

}  // namespace detail

using namespace detail;

Tensor Tensor::operator[](const Index& index) const {
  if (index.is_basic()) {
    Tensor result = view_of(*this, resolve_basic("get", shape(), index));
    // The copy keeps the serial and the steps of the view, by which ranks tell `x[0]` from `x[1]`.
    if (copies_element(piece_, index, ndim())) {
      result.piece_ = marked_as_copy(result.piece_.copy(), index, ndim());
      std::shared_ptr<TensorOrigin>& origin = result.view_.origin;
      if (origin) origin = std::make_shared<TensorOrigin>(TensorOrigin{origin->serial, {}});
    }
    return result;
  }
  return runtime_of(*this).collective("get", describe("(", *this, ")", index),
                                      [&] { return read("get", *this, index); });
}

Tensor get(const Operand& x, const Index& index) {
  const World world = world_of("get", {&x}, index);
  if (const std::optional<Layout>& layout = x.spec().layout(); layout && index.is_basic()) {
    return as_tensor(world, layout->mesh(), x)[index];
  }
  return Runtime::of(world).collective("get", describe("(", x, ")", index), [&] {
    const Tensor tensor =
        as_tensor(world, mesh_of(index).value_or(Runtime::of(world).everyone()), x);
    return read("get", tensor, index);
  });
}

}  // namespace shardex
