#include "dist/src/files/formats.h"

#include <strings.h>

#include <algorithm>

#include "dist/src/files/npy.h"
#include "dist/src/files/safetensors.h"

namespace shardex::detail {

bool names_safetensors(std::string_view path) {
  const std::size_t length = safetensors_suffix.size();
  return path.size() >= length &&
         ::strncasecmp(&path[path.size() - length], safetensors_suffix.data(), length) == 0;
}

bool is_safetensors(const File& file) {
  std::string start(std::min<std::int64_t>(file.size(), 9), '\0');
  file.read(0, start.data(), std::ssize(start));
  if (start.starts_with(npy_magic)) return false;
  return names_safetensors(file.path()) || start.ends_with(std::string_view("\0\0\0\0{", 5));
}

std::optional<std::string_view> other_format(std::string_view start) {
  if (start.empty()) return "it is empty";
  if (start.starts_with("PK")) {
    return "it is a zip archive; unzip a .npz first, and convert a PyTorch file to safetensors";
  }
  if (start.starts_with("\x80")) return "it is a pickle, and those are never loaded";
  if (start.starts_with("\x1f\x8b")) return "it is compressed; gunzip it first";
  if (start.starts_with("version http")) return "it is a Git LFS pointer; run git lfs pull";
  if (start.starts_with("GGUF")) return "it is a GGUF file";
  if (start.starts_with("<")) return "it is a web page, as a failed download leaves";
  return std::nullopt;
}

std::string header_for(const std::string& path, const std::string& name, DType dtype,
                       const Shape& shape) {
  if (!names_safetensors(path)) return npy_header(dtype, shape);
  std::vector<HeaderEntry> entries{{head_of(name, dtype, shape)}};
  return safetensors_header(path, entries, {});
}

}  // namespace shardex::detail
