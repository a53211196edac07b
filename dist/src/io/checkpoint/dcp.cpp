#include "dist/src/io/checkpoint/dcp.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <random>

#include "dist/src/io/files/pickle.h"
#include "dist/src/io/files/pickled.h"
#include "dist/src/io/files/torch.h"
#include "mesh/src/geometry.h"
#include "mesh/src/hash.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view dcp_module = "torch.distributed.checkpoint.";
constexpr std::array dcp_classes{"metadata.Metadata"sv,
                                 "metadata.TensorStorageMetadata"sv,
                                 "metadata.BytesStorageMetadata"sv,
                                 "metadata.ChunkStorageMetadata"sv,
                                 "metadata.TensorProperties"sv,
                                 "metadata.MetadataIndex"sv,
                                 "metadata.StorageMeta"sv,
                                 "metadata._MEM_FORMAT_ENCODING"sv,
                                 "filesystem._StorageInfo"sv};
// Some versions of Python write an enum as a call of getattr. As ever, nothing is called.
constexpr std::array dcp_globals{
    "builtins.getattr"sv,
    "collections.OrderedDict"sv,
    "pathlib.PosixPath"sv,
    "pathlib.WindowsPath"sv,
    "pathlib._local.PosixPath"sv,
    "pathlib._local.WindowsPath"sv,
    "torch.Size"sv,
    "torch.serialization._get_layout"sv,
    "torch.distributed._shard.sharded_tensor.metadata.TensorProperties"sv,
    "torch.distributed._shard.sharded_tensor.metadata.MEM_FORMAT_ENCODING"sv};
// Attributes of our own, which PyTorch keeps and does not look at.
constexpr std::string_view own_metadata = "shardex_metadata";
constexpr std::string_view own_carried = "shardex_carried";

std::string dcp_class(std::string_view name) { return fmt::format("{}{}", dcp_module, name); }

bool dcp_allows(std::string_view name) {
  return std::ranges::count(dcp_globals, name) > 0 || head_of_torch_type(name) ||
         (name.starts_with(dcp_module) &&
          std::ranges::count(dcp_classes, name.substr(dcp_module.size())) > 0);
}

// Whether each element lies in exactly one chunk, in time linear in the chunks. Give each entry of
// each axis a random weight, and each element the product of those. A box then weighs the product
// of its sums along the axes, and holes and overlaps all but surely change the total.
bool is_tiled(const Shape& shape, const std::vector<StoredChunk>& chunks) {
  static const std::uint64_t seed = mix(std::random_device()(), std::random_device()());
  const auto weight = [&](const Box& box) {
    std::uint64_t total = 1;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (box.shape[axis] == shape[axis]) continue;
      const auto sum_before = [&](std::int64_t at) {
        return at == 0 ? 0 : at == shape[axis] ? 1 : mix(mix(seed, axis), at);
      };
      total *= sum_before(box.offset[axis] + box.shape[axis]) - sum_before(box.offset[axis]);
    }
    return total;
  };
  std::uint64_t total = 0;
  for (const StoredChunk& chunk : chunks) total += weight(chunk.box);
  return total == (product(shape) == 0 ? 0 : 1);
}

class MetadataReader {
 public:
  MetadataReader(const std::string& path, Budget& budget)
      : catalog_{Catalog::Kind::dcp, path},
        budget_(budget),
        file_(path),
        pickle_(file_, 0, dcp_allows, budget) {}

  Catalog read() {
    const Pickle::Value root = pickle_.root();
    if (root.name() != dcp_class("metadata.Metadata")) root.refuse("the Metadata of a checkpoint");
    budget_.spend(pickle_.held(), catalog_.path);
    for (const auto& [key, stored] : root.attribute("storage_data").entries()) {
      if (key.attribute("offset").kind() == Pickle::Kind::none) continue;
      const std::string_view name = name_in(key.attribute("fqn"));
      const Shape offset = key.attribute("offset").counts();
      budget_.spend(160 + 8 * std::ssize(offset), catalog_.path);
      stored_.emplace(std::pair(name, offset), stored);
    }
    for (const auto& [key, entry] : root.attribute("state_dict_metadata").entries()) {
      const std::string name(name_in(key));
      budget_.spend(table_bytes(name, 1, 1), catalog_.path);
      if (entry.name() == dcp_class("metadata.BytesStorageMetadata")) {
        catalog_.skipped.push_back(name);
      } else {
        add_tensor(name, entry);
      }
    }
    catalog_.is_merged = root.attribute(own_metadata).kind() != Pickle::Kind::none;
    if (catalog_.is_merged) read_own(root);
    budget_.spend(-pickle_.held(), catalog_.path);
    return std::move(catalog_);
  }

 private:
  [[noreturn]] void refuse(const std::string& name, std::string_view what) const {
    cannot(Access::read, catalog_.path, fmt::format("tensor {} {}", shown(name), what));
  }

  static std::string_view name_in(const Pickle::Value& value) {
    if (value.text().size() > 1024 || valid_utf8(std::string(value.text())) != value.text()) {
      value.refuse("a name of at most 1024 bytes of UTF-8");
    }
    return value.text();
  }

  void read_own(const Pickle::Value& root) {
    std::int64_t bytes = 0;
    for (const auto& [key, value] : root.attribute(own_metadata).entries()) {
      // We write each text once.
      bytes += std::ssize(key.text()) + std::ssize(value.text());
      if (bytes > pickle_.end()) value.refuse("one of its own");
      catalog_.metadata[valid_utf8(std::string(key.text()))] =
          valid_utf8(std::string(value.text()));
    }
    for (const auto& [name, checksum] : root.attribute(own_carried).entries()) {
      catalog_.carried[std::string(name_in(name))] = checksum.count();
    }
  }

  void add_tensor(const std::string& name, const Pickle::Value& entry) {
    const Pickle::Value type = entry.attribute("properties").state()[0];
    std::optional<Head> head = head_of_torch_type(type.name());
    if (!head) type.refuse("a dtype");
    head->name = name;
    head->shape = entry.attribute("size").counts();
    (void)element_count(head->shape);
    std::vector<StoredChunk> chunks;
    for (const Pickle::Value& listed : entry.attribute("chunks").items()) {
      const Box box{listed.attribute("offsets").counts(), listed.attribute("sizes").counts()};
      if (element_count(box.shape) == 0) continue;
      budget_.spend(chunk_table_bytes + 16 * std::ssize(box.shape), catalog_.path);
      chunks.push_back(chunk_of(*head, box));
    }
    chunks.shrink_to_fit();
    if (!is_tiled(head->shape, chunks)) refuse(name, "has chunks that overlap or leave a hole");
    catalog_.tensors.emplace_back(*head, std::move(chunks));
  }

  StoredChunk chunk_of(const Head& tensor, const Box& box) {
    const Shape& shape = tensor.shape;
    bool fits = box.offset.size() == shape.size() && box.shape.size() == shape.size();
    for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
      fits = box.offset[axis] <= shape[axis] - box.shape[axis];
    }
    // Each is taken out, so that no chunk serves twice.
    const auto stored = stored_.extract({tensor.name, box.offset});
    if (!fits || !stored) {
      refuse(tensor.name, fmt::format("of shape {} has a chunk of {} at {}, which {}",
                                      to_string(shape), to_string(box.shape), to_string(box.offset),
                                      fits ? "has no data of its own" : "lies outside it"));
    }
    const Pickle::Value& where = stored.mapped();
    if (const Pickle::Value steps = where.attribute("transform_descriptors"); steps.size() > 0) {
      refuse(tensor.name, fmt::format("is stored through the extension {}; expected none",
                                      shown(steps[0].text())));
    }
    const auto [file, is_new] =
        numbers_.emplace(name_in(where.attribute("relative_path")), catalog_.files.size());
    if (is_new) catalog_.files.push_back({std::string(file->first)});
    return {
        box, file->second, {where.attribute("offset").count(), where.attribute("length").count()}};
  }

  Catalog catalog_;
  Budget& budget_;
  File file_;
  Pickle pickle_;
  std::map<std::pair<std::string_view, Shape>, Pickle::Value> stored_;
  std::map<std::string_view, int> numbers_;
};

std::string pickled_size(const Shape& shape) {
  return pickled::call("torch.Size", pickled::counts(shape));
}

std::string instance(std::string_view type,
                     std::initializer_list<std::pair<std::string_view, std::string>> attributes) {
  std::string entries;
  for (const auto& [name, value] : attributes) entries += pickled::text(name) + value;
  return pickled::object(dcp_class(type), pickled::dict(entries));
}

std::string pickled_tensor(const StoredTensor& tensor) {
  using namespace pickled;
  const std::string properties = global(torch_type_of(tensor)) +
                                 call("torch.serialization._get_layout", text("torch.strided")) +
                                 no + call(dcp_class("metadata._MEM_FORMAT_ENCODING"), integer(0)) +
                                 no;
  const std::string chunks = join(tensor.chunks, "", [](const StoredChunk& chunk) {
    return instance("metadata.ChunkStorageMetadata", {{"offsets", pickled_size(chunk.box.offset)},
                                                      {"sizes", pickled_size(chunk.box.shape)}});
  });
  return instance(
      "metadata.TensorStorageMetadata",
      {{"properties", object(dcp_class("metadata.TensorProperties"), tuple(properties))},
       {"size", pickled_size(tensor.shape)},
       {"chunks", list(chunks)}});
}

}  // namespace

Catalog read_dcp(const std::string& path, Budget& budget) {
  Catalog catalog = MetadataReader(path, budget).read();
  if (!catalog.is_merged) catalog.metadata["format"] = "pt";
  return catalog;
}

EnclosedArray open_chunk(const File& file, const Head& tensor, const StoredChunk& chunk) {
  // The archive describes one tensor, which takes next to nothing.
  const Budget budget("load", 4 << 20, 0);
  try {
    const Archive archive = read_torch(file, Zip(file, chunk.stretch, budget), budget);
    const Archive::Item* item = archive.tensors.size() == 1 ? archive.tensors.data() : nullptr;
    if (item != nullptr && item->head.format == tensor.format &&
        item->head.shape == chunk.box.shape) {
      return item->place;
    }
    cannot(Access::read, file.path(),
           fmt::format("by {}, expected one tensor of {}{}", dcp_name, tensor.type_name(),
                       to_string(chunk.box.shape)));
  } catch (const Error& error) {
    throw Error(error.kind(), error.operation(),
                fmt::format("{}; that is the chunk of tensor {} at {}", error.message(),
                            shown(tensor.name), to_string(chunk.box.offset)));
  }
}

std::string dcp_file_name(int number) { return fmt::format("__{}_0{}", number, distcp_suffix); }

void lay_out_dcp(Catalog& catalog) {
  for (Catalog::Member& file : catalog.files) file.bytes = 0;
  for (StoredTensor& tensor : catalog.tensors) {
    if (torch_type_of(tensor).empty() || valid_utf8(tensor.name) != tensor.name) {
      cannot(Access::write, catalog.path,
             fmt::format("DCP cannot hold tensor {} of {}; expected a name in UTF-8, and a type "
                         "of whole bytes that PyTorch has",
                         shown(tensor.name), tensor.type_name()));
    }
    for (StoredChunk& chunk : tensor.chunks) {
      const Envelope envelope = torch_around(tensor, chunk.box.shape, 0);
      std::int64_t& end = catalog.files[chunk.file].bytes;
      const StoredArray array{0, tensor.dtype, chunk.box.shape};
      const Enclosed data{end + std::ssize(envelope.before), array.nbytes()};
      chunk.stretch = {end, data.offset + data.bytes + std::ssize(envelope.after) - end};
      chunk.array = std::make_shared<const EnclosedArray>(EnclosedArray{data, array});
      if (chunk.stretch.bytes > INT64_MAX / 2 - end) {
        cannot(Access::write, catalog.path, "tensor " + shown(tensor.name) + " is too large");
      }
      end += chunk.stretch.bytes;
    }
  }
}

std::string dcp_metadata(const Catalog& catalog) {
  using namespace pickled;
  std::string tensors;
  std::string paths;
  std::string stored;
  for (const StoredTensor& tensor : catalog.tensors) {
    const std::string name = text(tensor.name);
    tensors += name + pickled_tensor(tensor);
    paths += name + tuple(name);
    std::int64_t number = 0;
    for (const StoredChunk& chunk : tensor.chunks) {
      stored += instance("metadata.MetadataIndex", {{"fqn", name},
                                                    {"index", integer(number++)},
                                                    {"offset", pickled_size(chunk.box.offset)}});
      stored += instance("filesystem._StorageInfo",
                         {{"relative_path", text(catalog.files[chunk.file].name)},
                          {"offset", integer(chunk.stretch.offset)},
                          {"length", integer(chunk.stretch.bytes)}});
    }
  }
  const std::string metadata = join(
      catalog.metadata, "", [](const auto& one) { return text(one.first) + text(one.second); });
  const std::string carried = join(
      catalog.carried, "", [](const auto& one) { return text(one.first) + integer(one.second); });
  return pickled::file(instance("metadata.Metadata", {{"state_dict_metadata", dict(tensors)},
                                                      {"planner_data", dict(paths)},
                                                      {"storage_data", dict(stored)},
                                                      {"storage_meta", none},
                                                      {"version", text("1.0.0")},
                                                      {own_metadata, dict(metadata)},
                                                      {own_carried, dict(carried)}}));
}

}  // namespace shardex::detail
