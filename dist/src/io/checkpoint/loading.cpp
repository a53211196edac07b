#include "dist/src/io/checkpoint/loading.h"

#include <algorithm>

#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/split.h"
#include "mesh/src/text.h"
#include "ops/src/array/backend.h"
#include "ops/src/array/dtypes.h"

namespace shardex::detail {
namespace {

// A few names for a message, starting with those that contain `wanted` or are part of it.
std::string some_names(const Catalog& catalog, const std::string& wanted) {
  constexpr std::size_t most = 4;
  std::vector<std::string_view> names;
  for (const StoredTensor& tensor : catalog.tensors) names.emplace_back(tensor.name);
  if (names.empty()) return "it holds none";
  std::stable_partition(names.begin(), names.end(), [&](std::string_view name) {
    return name.find(wanted) != std::string::npos || wanted.find(name) != std::string::npos;
  });
  names.resize(std::min(names.size(), most));
  return fmt::format("expected the name of one of its {}, such as {}", catalog.tensors.size(),
                     join(names, ", ", shown));
}

const StoredTensor& named(const Catalog& catalog, const std::optional<std::string>& name) {
  if (!name && catalog.tensors.size() == 1) return catalog.tensors[0];
  if (!name) cannot(Access::read, catalog.path, "no tensor was named; " + some_names(catalog, ""));
  if (const StoredTensor* tensor = find_tensor(catalog, *name)) return *tensor;
  cannot(Access::read, catalog.path,
         fmt::format("it has no tensor {}; {}", shown(*name),
                     catalog.kind == Catalog::Kind::npy ? "a .npy file holds one, without a name"
                                                        : some_names(catalog, *name)));
}

// A pending sum or product has the value on its first coordinate only; other reductions, on all.
bool holds_identity(int rank, const Layout& layout) {
  if (layout.pending() != ReduceOp::sum && layout.pending() != ReduceOp::prod) return false;
  const Mesh& mesh = layout.mesh();
  return coordinate_on(mesh, dims_placed<Partial>(layout), *mesh.position(rank)) != 0;
}

}  // namespace

void check_loadable(const Catalog& catalog, const StoredTensor& tensor) {
  if (!tensor.opaque_bytes) return;
  cannot(Access::read, catalog.path,
         fmt::format("tensor {} holds {}; expected a type of whole bytes that Shardex knows",
                     shown(tensor.name), tensor.format));
}

const StoredTensor& loadable(const Catalog& catalog, const LoadOptions& options) {
  const StoredTensor& tensor = named(catalog, options.tensor);
  check_loadable(catalog, tensor);
  // A tensor does not know such a type, so it would be compared and saved as integers.
  if (!options.dtype && tensor.dtype == DType::uint8 && tensor.format != "U8") {
    cannot(Access::read, catalog.path,
           fmt::format("tensor {} holds {}, for which Shardex has no dtype; to load its raw bytes, "
                       "give the dtype uint8",
                       shown(tensor.name), tensor.format));
  }
  if (options.dtype && options.dtype != tensor.dtype) {
    cannot(Access::read, catalog.path,
           fmt::format("tensor {} holds {}, but the dtype {} was given; load it, then use astype",
                       shown(tensor.name), tensor.type_name(), to_string(*options.dtype)));
  }
  return tensor;
}

Tensor read_tensor(const World& world, CatalogReader& reader, const Selection& selection,
                   const Layout& layout) {
  // Each box takes a read of its own. With thousands of them, it is quicker to load without
  // segments and then reshard.
  double boxes = 1;
  for (const Split& split : splits_of(layout)) {
    if (split.segmented()) boxes *= double(count_stretches(*split.stripes)) / split.intervals();
  }
  if (boxes > 4096) {
    const Layout plain(layout.mesh(), layout.shape(), kinds_of(layout));
    return read_tensor(world, reader, selection, plain).reshard(layout.placements());
  }
  Tensor x = empty_tensor(world, layout, selection.dtype());
  if (!stored_box(x)) return x;
  if (holds_identity(world.rank(), layout)) {
    const Array identity = identity_of(*layout.pending(), x.dtype());
    Backend::of(x.local()).fill(identity.data(), x.local());
  } else {
    for (const Box& box : layout.boxes(world.rank())) {
      selection.read(reader, box, window(x.local(), box_in_piece(layout, world.rank(), box)));
    }
  }
  return x;
}

}  // namespace shardex::detail
