#include "dist/src/io/checkpoint/manifest.h"

#include <google/protobuf/util/json_util.h>

#include "dist/src/io/files/json.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "shardex/proto.h"
#include "shardex/v1/manifest.pb.h"

namespace shardex::detail {
namespace {

namespace pb = google::protobuf;

// Version 2 adds segmented layouts and blocks, which a reader of version 1 would overlook. It is
// written only where there are any.
constexpr int newest_version = 2;
constexpr JsonSize most_manifest{.bytes = 1'000'000'000, .objects = 10'000'000};
// Segments times pieces, over all tensors. A few bytes of a mesh stand for a table of each piece.
constexpr std::int64_t most_parts = 250'000'000;

void check_parts(Access access, const std::string& path, std::int64_t parts) {
  if (parts <= most_parts) return;
  cannot(
      access, path,
      fmt::format("its tensors have {} parts, which is segments times pieces; expected at most {}",
                  parts, most_parts));
}

// libprotobuf ends the process if an allocation fails while it converts JSON. This one fails first.
void ensure_room(std::size_t bytes) { ::operator delete(::operator new(8 * bytes + (1 << 20))); }

template <class T>
std::optional<T> given(bool has, T value) {
  return has ? std::optional(value) : std::nullopt;
}

void fill(v1::Manifest::Tensor& message, const StoredTensor& tensor) {
  message.set_name(tensor.name);
  message.set_dtype(tensor.format);
  for (const std::int64_t length : tensor.shape) message.add_shape(length);
  message.set_bytes(tensor.nbytes());
  const Cut& cut = tensor.partition.cut();
  if (cut.axis) message.set_axis(*cut.axis);
  if (cut.pad) message.set_pad(*cut.pad);
  if (cut.block) message.set_block(*cut.block);
  for (const Cut::Segment& segment : cut.segments) {
    v1::Manifest::Segment& stored = *message.add_segments();
    stored.set_length(segment.length);
    if (segment.heads) stored.set_heads(*segment.heads);
    if (segment.groups) stored.set_groups(*segment.groups);
    stored.set_repeat(segment.repeat);
  }
  for (const Layout& layout : tensor.partition.layouts()) *message.add_layouts() = to_proto(layout);
  for (const PieceInFile& place : tensor.places) message.add_crc32(place.checksum);
}

// Before a mesh is built, since its size decides how much memory that takes.
void check_mesh_size(const v1::Mesh& mesh, int pieces) {
  std::int64_t size = 1;
  for (const v1::Mesh::Dim& dim : mesh.dims()) {
    size *= std::max(dim.size(), 1);
    if (size > pieces) fail(ErrorKind::file, "load", "a mesh is larger than the {} pieces", pieces);
  }
}

StoredTensor tensor_of(const v1::Manifest::Tensor& message, int pieces) {
  const Head head = head_of(message.name(), message.dtype(),
                            {message.shape().begin(), message.shape().end()}, message.bytes());
  Cut cut{given(message.has_axis(), message.axis()),
          {},
          given(message.has_pad(), message.pad()),
          given(message.has_block(), message.block())};
  for (const v1::Manifest::Segment& segment : message.segments()) {
    cut.segments.push_back({segment.length(), given(segment.has_heads(), segment.heads()),
                            given(segment.has_groups(), segment.groups()), segment.repeat()});
  }
  if (message.layouts_size() > most_segments) {
    fail(ErrorKind::file, "load", "got {} layouts; expected at most {}", message.layouts_size(),
         most_segments);
  }
  std::vector<Layout> layouts;
  for (const v1::Layout& layout : message.layouts()) {
    check_mesh_size(layout.mesh(), pieces);
    layouts.push_back(from_proto(layout));
  }
  if (message.crc32_size() != pieces) {
    fail(ErrorKind::file, "load", "got {} checksums; expected {}", message.crc32_size(), pieces);
  }
  if (head.opaque_bytes &&
      (cut.axis || layouts.size() != 1 || layouts[0] != Layout(layouts[0].mesh(), head.extent()))) {
    fail(ErrorKind::file, "load", "it is cut, and this release cannot join {}", head.format);
  }
  StoredTensor tensor(head, Partition(head.extent(), cut, pieces, layouts), pieces);
  for (int piece = 0; piece < pieces; ++piece) tensor.places[piece].checksum = message.crc32(piece);
  return tensor;
}

std::string text_at(const std::string& path, const Budget& budget) {
  const File file(path);
  if (file.size() <= most_manifest.bytes) budget.check(file.size(), path);
  return file.text(most_manifest.bytes);
}

// Counts the memory of the message before there is one.
std::string checked(std::string text, const std::string& path, const Budget& budget) {
  const JsonSize size = JsonSize::of(text);
  if (const auto excess = size.excess(most_manifest)) cannot(Access::read, path, "it " + *excess);
  budget.check(json_copies * size.bytes + 192 * size.objects + 48 * size.values, path);
  return text;
}

v1::Manifest parse(const std::string& path, const std::string& text) {
  v1::Manifest message;
  pb::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  ensure_room(text.size());
  const pb::util::Status status = pb::util::JsonStringToMessage(
      text.c_str() + (text.starts_with("\xef\xbb\xbf") ? 3 : 0), &message, options);
  if (!status.ok()) {
    const std::string reason(status.message());
    cannot(Access::read, path,
           fmt::format("it is cut off or damaged: {}", shown(reason.substr(0, reason.find('\n')))));
  }
  if (message.version() < 1 || message.version() > newest_version) {
    cannot(Access::read, path,
           fmt::format("it has version {}; expected 1 to {}{}", message.version(), newest_version,
                       message.version() > newest_version ? ", so it needs a later Shardex" : ""));
  }
  if (message.files_size() < 1 || message.files_size() > most_pieces) {
    cannot(Access::read, path,
           fmt::format("it has {} pieces; expected 1 to {}", message.files_size(), most_pieces));
  }
  return message;
}

std::string json_of(const pb::Message& message) {
  ensure_room(message.ByteSizeLong());
  std::string text;
  const pb::util::Status status = pb::util::MessageToJsonString(message, &text);
  if (!status.ok()) fail(ErrorKind::other, "save", "the manifest: {}", status.ToString());
  return text;
}

}  // namespace

// A line for each tensor is easy to search, and only one of them is a message at any time.
std::string manifest_text(const Catalog& catalog) {
  v1::Manifest message;
  const bool has_segments = std::ranges::any_of(catalog.tensors, [](const StoredTensor& tensor) {
    return tensor.partition.layouts()[0].segmented() || tensor.partition.cut().block;
  });
  message.set_version(has_segments ? 2 : 1);
  for (const Catalog::Member& file : catalog.files) message.add_files(file.name);
  for (const auto& [key, value] : catalog.metadata) {
    v1::Manifest::Text& entry = *message.add_metadata();
    entry.set_key(key);
    entry.set_value(value);
  }
  for (const auto& [name, value] : catalog.settings) {
    v1::Manifest::Setting& entry = *message.add_settings();
    entry.set_name(name);
    entry.set_value(value);
  }
  for (const auto& [name, checksum] : catalog.carried) {
    v1::Manifest::Setting& entry = *message.add_carried();
    entry.set_name(name);
    entry.set_value(checksum);
  }
  std::string text = json_of(message);
  text.back() = ',';
  text += "\"tensors\":[";
  std::int64_t parts = 0;
  for (const StoredTensor& tensor : catalog.tensors) {
    parts += std::ssize(tensor.partition.layouts()) * std::ssize(catalog.files);
    v1::Manifest::Tensor entry;
    fill(entry, tensor);
    text += (&tensor == catalog.tensors.data() ? "\n" : ",\n") + json_of(entry);
  }
  text += "\n]}\n";
  check_parts(Access::write, catalog.path, parts);
  if (const auto excess = JsonSize::of(text).excess(most_manifest)) {
    cannot(Access::write, catalog.path, "its manifest " + *excess);
  }
  return text;
}

// As we write it, the first line has all but the tensors, which may be too many to hold twice.
Settings carried_by_manifest(const std::string& path, const Budget& budget) {
  const File file(path);
  std::string text = Contents(file).text(0, std::min<std::int64_t>(file.size(), 1 << 20));
  const std::size_t end = text.find("\"tensors\":[\n");
  text = end == std::string::npos ? text_at(path, budget) : text.substr(0, end) + "\"tensors\":[]}";
  const v1::Manifest message = parse(path, checked(std::move(text), path, budget));
  Settings carried;
  for (const auto& entry : message.carried()) carried[entry.name()] = entry.value();
  return carried;
}

Catalog read_manifest(const std::string& path, Budget& budget) {
  const v1::Manifest message = parse(path, checked(text_at(path, budget), path, budget));
  std::int64_t parts = 0;
  std::int64_t bytes = 0;
  for (const v1::Manifest::Tensor& tensor : message.tensors()) {
    parts += std::int64_t{tensor.layouts_size()} * message.files_size();
    check_parts(Access::read, path, parts);
    bytes += table_bytes(tensor.name(), tensor.layouts_size(), message.files_size());
  }
  budget.check(bytes + static_cast<std::int64_t>(message.SpaceUsedLong()), path);
  budget.spend(bytes, path);
  Catalog catalog{Catalog::Kind::split, path};
  for (const std::string& name : message.files()) catalog.files.push_back({name});
  for (const auto& entry : message.metadata()) catalog.metadata[entry.key()] = entry.value();
  for (const auto& entry : message.settings()) catalog.settings[entry.name()] = entry.value();
  for (const v1::Manifest::Tensor& tensor : message.tensors()) {
    try {
      catalog.tensors.push_back(tensor_of(tensor, message.files_size()));
    } catch (const Error& error) {
      cannot(Access::read, path,
             fmt::format("tensor {}: {}", shown(tensor.name()), error.message()));
    }
  }
  return catalog;
}

}  // namespace shardex::detail
