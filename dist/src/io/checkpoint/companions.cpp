#include "dist/src/io/checkpoint/companions.h"

#include <fnmatch.h>
#include <zlib.h>

#include <algorithm>
#include <filesystem>

#include "dist/src/io/checkpoint/forms.h"
#include "dist/src/io/checkpoint/manifest.h"
#include "dist/src/io/files/json.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

bool is_companion(const std::string& name) {
  constexpr const char* globs =
      "@(config.json|generation_config.json|hf_quant_config.json|?(video_)?(pre)processor_config."
      "json|"
      "tokenizer.json|tokenizer_config.json|tokenizer.model?(.v[0-9]*)|special_tokens_map.json|"
      "added_tokens.json|vocab.@(json|txt)|merges.txt|spiece.model|sentencepiece.bpe.model|"
      "tekken.json|tiktoken.model|*.tiktoken|chat_template.@(jinja|json)|"
      "@(configuration|modeling|tokenization|processing|image_processing)_*.py)";
  return ::fnmatch(globs, name.c_str(), FNM_EXTMATCH) == 0 && valid_utf8(name) == name;
}

Companions companions_in(const std::string& folder) {
  Companions found;
  for (const std::string& name : current_names(folder)) {
    if (!is_companion(name)) continue;
    const std::string path = current_path(folder, name);
    std::error_code unreadable;
    if (std::filesystem::is_regular_file(admitted(path, Access::read), unreadable)) {
      found[name] = path;
    }
  }
  return found;
}

// What the output that is about to be replaced has on record. One that is damaged has nothing.
Settings carried_earlier(const Catalog& target, const Budget& budget) {
  const std::string_view list = list_name(target.kind);
  if (!is_present(path_in(target.path, list))) return {};
  try {
    return target.kind == Catalog::Kind::split
               ? carried_by_manifest(path_in(target.path, list), budget)
               : open_catalog(path_in(target.path, list), {}, budget).carried;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::file) throw;
    return {};
  }
}

// Returns the CRC-32 of the copy.
std::uint32_t copy_companion(const std::string& name, const std::string& path, const File& copy,
                             const Budget& budget) {
  constexpr std::int64_t step = 256 << 10;
  std::uint32_t checksum = 0;
  std::int64_t written = 0;
  const auto append = [&](const std::string& text) {
    copy.write(written, text.data(), std::ssize(text));
    written += std::ssize(text);
    checksum = crc32_z(checksum, reinterpret_cast<const Bytef*>(text.data()), text.size());
  };
  // It would send transformers to a file that the output does not have.
  if (name == config_name && weights_named_by(path, budget)) {
    append(json_without(read_json(path, budget), weights_key));
    return checksum;
  }
  const File file(path);
  file.settle();
  const FileVersion version = file.version();
  while (written < version.size) {
    append(Contents(file).text(written, std::min(step, version.size - written)));
  }
  if (!version.matches(file.version())) {
    cannot(Access::read, path, "it changed while it was being read; try again");
  }
  return checksum;
}

}  // namespace

Companions companions_of(const Catalog& source, const std::string& config) {
  Companions found = companions_in(is_folder(source.path) ? source.path : folder_of(source.path));
  if (!config.empty()) found.emplace(config_name, config);
  return found;
}

void carry(const Companions& companions, Catalog& target, FolderOutput& output, bool sync,
           const Budget& budget) {
  const Companions present = companions_in(target.path);
  const Settings earlier = present.empty() ? Settings() : carried_earlier(target, budget);
  const auto is_ours = [&](const std::string& name) {
    if (!earlier.contains(name) || !present.contains(name)) return false;
    const File file(present.at(name));
    return Contents(file).checksum() == earlier.at(name);
  };
  for (const auto& [name, checksum] : earlier) {
    if (companions.contains(name) || !is_ours(name)) continue;
    // If the source has no companions at all, the earlier copies stay. Otherwise this one is of
    // another model, and an empty file removes it.
    if (companions.empty()) {
      target.carried[name] = checksum;
    } else {
      output.create(name).close(false);
    }
  }
  for (const auto& [name, path] : companions) {
    if (is_present(path_in(target.path, name)) && !is_ours(name)) continue;
    Readers readers;
    readers.add_file(path);
    File copy = output.create(name, &readers);
    target.carried[name] = copy_companion(name, path, copy, budget);
    copy.close(sync);
  }
}

}  // namespace shardex::detail
