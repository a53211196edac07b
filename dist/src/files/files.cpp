#include "shardex/files.h"

#include <algorithm>

#include "dist/src/checkpoint/loading.h"
#include "dist/src/files/formats.h"
#include "dist/src/files/whole.h"
#include "dist/src/runtime.h"
#include "dist/src/tensor_access.h"
#include "mesh/src/fail.h"

namespace shardex {
namespace {

using detail::describe;
using detail::Description;
using detail::Output;
using detail::Role;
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

// The tensor that `options` name in a file or a folder.
class Chosen {
 public:
  Chosen(const std::string& path, const LoadOptions& options)
      : reader_(detail::open_catalog(path, options.dtype)),
        tensor_(detail::loadable(reader_.catalog(), options)),
        selection_("load", tensor_, options.index),
        is_whole_(!options.index) {}

  [[nodiscard]] Spec spec() const { return {tensor_.dtype, selection_.shape()}; }

  // Collective. Nodes may have different files under one path.
  void check(const World& world) {
    Runtime::of(world).agreement().note(
        "load",
        fmt::format("'{}' holding {} {}", reader_.catalog().path, to_string(spec()), tensor_.name));
    if (is_whole_) detail::verify_tensors(world, reader_, {&tensor_}, {});
  }

  [[nodiscard]] Array read(const Device& device) {
    Array array = Array::empty(selection_.shape(), tensor_.dtype, device);
    selection_.read(reader_, {Shape(array.ndim(), 0), array.shape()}, array);
    return array;
  }

  [[nodiscard]] Tensor read(const World& world, const Mesh& mesh, const Placements& placements) {
    return detail::read_tensor(world, reader_, selection_,
                               Layout(mesh, selection_.shape(), placements));
  }

 private:
  detail::CatalogReader reader_;
  const detail::StoredTensor& tensor_;
  detail::Selection selection_;
  bool is_whole_;
};

void describe_source(Description& description, const std::string& path,
                     const LoadOptions& options) {
  description.add("'", path, "'");
  if (options.tensor) description.add(" tensor '", *options.tensor, "'");
  if (options.index) description.add(*options.index);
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
  if (options.index) {
    detail::fail(ErrorKind::value, "load",
                 "got an index, and '{}', which names pieces; load them, then index the result",
                 path);
  }
  Array piece;
  if (holds_piece(world.rank(), mesh, placements)) {
    piece = Chosen(path_of_rank(path, world.rank()), options).read(world.device());
  }
  return from_local(world, piece, mesh, placements);
}

Tensor load_shared(const World& world, const std::string& path, const Mesh& mesh,
                   const Placements& placements, const LoadOptions& options) {
  Chosen chosen(path, options);
  chosen.check(world);
  return chosen.read(world, mesh, placements);
}

// Closes each rank's output, and renames them only if all of that went well everywhere.
void publish(const World& world, std::optional<Output>& output) {
  if (output) output->close();
  Runtime::of(world).agree();
  if (output) output->commit();
}

// A file for each rank that `writes`.
void save_separately(const World& world, const Array& x, const std::string& path,
                     const SaveOptions& options, bool writes) {
  std::optional<Output> output;
  if (writes) {
    const std::string header = detail::header_for(path, options.tensor, x.dtype(), x.shape());
    const StoredArray stored{std::ssize(header), x.dtype(), x.shape()};
    output.emplace(path_of_rank(path, world.rank()), Output::new_token(), Role::owner);
    output->file().write(0, header.data(), stored.offset);
    detail::write_box(output->file(), stored, stored.whole(), x);
  }
  publish(world, output);
}

void save_shared(const Tensor& x, const std::string& path, const SaveOptions& options) {
  const World& world = x.world();
  const std::string header = detail::header_for(path, options.tensor, x.dtype(), x.shape());
  const StoredArray stored{std::ssize(header), x.dtype(), x.shape()};
  const int owner = x.mesh().ranks()[0];
  std::optional<Output> output;
  std::int64_t token = 0;
  if (world.rank() == owner) {
    token = Output::new_token();
    output.emplace(path, token, Role::owner);
    output->file().write(0, header.data(), stored.offset);
  }
  token = world.all_gather({token})[owner];
  if (!output && x.mesh().position(world.rank())) output.emplace(path, token, Role::guest);
  detail::write_whole(output ? &output->file() : nullptr, stored, x);
  publish(world, output);
}

}  // namespace

Tensor load(const World& world, const std::string& path, const Mesh& mesh,
            const Placements& placements, const LoadOptions& options) {
  const auto call = [&](Description& description) {
    describe_source(description, path, options);
    description.add(" as ", placements, " on ", mesh);
  };
  return Runtime::of(world).collective("load", call, [&] {
    return (names_pieces(path) ? load_pieces : load_shared)(world, path, mesh, placements, options);
  });
}

Array load(const World& world, const std::string& path, const LoadOptions& options) {
  const auto call = [&](Description& description) { describe_source(description, path, options); };
  return Runtime::of(world).collective("load", call, [&] {
    if (names_pieces(path)) {
      detail::fail(ErrorKind::value, "load",
                   "'{}' names a piece for each rank; expected a layout that says how they join",
                   path);
    }
    Chosen chosen(path, options);
    chosen.check(world);
    return chosen.read(world.device());
  });
}

void save(const Tensor& x, const std::string& path, const SaveOptions& options) {
  const auto call = describe(x, " to '", path, "' as '", options.tensor, "'");
  Runtime::of(x.world()).collective("save", call, [&] {
    if (names_pieces(path)) {
      save_separately(x.world(), x.local(), path, options, x.box().has_value());
    } else {
      save_shared(x, path, options);
    }
  });
}

void save(const World& world, const Array& x, const std::string& path, const SaveOptions& options) {
  const auto call = describe(x, " to '", path, "' as '", options.tensor, "'");
  Runtime::of(world).collective("save", call, [&] {
    save_separately(world, x, path, options, names_pieces(path) || world.rank() == 0);
  });
}

Spec info(const std::string& path, const LoadOptions& options) {
  return Chosen(path, options).spec();
}

}  // namespace shardex
