// Loading one tensor, from one source or from a file for each piece.
#include <algorithm>

#include "dist/src/io/checkpoint/loading.h"
#include "dist/src/io/files/piece_record.h"
#include "dist/src/io/sourced.h"
#include "dist/src/tensor/tensor_access.h"
#include "dist/src/world/runtime.h"
#include "mesh/src/fail.h"
#include "mesh/src/hash.h"

namespace shardex {
namespace detail {
namespace {

// The tensor that `options` name in a file or a folder.
struct Chosen {
  Chosen(const std::string& path, const LoadOptions& options)
      : reader(open_catalog(path, options.dtype)),
        tensor(loadable(reader.catalog(), options)),
        selection("load", tensor, options.index),
        readers(readers_of(reader.catalog())) {}

  [[nodiscard]] Array read(const Device& device) {
    Array array = Array::empty(selection.shape(), tensor.dtype, device);
    selection.read(reader, {Shape(array.ndim(), 0), array.shape()}, array);
    return array;
  }

  CatalogReader reader;
  const StoredTensor& tensor;
  Selection selection;
  Readers readers;
};

void note_readers(const Readers& loaded, Readers* readers) {
  if (readers == nullptr) return add_process_readers(loaded);
  readers->add(loaded);
}

// Data that one rank loaded may be saved by another. So if the piece of any rank was closed to more
// users than this rank's, this rank counts its own as private.
Readers readers_of_pieces(const World& world, Readers own) {
  const std::int64_t strictness = own.has_private_file() ? 2 : own.is_everyone() ? 0 : 1;
  if (std::ranges::max(world.all_gather({strictness})) > strictness) own.add_private_file();
  return own;
}

// What `read` gives of a source that all ranks share, once that is known to be whole.
template <class Read>
auto load_shared(const World& world, const std::string& path, const LoadOptions& options,
                 Readers* readers, Read read) {
  Chosen chosen(path, options);
  const Spec spec(chosen.tensor.dtype, chosen.selection.shape());
  Runtime::of(world).agreement().note(
      "load", fmt::format("'{}' holding {} {}", path, to_string(spec), chosen.tensor.name));
  check_one_version(world, chosen.reader, {&chosen.tensor});
  auto result = read(chosen);
  verify_tensors(world, chosen.reader, {&chosen.tensor}, {},
                 options.index ? Verified::pieces_read : Verified::all_pieces);
  chosen.reader.check_unchanged();
  note_readers(chosen.readers, readers);
  return result;
}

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

// A file of a split folder has no record of its own, but the manifest says as much. Its segments
// may be asked for as such.
PieceRecord record_by_manifest(const Catalog& catalog, const std::string& name, bool as_segments) {
  const StoredTensor& tensor = *find_tensor(*catalog.whole, name);
  const Partition& partition = tensor.partition;
  Layout layout = partition.layouts()[0];
  if (const std::optional<Layout> joined = as_segments ? partition.joined() : std::nullopt) {
    layout = *joined;
  } else if (partition.layouts().size() > 1) {
    // Each piece holds its parts of the segments joined, so the pieces lie end to end.
    const int axis = *partition.cut().axis;
    Shape shape = partition.shape();
    Shape sizes;
    shape[axis] = 0;
    for (int piece = 0; piece < std::ssize(tensor.places); ++piece) {
      shape[axis] += sizes.emplace_back((*partition.piece_shape(piece))[axis]);
    }
    layout = Layout(Mesh{{"", static_cast<int>(sizes.size())}}, shape, {Shard(axis, sizes)});
  }
  PieceRecord record = PieceRecord::of(layout, catalog.piece);
  for (const PieceInFile& place : tensor.places) record.save = mix(record.save, place.checksum);
  return record;
}

// Nothing for a piece that another program wrote, or an earlier release.
std::optional<PieceRecord> record_of(const Catalog& catalog, const StoredTensor& tensor,
                                     const Placements& placements) {
  const auto has_segments = [](const Placement& placement) {
    return std::holds_alternative<Shard>(placement) && !std::get<Shard>(placement).segments.empty();
  };
  if (catalog.whole)
    return record_by_manifest(catalog, tensor.name, std::ranges::any_of(placements, has_segments));
  const auto found = catalog.metadata.find(record_key(tensor.name));
  if (found == catalog.metadata.end()) return std::nullopt;
  std::optional<PieceRecord> record = PieceRecord::parse(found->second);
  // Another program may have kept the metadata for a tensor of its own.
  if (record && record->shape != to_string(tensor.shape)) return std::nullopt;
  return record;
}

// `save` is 0 for a piece without a record, and for a rank without a piece.
void check_one_save(const World& world, const std::string& path, bool holds, std::uint64_t save) {
  const Shape all = world.all_gather({holds, static_cast<std::int64_t>(save)});
  std::optional<std::size_t> first;
  for (std::size_t at = 0; at < all.size(); at += 2) {
    if (all[at] == 0) continue;
    if (!first) first = at;
    if (all[at + 1] == all[*first + 1]) continue;
    cannot(Access::read, path,
           fmt::format("'{}' and '{}' are not of the same save; load with the mesh and the layout "
                       "of the last one, or save again",
                       path_of_rank(path, static_cast<int>(*first / 2)),
                       path_of_rank(path, static_cast<int>(at / 2))));
  }
}

Tensor load_pieces(const World& world, const std::string& path, const Mesh& mesh,
                   const Placements& placements, const LoadOptions& options, Readers* readers) {
  if (options.index) {
    fail(ErrorKind::value, "load",
         "got an index, and '{}', which names pieces; load them, then index the result", path);
  }
  std::optional<Chosen> chosen;
  std::optional<PieceRecord> record;
  if (holds_piece(world.rank(), mesh, placements)) {
    chosen.emplace(path_of_rank(path, world.rank()), options);
    record = record_of(chosen->reader.catalog(), chosen->tensor, placements);
  }
  check_one_save(world, path, chosen.has_value(), record ? record->save : 0);
  Array piece;
  if (chosen) {
    // So there was a moment at which all of these files were there together.
    chosen->reader.check_current();
    piece = chosen->read(world.device());
    verify_locally(chosen->reader, chosen->tensor);
    chosen->reader.check_unchanged();
  }
  Tensor x = from_local(world, piece, mesh, placements);
  if (record && !record->part.empty()) {
    const PieceRecord loaded = PieceRecord::of(x.layout(), world.rank());
    if (loaded.part != record->part) {
      cannot(Access::read, path,
             fmt::format("it was saved as {:.400}, and would have another value as {}; load it as "
                         "it was saved, then reshard",
                         record->layout, loaded.layout));
    }
  }
  note_readers(readers_of_pieces(world, chosen ? chosen->readers : Readers()), readers);
  return x;
}

}  // namespace

Tensor load_tensor(const World& world, const std::string& path, const Mesh& mesh,
                   const Placements& placements, const LoadOptions& options, Readers* readers) {
  const auto call = [&](Description& description) {
    describe_source(description, path, options);
    description.add(" as ", placements, " on ", mesh);
  };
  return Runtime::of(world).collective("load", call, [&] {
    if (names_pieces(path)) return load_pieces(world, path, mesh, placements, options, readers);
    return load_shared(world, path, options, readers, [&](Chosen& chosen) {
      return read_tensor(world, chosen.reader, chosen.selection,
                         Layout(mesh, chosen.selection.shape(), placements));
    });
  });
}

Array load_array(const World& world, const std::string& path, const LoadOptions& options,
                 Readers* readers) {
  const auto call = [&](Description& description) { describe_source(description, path, options); };
  return Runtime::of(world).collective("load", call, [&] {
    if (names_pieces(path)) {
      fail(ErrorKind::value, "load",
           "'{}' names a piece for each rank; expected a layout that says how they join", path);
    }
    return load_shared(world, path, options, readers,
                       [&](Chosen& chosen) { return chosen.read(world.device()); });
  });
}

}  // namespace detail

Tensor load(const World& world, const std::string& path, const Mesh& mesh,
            const Placements& placements, const LoadOptions& options) {
  return detail::load_tensor(world, path, mesh, placements, options, nullptr);
}

Array load(const World& world, const std::string& path, const LoadOptions& options) {
  return detail::load_array(world, path, options, nullptr);
}

Spec info(const std::string& path, const LoadOptions& options) {
  const detail::Catalog catalog = detail::open_catalog(path, options.dtype);
  const detail::StoredTensor& tensor = detail::loadable(catalog, options);
  return {tensor.dtype, detail::Selection("load", tensor, options.index).shape()};
}

}  // namespace shardex
