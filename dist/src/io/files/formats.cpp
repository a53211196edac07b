#include "dist/src/io/files/formats.h"

#include <strings.h>

namespace shardex::detail {

bool names_safetensors(std::string_view path) {
  const std::size_t length = safetensors_suffix.size();
  return path.size() >= length &&
         ::strncasecmp(&path[path.size() - length], safetensors_suffix.data(), length) == 0;
}

bool starts_as_safetensors(const File& file) {
  const std::string start = Contents(file).first_bytes(9);
  return start.size() == 9 && start.compare(4, 4, "\0\0\0\0", 4) == 0 &&
         std::string_view("{ \t\r\n").find(start[8]) != std::string_view::npos;
}

bool is_safetensors(const File& file) {
  if (Contents(file).first_bytes(npy_magic.size()) == npy_magic) return false;
  return names_safetensors(file.path()) || starts_as_safetensors(file);
}

std::optional<std::string_view> other_format(std::string_view start) {
  if (start.empty()) return "it is empty";
  if (start.starts_with("PK")) {
    return "it is a zip archive; if numpy.savez or torch.save wrote it, name it .npz or .pt";
  }
  if (start.starts_with("\x80")) return "it is a pickle; if torch.save wrote it, name it .pt";
  if (start.starts_with("\x1f\x8b")) return "it is compressed; gunzip it first";
  if (start.starts_with("version http")) return "it is a Git LFS pointer; run git lfs pull";
  if (start.starts_with("GGUF")) return "it is a GGUF file";
  if (start.starts_with("<")) return "it is a web page, as a failed download leaves";
  return std::nullopt;
}

}  // namespace shardex::detail
