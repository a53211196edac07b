#include "shardex/files.h"

#include <algorithm>

#include "dist/src/files/npy.h"
#include "dist/src/files/whole.h"
#include "dist/src/runtime.h"
#include "dist/src/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/split.h"
#include "ops/src/backend.h"
#include "ops/src/dtypes.h"

namespace shardex {
namespace {

using detail::File;
using detail::Output;
using detail::Runtime;
using detail::StoredArray;

constexpr std::string_view rank_field = "{rank}";

bool names_pieces(const std::string& path) { return path.find(rank_field) != std::string::npos; }

std::string path_of_rank(std::string path, int rank) {
  for (auto at = path.find(rank_field); at != std::string::npos; at = path.find(rank_field, at)) {
    path.replace(at, rank_field.size(), std::to_string(rank));
  }
  return path;
}

// Nodes may have different files under one path.
void agree_on_contents(const World& world, const std::string& path, const StoredArray& stored) {
  const std::string contents = to_string(Spec(stored.dtype, stored.shape));
  Runtime::of(world).agreement().note("load", fmt::format("'{}' holding {}", path, contents));
}

Array read_whole(const World& world, const File& file, const StoredArray& stored) {
  Array array = Array::empty(stored.shape, stored.dtype, world.device());
  detail::read_box(file, stored, stored.whole(), array);
  return array;
}

bool holds_piece(int rank, const Mesh& mesh, const Placements& placements) {
  const std::optional<std::vector<int>> coordinates = mesh.coordinates(rank);
  // Placements that do not fit the mesh are for from_local to refuse.
  if (!coordinates || coordinates->size() != placements.size()) return false;
  return std::equal(placements.begin(), placements.end(), coordinates->begin(),
                    [](const Placement& placement, int coordinate) {
                      const auto* only = std::get_if<Only>(&placement);
                      return only == nullptr || only->coordinate == coordinate;
                    });
}

Tensor load_pieces(const World& world, const std::string& path, const Mesh& mesh,
                   const Placements& placements, const LoadOptions& options) {
  Array piece;
  if (holds_piece(world.rank(), mesh, placements)) {
    const File file(path_of_rank(path, world.rank()));
    piece = read_whole(world, file, detail::read_npy_header(file, options.dtype));
  }
  return from_local(world, piece, mesh, placements);
}

// A pending sum or product has the value on its first coordinate only; other reductions, on all.
bool holds_identity(int rank, const Layout& layout) {
  if (layout.pending() != ReduceOp::sum && layout.pending() != ReduceOp::prod) return false;
  const Mesh& mesh = layout.mesh();
  return detail::coordinate_on(mesh, detail::dims_placed<Partial>(layout), *mesh.position(rank)) !=
         0;
}

Tensor load_shared(const World& world, const std::string& path, const Mesh& mesh,
                   const Placements& placements, const LoadOptions& options) {
  const File file(path);
  const StoredArray stored = detail::read_npy_header(file, options.dtype);
  agree_on_contents(world, path, stored);
  Tensor x = detail::empty_tensor(world, Layout(mesh, stored.shape, placements), stored.dtype);
  const std::optional<Box> box = x.box();
  if (!box) return x;
  if (holds_identity(world.rank(), x.layout())) {
    const Array identity = detail::identity_of(*x.layout().pending(), x.dtype());
    detail::Backend::of(x.local()).fill(identity.data(), x.local());
  } else {
    detail::read_box(file, stored, *box, x.local());
  }
  return x;
}

// Closes each rank's output, and renames them only if all of that went well everywhere.
void publish(const World& world, std::optional<Output>& output) {
  if (output) output->close();
  Runtime::of(world).agree();
  if (output) output->commit();
}

// A file for each rank that `writes`.
void save_separately(const World& world, const Array& x, const std::string& path, bool writes) {
  std::optional<Output> output;
  if (writes) {
    const std::string header = detail::npy_header(x.dtype(), x.shape());
    const StoredArray stored{std::ssize(header), x.dtype(), x.shape()};
    output.emplace(path_of_rank(path, world.rank()), Output::new_token(), Output::Role::owner);
    output->file().write(0, header.data(), stored.offset);
    detail::write_box(output->file(), stored, stored.whole(), x);
  }
  publish(world, output);
}

void save_shared(const Tensor& x, const std::string& path) {
  const World& world = x.world();
  const std::string header = detail::npy_header(x.dtype(), x.shape());
  const StoredArray stored{std::ssize(header), x.dtype(), x.shape()};
  const int owner = x.mesh().ranks()[0];
  std::optional<Output> output;
  std::int64_t token = 0;
  if (world.rank() == owner) {
    token = Output::new_token();
    output.emplace(path, token, Output::Role::owner);
    output->file().write(0, header.data(), stored.offset);
  }
  token = world.all_gather({token})[owner];
  if (!output && x.mesh().position(world.rank())) output.emplace(path, token, Output::Role::guest);
  detail::write_whole(output ? &output->file() : nullptr, stored, x);
  publish(world, output);
}

}  // namespace

Tensor load(const World& world, const std::string& path, const Mesh& mesh,
            const Placements& placements, const LoadOptions& options) {
  const std::string call =
      fmt::format("'{}' as {} on {}", path, to_string(placements), to_string(mesh));
  return Runtime::of(world).collective("load", call, [&] {
    return (names_pieces(path) ? load_pieces : load_shared)(world, path, mesh, placements, options);
  });
}

Array load(const World& world, const std::string& path, const LoadOptions& options) {
  return Runtime::of(world).collective("load", fmt::format("'{}'", path), [&] {
    if (names_pieces(path)) {
      detail::fail(ErrorKind::value, "load",
                   "'{}' names a piece for each rank; expected a layout that says how they join",
                   path);
    }
    const File file(path);
    const StoredArray stored = detail::read_npy_header(file, options.dtype);
    agree_on_contents(world, path, stored);
    return read_whole(world, file, stored);
  });
}

void save(const Tensor& x, const std::string& path) {
  const std::string call = fmt::format("{} to '{}'", to_string(x.spec()), path);
  Runtime::of(x.world()).collective("save", call, [&] {
    if (names_pieces(path)) {
      save_separately(x.world(), x.local(), path, x.box().has_value());
    } else {
      save_shared(x, path);
    }
  });
}

void save(const World& world, const Array& x, const std::string& path) {
  const std::string call = fmt::format("{} to '{}'", to_string(Spec(x.dtype(), x.shape())), path);
  Runtime::of(world).collective("save", call, [&] {
    save_separately(world, x, path, names_pieces(path) || world.rank() == 0);
  });
}

Spec inspect(const std::string& path, const LoadOptions& options) {
  const StoredArray stored = detail::read_npy_header(File(path), options.dtype);
  return {stored.dtype, stored.shape};
}

}  // namespace shardex
