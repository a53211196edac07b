#pragma once

#include <initializer_list>
#include <string_view>

#include "dist/src/tensor/serials.h"
#include "dist/src/world/runtime.h"
#include "mesh/src/split.h"
#include "ops/src/array/access.h"
#include "ops/src/array/basic_view.h"
#include "shardex/tensor.h"

/// Making tensors from their parts. Everything here is local.
namespace shardex::detail {

/// A view is *scattered* if no strides describe some rank's elements of it. Under `S0zigzag` of 16
/// elements on 2 ranks, rank 0 holds 0 to 3 and 12 to 15, and `x[::3]` takes its entries 0, 3, 4
/// and 7. Such a view keeps the pieces of its source, and this says what it takes of them.
struct Scattering {
  Layout source;
  BasicView view;
};

struct TensorAccess {
  static Tensor make(World world, Layout layout, Array piece, ViewSteps view = {}) {
    return {std::move(world), std::move(layout), std::move(piece), std::move(view)};
  }
  static const ViewSteps& view(const Tensor& x) { return x.view_; }
  static const Array& memory(const Tensor& x) { return x.piece_; }
  static Array& piece(Tensor& x) { return x.piece_; }
  static std::shared_ptr<TensorOrigin>& origin(Tensor& x) { return x.view_.origin; }
};

[[nodiscard]] inline bool is_scattered(const Tensor& x) {
  return TensorAccess::view(x).scattering != nullptr;
}
/// `x.local()`, or for a scattered view the piece of its source.
[[nodiscard]] inline const Array& memory_of(const Tensor& x) { return TensorAccess::memory(x); }
/// The same tensor in other such memory.
[[nodiscard]] inline Tensor with_memory(Tensor x, Array memory) {
  TensorAccess::piece(x) = std::move(memory);
  return x;
}
[[nodiscard]] inline std::optional<Box> stored_box(const Tensor& x) {
  return stored_box(x.layout(), x.world().rank());
}

[[nodiscard]] inline Runtime& runtime_of(const Tensor& x) { return Runtime::of(x.world()); }
/// Null unless it is a tensor.
[[nodiscard]] inline std::shared_ptr<Runtime> runtime_of(const Operand& operand) {
  return std::static_pointer_cast<Runtime>(OperandAccess::world(operand));
}

/// What stands for the piece on a rank that holds none.
[[nodiscard]] Array no_piece(int ndim, DType dtype, const Device& device);

/// Throws unless the World has the ranks of the mesh.
void check_mesh(const World& world, const Mesh& mesh);
/// Throws unless the World can hold such a tensor.
void check_layout(const World& world, const Layout& layout, DType dtype);
/// Checks that, and allocates this rank's piece.
[[nodiscard]] Tensor empty_tensor(const World& world, const Layout& layout, DType dtype);

/// A tensor whose piece `make(stored box)` gives, on the ranks that hold one.
template <class Make>
[[nodiscard]] Tensor make_tensor(const World& world, const Layout& layout, DType dtype, Make make) {
  const std::optional<Box> box = stored_box(layout, world.rank());
  return TensorAccess::make(world, layout,
                            box ? make(*box) : no_piece(layout.ndim(), dtype, world.device()));
}

[[nodiscard]] Tensor view_of(const Tensor& x, const BasicView& view);
/// With exactly `ndim` axes, by adding or dropping leading ones of length 1.
[[nodiscard]] Tensor padded(const Tensor& x, int ndim);
/// A view under another layout, in which every rank holds a part of what it holds in `x`.
[[nodiscard]] Tensor narrowed(const Tensor& x, const Layout& layout);

/// The World of the first Tensor among some operands, or else in an index.
[[nodiscard]] World world_of(std::string_view operation,
                             std::initializer_list<const Operand*> operands,
                             const Index& index = {});
/// Whether two operands are tensors that are views of one.
[[nodiscard]] bool share_origin(const Operand& a, const Operand& b);
/// An operand as a tensor, without a copy. A local one is replicated on `mesh`, and stays on its
/// own device until `fetch` takes the part that is needed.
[[nodiscard]] Tensor as_tensor(const World& world, const Mesh& mesh, const Operand& operand);

}  // namespace shardex::detail
