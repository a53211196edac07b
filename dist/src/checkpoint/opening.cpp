// Finding out what kind of checkpoint a path names, and checking its files against one another.
#include <algorithm>
#include <set>

#include "dist/src/checkpoint/catalog.h"
#include "dist/src/checkpoint/manifest.h"
#include "dist/src/files/folder.h"
#include "dist/src/files/formats.h"
#include "dist/src/files/json.h"
#include "dist/src/files/npy.h"
#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

template <class... Args>
[[noreturn]] void refuse(const std::string& path, fmt::format_string<Args...> format,
                         Args&&... args) {
  cannot(Access::read, path, fmt::format(format, std::forward<Args>(args)...));
}

void sort_tensors(Catalog& catalog, const std::string& list) {
  std::vector<StoredTensor>& tensors = catalog.tensors;
  const auto by_name = [](const Head& a, const Head& b) { return a.name < b.name; };
  std::sort(tensors.begin(), tensors.end(), by_name);
  const auto twice = std::adjacent_find(tensors.begin(), tensors.end(), std::not_fn(by_name));
  if (twice != tensors.end()) refuse(list, "there are two tensors {}", shown(twice->name));
}

void add_whole(Catalog& catalog, const HeaderEntry& entry, int file, Budget& budget) {
  budget.spend(table_bytes(entry.head.name, 1, 1), catalog.files[file].path);
  catalog.tensors.emplace_back(entry.head, file, entry.offset);
}

Catalog open_file(const std::string& path, std::optional<DType> named, Budget& budget) {
  const File file(path);
  Catalog catalog{
      Catalog::Kind::safetensors, path, {{name_of(path), file.size(), path, file.version()}}};
  if (!is_safetensors(file)) {
    const StoredArray stored = read_npy_header(file, named);
    catalog.kind = Catalog::Kind::npy;
    StoredTensor& tensor =
        catalog.tensors.emplace_back(head_of("", stored.dtype, stored.shape), 0, stored.offset);
    tensor.column_major = stored.column_major;
    tensor.big_endian = stored.big_endian;
    return catalog;
  }
  SafetensorsHeader header = read_safetensors_header(file, budget);
  catalog.metadata = std::move(header.metadata);
  for (const HeaderEntry& entry : header.entries) add_whole(catalog, entry, 0, budget);
  sort_tensors(catalog, path);
  return catalog;
}

// An index or a manifest, which names other files of its folder.
struct List {
  std::string folder;
  std::string path;
  Budget& budget;

  // `holding` says what is expected there.
  [[nodiscard]] SafetensorsHeader open(Catalog::Member& member, const std::string& holding) const {
    const std::string& name = member.name;
    if (name.empty() || name.starts_with('/') || ("/" + name + "/").find("/../") != name.npos ||
        std::any_of(name.begin(), name.end(), [](unsigned char c) { return c < ' '; })) {
      refuse(path, "it puts {} in {}; expected a file inside its folder", holding, shown(name));
    }
    member.folder = folder;
    member.path = current_path(folder, name);
    if (!is_present(member.path)) {
      cannot(Access::read, member.path,
             fmt::format("it is missing, and '{}' puts {} there", path, holding),
             std::errc::no_such_file_or_directory);
    }
    const File file(member.path);
    member.bytes = file.size();
    member.version = file.version();
    return read_safetensors_header(file, budget);
  }
};

// The file of each tensor.
std::map<std::string, std::string> read_index(const std::string& path, Budget& budget) {
  const Json index = read_json(path, budget);
  const Json* map = index.find("weight_map");
  if (map == nullptr || !map->is(Json::Kind::object)) {
    refuse(path, "it has no \"weight_map\"; expected a safetensors index, or {}", manifest_name);
  }
  std::map<std::string, std::string> files;
  for (const Json& item : map->items) {
    if (!item.is(Json::Kind::string)) {
      refuse(path, "it puts tensor {} in {}; expected a file", shown(item.key), brief(item));
    }
    budget.spend(256 + 2 * std::ssize(item.key + item.text), path);  // Here and in `tensors_in`.
    files.emplace(item.key, item.text);
  }
  return files;
}

Catalog open_index(const List& list) {
  const std::map<std::string, std::string> file_of = read_index(list.path, list.budget);
  std::map<std::string, std::set<std::string>> tensors_in;
  for (const auto& [tensor, file] : file_of) tensors_in[file].insert(tensor);
  Catalog catalog{Catalog::Kind::indexed};
  for (auto& [name, missing] : tensors_in) {
    const int file = static_cast<int>(catalog.files.size());
    Catalog::Member& member = catalog.files.emplace_back(Catalog::Member{name});
    SafetensorsHeader header = list.open(member, "tensor " + shown(*missing.begin()));
    catalog.metadata.merge(header.metadata);
    for (const HeaderEntry& entry : header.entries) {
      // One that the index leaves out is kept, as other loaders keep it.
      if (missing.erase(entry.head.name) > 0 || !file_of.contains(entry.head.name)) {
        add_whole(catalog, entry, file, list.budget);
      }
    }
    if (!missing.empty()) {
      refuse(member.path, "it lacks tensor {}, which '{}' puts there", shown(*missing.begin()),
             list.path);
    }
  }
  sort_tensors(catalog, list.path);
  return catalog;
}

void open_piece(const List& list, Catalog& catalog, int piece) {
  const auto first = std::find_if(catalog.tensors.begin(), catalog.tensors.end(),
                                  [&](const StoredTensor& tensor) { return tensor.piece(piece); });
  Catalog::Member& member = catalog.files[piece];
  const SafetensorsHeader header =
      list.open(member, first == catalog.tensors.end() ? "a piece"
                                                       : "a piece of tensor " + shown(first->name));
  std::map<std::string_view, const HeaderEntry*> entries;
  for (const HeaderEntry& entry : header.entries) entries.emplace(entry.head.name, &entry);
  for (StoredTensor& tensor : catalog.tensors) {
    const std::optional<Head> expected = tensor.piece_head(piece);
    if (!expected) continue;
    const auto found = entries.find(tensor.name);
    if (found == entries.end()) {
      refuse(member.path, "it lacks tensor {}, which the manifest puts there", shown(tensor.name));
    }
    const Head& head = found->second->head;
    if (head != *expected) {
      refuse(member.path, "tensor {} is {}{}; by the manifest, expected {}{}", shown(tensor.name),
             head.type_name(), to_string(head.shape), expected->type_name(),
             to_string(expected->shape));
    }
    tensor.places[piece].offset = found->second->offset;
    entries.erase(found);
  }
  if (!entries.empty()) {
    refuse(member.path, "it holds tensor {}, which the manifest does not put there",
           shown(entries.begin()->first));
  }
}

Catalog open_list(const std::string& folder, std::string_view name, Budget& budget) {
  const List list{folder, current_path(folder, name), budget};
  if (name != manifest_name) return open_index(list);
  Catalog catalog = read_manifest(list.path, budget);
  sort_tensors(catalog, list.path);
  for (int piece = 0; piece < std::ssize(catalog.files); ++piece) open_piece(list, catalog, piece);
  return catalog;
}

// The one file that stands for a folder.
std::string entry_point(const std::string& folder) {
  for (const std::string_view name : {manifest_name, index_name, model_name}) {
    if (is_present(current_path(folder, name))) return std::string(name);
  }
  std::vector<std::string> indexes;
  std::vector<std::string> files;
  for (const std::string& name : names_in(folder)) {
    if (name.starts_with('.')) continue;
    if (name.ends_with(".safetensors.index.json")) indexes.push_back(name);
    if (names_safetensors(name)) files.push_back(name);
    if (is_piece_name(name)) {
      refuse(folder, "it holds {} but no {}, so it is incomplete", shown(name), manifest_name);
    }
  }
  const std::vector<std::string>& found = indexes.empty() ? files : indexes;
  if (found.empty()) {
    refuse(folder, "it is a directory without a checkpoint; expected {}, {} or {} in it",
           model_name, index_name, manifest_name);
  }
  if (found.size() > 1 || (indexes.empty() && found[0].find("-of-0") != std::string::npos)) {
    refuse(folder, "it holds {}{} and no {}; add the index, or name one file", shown(found[0]),
           found.size() > 1 ? " and others" : "", index_name);
  }
  return found[0];
}

}  // namespace

Catalog open_catalog(const std::string& path, std::optional<DType> named, Budget budget) {
  const bool whole_folder = is_folder(path);
  const std::string folder = whole_folder ? path : folder_of(path);
  const std::string name = whole_folder ? entry_point(path) : name_of(path);
  Catalog catalog = name.ends_with(".json")
                        ? open_list(folder, name, budget)
                        : open_file(whole_folder ? path_in(folder, name) : path, named, budget);
  catalog.path = path;
  return catalog;
}

}  // namespace shardex::detail
