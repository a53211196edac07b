#include "dist/src/io/files/archive.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "dist/src/io/files/formats.h"
#include "dist/src/io/files/npy.h"
#include "dist/src/io/files/torch.h"
#include "mesh/src/geometry.h"
#include "mesh/src/text.h"
#include "ops/src/array/views.h"
#include "shardex/error.h"

namespace shardex::detail {
namespace {

constexpr std::string_view npy_suffix = ".npy";

Archive read_npz(const File& file, const Zip& zip, std::optional<DType> named) {
  Archive archive{.is_npz = true};
  for (const std::string& name : zip.names()) {
    if (valid_utf8(name) != name) {
      cannot(Access::read, file.path(), fmt::format("the name {} is not UTF-8", shown(name)));
    }
    if (!name.ends_with(npy_suffix)) {
      if (!name.ends_with('/')) archive.skipped.push_back(name);
      continue;
    }
    const Enclosed part = zip.locate(name);
    try {
      const StoredArray array = read_npz_header({file, part}, named);
      archive.tensors.push_back(
          {head_of(name.substr(0, name.size() - npy_suffix.size()), array.dtype, array.shape),
           {part, array}});
    } catch (const Error& error) {
      throw Error(error.kind(), error.operation(),
                  fmt::format("{}; that is its entry {}", error.message(), shown(name)));
    }
  }
  if (archive.tensors.empty() && !archive.skipped.empty()) {
    cannot(Access::read, file.path(),
           fmt::format("it is a zip archive of files such as {}; expected one that numpy.savez or "
                       "torch.save wrote, so unzip it first",
                       shown(archive.skipped[0])));
  }
  return archive;
}

// Halves the box along the axis that reaches furthest, until all between its ends fits a buffer.
void read_strided(const Contents& part, const EnclosedArray& enclosed, const Box& box,
                  const Array& into) {
  std::int64_t first = 0;
  Shape reaches;
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    first += box.offset[axis] * enclosed.strides[axis];
    reaches.push_back((box.shape[axis] - 1) * enclosed.strides[axis]);
  }
  const std::int64_t span = std::accumulate(reaches.begin(), reaches.end(), std::int64_t{1});
  if (span == 1 || span <= file_buffer_bytes / item_size(into.dtype())) {
    StoredArray row = enclosed.array;
    row.offset += first * item_size(into.dtype());
    row.shape = {span};
    const Array buffer = Array::empty(row.shape, row.dtype);
    read_box(part, row, row.whole(), buffer);
    return deliver(restride(buffer, 0, box.shape, enclosed.strides), into);
  }
  const auto axis = std::ranges::max_element(reaches) - reaches.begin();
  Box half = box;
  half.shape[axis] /= 2;
  read_strided(part, enclosed, half, window(into, relative_to(half, box)));
  half.offset[axis] += half.shape[axis];
  half.shape[axis] = box.shape[axis] - half.shape[axis];
  read_strided(part, enclosed, half, window(into, relative_to(half, box)));
}

}  // namespace

bool is_archive(const File& file) {
  if (file.path().ends_with(npy_suffix) || is_safetensors(file)) return false;
  const std::string start = Contents(file).first_bytes(2);
  return start == zip_magic || start.starts_with('\x80');
}

Archive read_archive(const File& file, std::optional<DType> named, const Budget& budget) {
  if (Contents(file).text(0, 1) == "\x80") return read_legacy_torch(file, budget);
  const Zip zip(file, {0, file.size()}, budget);
  return is_torch(zip) ? read_torch(file, zip, budget) : read_npz(file, zip, named);
}

void read_enclosed(const Contents& part, const EnclosedArray& enclosed, const Box& box,
                   const Array& into) {
  if (enclosed.strides.empty()) return read_box(part, enclosed.array, box, into);
  if (into.size() > 0) read_strided(part, enclosed, box, into);
}

}  // namespace shardex::detail
