#include "dist/src/io/local_files.h"

#include <strings.h>

#include <filesystem>

#include "dist/src/io/checkpoint/catalog.h"
#include "dist/src/io/files/formats.h"
#include "dist/src/io/files/output.h"

namespace shardex::detail {

bool is_npy(const std::string& path) {
  if (is_folder(path) || path.ends_with(".json") || name_of(path) == dcp_name) return false;
  const File file(path);
  return !is_safetensors(file) && !is_archive(file);
}

bool overwrites(const std::string& output, const std::string& source) {
  std::error_code missing;
  return output == source || std::filesystem::equivalent(output, source, missing) ||
         (is_model_name(name_of(output)) &&
          std::filesystem::equivalent(folder_of(output), source, missing));
}

void check_save_path(const std::string& path) {
  const std::string suffix = std::filesystem::path(path).extension();
  for (const char* read_only : {".npz", ".pt", ".pth"}) {
    if (::strcasecmp(suffix.c_str(), read_only) != 0) continue;
    fail(ErrorKind::value, "save",
         "got '{}', but Shardex only reads {} files; expected a .npy or .safetensors file", path,
         read_only);
  }
}

void write_text(const std::string& path, const std::string& text) {
  Output output(path, Output::new_token(), Role::owner);
  output.file().write(0, text.data(), std::ssize(text));
  output.close();
  output.commit();
}

}  // namespace shardex::detail
