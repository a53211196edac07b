#include "python/src/pieces.h"

#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "ops/src/array/footprint.h"
#include "ops/src/index/resolve.h"
#include "shardex/infer.h"

namespace shardex::python {
namespace {

using namespace detail;

/// Memory that overlaps itself, such as the gradient of a sum, is copied.
Tensor wrap(const World& world, const Layout& layout, const Array& piece) {
  check_layout(world, layout, piece.dtype());
  return make_tensor(world, layout, piece.dtype(), [&](const Box& box) {
    if (piece.size() == 0 && element_count(box.shape) == 0) {
      return Array::empty(box.shape, piece.dtype(), world.device());
    }
    if (piece.shape() != box.shape || piece.device() != world.device()) {
      fail(ErrorKind::value, "wrap", "got a piece of shape {} on {} for {}; expected {} on {}",
           to_string(piece.shape()), to_string(piece.device()), to_string(layout),
           to_string(box.shape), to_string(world.device()));
    }
    return may_overlap_itself(piece) ? working([&] { return piece.copy(); }) : piece;
  });
}

/// The elements that `rank` holds under `to` and not under `from`.
std::int64_t lacking_on(const Layout& from, const Layout& to, int rank) {
  const std::optional<int> source = holder_position(from, rank);
  const std::optional<int> target = holder_position(to, rank);
  if (!target) return 0;
  std::int64_t needed = 1;
  std::int64_t held = source ? 1 : 0;
  for (int axis = 0; axis < to.ndim(); ++axis) {
    const Split& have = splits_of(from)[axis];
    const Split& want = splits_of(to)[axis];
    std::int64_t common = 0;
    const auto add = [&](std::int64_t start, std::int64_t length) {
      if (!source) return;
      common += have.held_before(from.mesh(), *source, start + length) -
                have.held_before(from.mesh(), *source, start);
    };
    const Split::Held piece = want.held_at(to.mesh(), *target);
    if (want.segmented()) {
      for_each_stretch(*want.stripes, coordinate_on(to.mesh(), want.dims, *target), add);
    } else {
      add(piece.start, piece.size);
    }
    needed *= piece.size;
    held *= common;
  }
  return needed - held;
}

/// How many elements ranks must receive to go from one layout to another of the same shape.
std::int64_t lacking(const Layout& from, const Layout& to) {
  std::int64_t count = 0;
  for (const int rank : to.mesh().ranks()) count += lacking_on(from, to, rank);
  return count;
}

/// The shape of `x[index]`, with -1 for the count of a mask, and its layout. If the layout depends
/// on the data, this gives one with the default splits, and with 0 for the count.
nb::tuple infer_read(const Layout& x, const Index& index) {
  const Inference result = infer(Spec(DType::float32, x), index);
  Shape shape;
  Shape known;
  for (const Length& length : result.shape) {
    shape.push_back(length.number().value_or(-1));
    known.push_back(length.number().value_or(0));
  }
  if (result.layout) return nb::make_tuple(shape, *result.layout);
  Placements kinds;
  for (const SymbolicPlacement& placement : result.placements) {
    Placement& kind = kinds.emplace_back(Replicate{});
    if (const auto* certain = std::get_if<Placement>(&placement)) kind = *certain;
    if (const auto* shard = std::get_if<Shard>(&kind)) kind = Shard(shard->axis);
    if (const auto* shard = std::get_if<SomeShard>(&placement)) kind = Shard(shard->axis);
  }
  return nb::make_tuple(shape, Layout(x.mesh(), known, kinds));
}

}  // namespace

void bind_pieces(nb::module_& module) {
  nb::class_<Layout>(module, "Layout")
      .def(nb::init<Mesh, const Shape&, const Placements&>())
      .def("shape", &Layout::shape)
      .def("placements", &Layout::placements)
      .def("equals", [](const Layout& a, const Layout& b) { return a == b; })
      .def("settled", [](const Layout& layout) { return settled(layout); })
      .def("view",
           [](const Layout& layout, const Index& index) {
             return view_of(layout, resolve_basic("get", layout.shape(), index));
           })
      .def("stored_box",
           [](const Layout& layout, int rank) {
             const std::optional<Box> box = stored_box(layout, rank);
             return box ? nb::object(nb::make_tuple(box->offset, box->shape)) : nb::none();
           })
      .def("lacking", lacking)
      .def("infer_read", infer_read);
  nb::class_<Spec>(module, "Spec").def(nb::init<DType, Layout>()).def(nb::init<DType, Shape>());

  module.def("wrap", wrap);
  module.def("empty", [](const World& world, const Layout& layout, DType dtype) {
    return working([&] { return empty_tensor(world, layout, dtype); });
  });
  module.def("layout_of", [](const Tensor& x) { return x.layout(); });
  module.def(
      "reshard_to",
      [](const Tensor& x, const Layout& to) { return x.reshard(to.mesh(), to.placements()); },
      Slow());
}

}  // namespace shardex::python
