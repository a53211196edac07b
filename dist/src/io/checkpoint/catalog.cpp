#include "dist/src/io/checkpoint/catalog.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>

#include "dist/src/io/checkpoint/dcp.h"
#include "dist/src/io/files/formats.h"
#include "dist/src/world/runtime.h"
#include "mesh/src/fail.h"
#include "mesh/src/hash.h"
#include "mesh/src/text.h"

namespace shardex::detail {

StoredTensor::StoredTensor(const Head& head, int file, std::int64_t offset)
    : Head(head), partition(head.extent(), {}, 1), places{{.file = file, .offset = offset}} {}

StoredTensor::StoredTensor(const Head& head, Partition partition, int pieces)
    : Head(head), partition(std::move(partition)), places(pieces) {
  for (int piece = 0; piece < pieces; ++piece) places[piece].file = piece;
}

StoredTensor::StoredTensor(const Head& head, std::vector<StoredChunk> chunks)
    : Head(head), partition(head.extent(), {}, 1), chunks(std::move(chunks)) {}

std::optional<Head> StoredTensor::piece_head(int piece) const {
  std::optional<Shape> held = partition.piece_shape(piece);
  if (!held) return std::nullopt;
  Head head = *this;
  if (!opaque_bytes) head.shape = std::move(*held);
  return head;
}

std::optional<StoredArray> StoredTensor::piece(int piece) const {
  std::optional<Shape> held = partition.piece_shape(piece);
  if (!held) return std::nullopt;
  return StoredArray{places[piece].offset, dtype, std::move(*held), column_major, big_endian};
}

std::int64_t table_bytes(std::string_view name, std::int64_t segments, std::int64_t pieces) {
  constexpr std::int64_t segment_bytes = 2 << 10;
  constexpr std::int64_t place_bytes = 96;
  return std::max<std::int64_t>(segments, 1) *
         (segment_bytes + pieces * (place_bytes + std::ssize(name)));
}

bool Catalog::has_checksums() const {
  const auto has_one = [](const StoredChunk& chunk) {
    return !chunk.array || chunk.stretch.checksum;
  };
  return has_manifest() || std::ranges::any_of(tensors, [&](const StoredTensor& tensor) {
           return std::ranges::any_of(tensor.chunks, has_one);
         });
}

void keep_prefixed(Catalog& catalog, const std::string& prefix) {
  if (prefix.empty()) return;
  const auto lacks = [&](const std::string& name) { return !name.starts_with(prefix); };
  if (std::ranges::all_of(catalog.tensors, lacks, &Head::name)) {
    cannot(Access::read, catalog.path,
           fmt::format("no tensor's name begins with {}{}", shown(prefix),
                       catalog.tensors.empty()
                           ? ""
                           : "; expected the start of one like " + shown(catalog.tensors[0].name)));
  }
  std::erase_if(catalog.skipped, lacks);
  std::erase_if(catalog.tensors, [&](const Head& tensor) { return lacks(tensor.name); });
  for (Head& tensor : catalog.tensors) tensor.name.erase(0, prefix.size());
}

std::string_view list_name(Catalog::Kind kind) {
  if (kind == Catalog::Kind::dcp) return dcp_name;
  return kind == Catalog::Kind::split ? manifest_name : index_name;
}

bool asks_for_dcp(std::string_view operation, const std::string& format, const std::string& path) {
  if (format == "safetensors") return false;
  if (format != "dcp") {
    fail(ErrorKind::value, operation, "got the format {}; expected safetensors or dcp",
         shown(format));
  }
  if (names_safetensors(path)) {
    fail(ErrorKind::value, operation, "got '{}' for the format dcp; expected a folder", path);
  }
  return true;
}

Catalog split_catalog(const std::string& folder, int pieces) {
  if (pieces < 1 || pieces > most_pieces) {
    fail(ErrorKind::value, "split", "got {} pieces; expected 1 to {}", pieces, most_pieces);
  }
  Catalog catalog{Catalog::Kind::split, folder};
  for (int piece = 0; piece < pieces; ++piece) {
    catalog.files.push_back({fmt::format("rank-{}.safetensors", piece)});
  }
  return catalog;
}

bool is_piece_name(const std::string& name) {
  return ::fnmatch("rank-+([0-9]).safetensors", name.c_str(), FNM_EXTMATCH) == 0;
}

bool is_distcp_name(const std::string& name) { return name.ends_with(distcp_suffix); }

std::optional<std::string> piece_behind(const std::string& path) {
  if (is_piece_name(name_of(path))) return path;
  std::error_code missing;
  std::string target = std::filesystem::canonical(path, missing);
  if (!is_piece_name(name_of(target))) return std::nullopt;
  return target;
}

bool is_model_name(const std::string& name) {
  return name == model_name ||
         ::fnmatch("model-+([0-9])-of-+([0-9]).safetensors", name.c_str(), FNM_EXTMATCH) == 0;
}

const StoredTensor* find_tensor(const Catalog& catalog, const std::string& name) {
  const auto found = std::ranges::lower_bound(catalog.tensors, name, {}, &Head::name);
  return found != catalog.tensors.end() && found->name == name ? &*found : nullptr;
}

Readers readers_of(const Catalog& catalog) {
  Readers readers;
  for (const Catalog::Member& member : catalog.files) readers.add_file(member.path);
  return readers;
}

std::vector<std::string> lay_out(Catalog& catalog) {
  if (catalog.kind == Catalog::Kind::dcp) {
    lay_out_dcp(catalog);
    return {};
  }
  std::vector<std::vector<std::pair<StoredTensor*, int>>> by_file(catalog.files.size());
  for (StoredTensor& tensor : catalog.tensors) {
    for (int piece = 0; piece < std::ssize(tensor.places); ++piece) {
      if (tensor.partition.piece_shape(piece)) {
        by_file[tensor.places[piece].file].emplace_back(&tensor, piece);
      }
    }
  }
  std::vector<std::string> headers;
  for (std::size_t file = 0; file < by_file.size(); ++file) {
    std::vector<HeaderEntry> entries;
    for (const auto& [tensor, piece] : by_file[file]) {
      entries.push_back({*tensor->piece_head(piece)});
    }
    headers.push_back(safetensors_header(catalog.path, entries, catalog.metadata));
    catalog.files[file].bytes = std::ssize(headers.back());
    for (std::size_t at = 0; at < entries.size(); ++at) {
      const auto& [tensor, piece] = by_file[file][at];
      tensor->places[piece].offset = entries[at].offset;
      catalog.files[file].bytes += entries[at].head.nbytes();
    }
  }
  return headers;
}

TensorInfo info_of(const Catalog& catalog, const StoredTensor& tensor) {
  TensorInfo info{tensor.name, tensor.type_name(), tensor.shape, tensor.nbytes()};
  if (catalog.kind == Catalog::Kind::split) info.layouts = tensor.partition.layouts();
  return info;
}

CheckpointInfo info_of(const Catalog& catalog) {
  CheckpointInfo info{
      .kind = catalog.kind, .metadata = catalog.metadata, .skipped = catalog.skipped};
  for (const StoredTensor& tensor : catalog.tensors) {
    const std::vector<Layout>& layouts =
        info.tensors.emplace_back(info_of(catalog, tensor)).layouts;
    if (!layouts.empty() && layouts[0].mesh().size() == std::ssize(catalog.files) &&
        layouts[0] == Layout(layouts[0].mesh(), tensor.extent())) {
      info.replicated.push_back(tensor.name);
    }
  }
  for (const Catalog::Member& file : catalog.files) info.files.push_back({file.name, file.bytes});
  return info;
}

void agree_on(const World& world, const Catalog& catalog) {
  std::uint64_t digest = 0;
  const auto add = [&](const std::string& text) { digest = hash_of(text, digest); };
  for (const auto& [key, value] : catalog.metadata) add(key + value);
  for (const StoredTensor& tensor : catalog.tensors) {
    add(tensor.name + tensor.format);
    for (const Layout& layout : tensor.partition.layouts()) add(to_string(layout));
    for (const PieceInFile& place : tensor.places)
      digest = mix(mix(digest, place.checksum), place.offset);
    for (const StoredChunk& chunk : tensor.chunks) {
      digest = mix(mix(mix(digest, chunk.file), chunk.stretch.offset), chunk.stretch.bytes);
    }
  }
  Runtime::of(world).agreement().note(
      "checkpoint", fmt::format("'{}' with {} tensors, whose headers hash to {:x}", catalog.path,
                                catalog.tensors.size(), digest));
}

}  // namespace shardex::detail
