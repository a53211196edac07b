#include "dist/src/io/checkpoint/destinations.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "dist/src/io/checkpoint/forms.h"
#include "dist/src/io/files/folder.h"
#include "dist/src/io/files/formats.h"
#include "dist/src/io/files/output.h"
#include "dist/src/io/files/piece_record.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

bool lies_beside(const std::string& path, std::string_view name) {
  return is_present(current_path(folder_of(path), name));
}

// One file must not take the place of a part of a checkpoint, hide one, or be hidden by one.
void check_stands_alone(const std::string& given) {
  const std::string path = piece_behind(given).value_or(given);
  const std::string name = name_of(path);
  for (const std::string_view list : {manifest_name, index_name}) {
    const bool clashes = is_model_name(name) || (list == manifest_name && is_piece_name(name));
    if (clashes && lies_beside(path, list)) {
      cannot(Access::write, path,
             fmt::format("that name belongs to the checkpoint of the {} beside it; expected "
                         "another name or folder",
                         list));
    }
  }
}

std::vector<std::string> names_if_there(const std::string& folder) {
  return is_folder(folder) ? current_names(folder) : std::vector<std::string>();
}

Catalog open_replaced(const Catalog& target, const std::string& path, const Budget& budget) {
  try {
    return open_catalog(path, {}, budget);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::file) throw;
    refuse_to_replace(target, error.message());
  }
}

std::optional<Catalog> old_dcp(const Catalog& target, const Budget& budget) {
  if (!is_folder(target.path) || !is_present(current_path(target.path, dcp_name))) {
    return std::nullopt;
  }
  Catalog model = open_replaced(target, path_in(target.path, dcp_name), budget);
  if (!model.skipped.empty()) {
    refuse_to_replace(target, "the new one has no entry " + shown(model.skipped[0]));
  }
  return model;
}

// Nothing unless a safetensors file has the target's name.
std::optional<Catalog> old_file(const Catalog& target, const Budget& budget) {
  std::error_code missing;
  const std::string path = admitted(target.path, Access::write);
  if (!std::filesystem::is_regular_file(path, missing) || !starts_as_safetensors(File(path))) {
    return std::nullopt;
  }
  return open_replaced(target, path, budget);
}

// Nothing if there is none. Throws unless it accounts for every file that a merge removes.
std::optional<Catalog> old_model(const Catalog& target, const Budget& budget) {
  std::set<std::string> doomed;
  for (const std::string& name : names_if_there(target.path)) {
    if (is_model_name(name) || name == index_name) doomed.insert(name);
  }
  if (doomed.empty()) return std::nullopt;
  const std::string entry =
      doomed.contains(std::string(index_name)) ? std::string(index_name) : *doomed.begin();
  Catalog model = open_replaced(target, path_in(target.path, entry), budget);
  doomed.erase(entry);
  for (const Catalog::Member& member : model.files) doomed.erase(member.name);
  if (!doomed.empty()) {
    refuse_to_replace(target,
                      fmt::format("{} is no part of {}", shown(*doomed.begin()), shown(entry)));
  }
  return model;
}

[[noreturn]] void refuse_to_lose(const Catalog& target, const Head& old) {
  refuse_to_replace(target, fmt::format("the new one has no tensor {} of {}{}", shown(old.name),
                                        old.type_name(), to_string(old.shape)));
}

}  // namespace

void check_destination(const Catalog& target) {
  const std::string& path = target.path;
  if (target.kind == Catalog::Kind::safetensors) {
    Output::check(path);
    return check_stands_alone(path);
  }
  FolderOutput::check(path);
  const std::vector<std::string> names = names_if_there(path);
  const bool has_manifest = std::ranges::count(names, manifest_name) > 0;
  if (target.kind == Catalog::Kind::split) {
    const auto piece = std::ranges::find_if(names, is_piece_name);
    if (has_manifest || piece == names.end()) return;
    cannot(Access::write, path,
           fmt::format("it holds {} and no {}, so its pieces are not those of a split; remove them "
                       "first, or use another folder",
                       shown(*piece), manifest_name));
  }
  std::optional<std::string> first =
      has_manifest ? std::string(manifest_name) : configured_weights(path, {});
  const bool is_dcp = target.kind == Catalog::Kind::dcp;
  if (is_dcp && !first) first = usual_form(names);
  if (const auto file = std::ranges::find_if(names, is_distcp_name);
      is_dcp && file != names.end() && std::ranges::count(names, dcp_name) == 0) {
    refuse_to_replace(target, fmt::format("{} has no {}", shown(*file), dcp_name));
  }
  if (first && (is_dcp || first != index_name)) {
    cannot(Access::write, path,
           fmt::format("it holds the model {}, which would hide the merged one; expected another "
                       "folder",
                       shown(*first)));
  }
}

void check_tensor_destination(const std::string& path, const std::string& tensor, bool is_new) {
  const std::string name = name_of(path);
  if (piece_behind(path) || !is_present(path)) return check_stands_alone(path);
  if (is_new && name != model_name && is_model_name(name) && lies_beside(path, index_name)) {
    cannot(Access::write, path,
           fmt::format("the {} beside it does not put tensor {} there; expected the file that it "
                       "names for the tensor",
                       index_name, shown(tensor)));
  }
}

void inherit_from_old_file(Catalog& target) {
  std::optional<Catalog> old =
      target.kind == Catalog::Kind::dcp ? old_dcp(target, {}) : old_file(target, {});
  if (!old) return;
  for (const StoredTensor& tensor : old->tensors) {
    if (find_tensor(target, tensor.name) == nullptr) refuse_to_lose(target, tensor);
    old->metadata.erase(record_key(tensor.name));
  }
  target.metadata.merge(old->metadata);
}

std::optional<Catalog> model_to_compare(const Catalog& target, const Budget& budget) {
  if (target.kind == Catalog::Kind::split) return std::nullopt;
  const bool is_named = target.kind == Catalog::Kind::safetensors;
  std::optional<Catalog> model = is_named                            ? old_file(target, budget)
                                 : target.kind == Catalog::Kind::dcp ? old_dcp(target, budget)
                                                                     : old_model(target, budget);
  if (!model) return std::nullopt;
  const bool may_differ = is_named || model->is_merged;
  for (const StoredTensor& old : model->tensors) {
    const StoredTensor* successor = find_tensor(target, old.name);
    if (successor != nullptr && successor->shape == old.shape &&
        (may_differ || static_cast<const Head&>(*successor) == old)) {
      continue;
    }
    refuse_to_lose(target, old);
  }
  if (may_differ) return std::nullopt;
  return model;
}

void refuse_to_replace(const Catalog& target, std::string_view reason) {
  const char* remedy =
      target.kind == Catalog::Kind::safetensors
          ? "remove it first or use another name, or change single tensors in it with save"
      : target.kind == Catalog::Kind::dcp
          ? "remove its .metadata and .distcp files first, or use another folder"
          : "remove that model's model*.safetensors files and index first, or use another folder";
  cannot(Access::write, target.path,
         fmt::format("it holds another model, which would be lost ({}); {}", reason, remedy));
}

}  // namespace shardex::detail
