#pragma once

#include <cstdint>
#include <functional>

#include "dist/src/io/files/contents.h"
#include "shardex/array.h"

/// Boxes of a dense array that lies at an offset of a file, whatever the file's format.
namespace shardex::detail {

/// The size of the buffers that data passes through on its way to or from a file. Only tests
/// change it, so that small tensors take many chunks.
inline constinit thread_local std::int64_t file_buffer_bytes = std::int64_t{2} << 20;
/// Reading through a gap of this size costs about as much as the system call that would skip it.
inline constexpr std::int64_t small_gap_bytes = 8 << 10;

struct StoredArray {
  std::int64_t offset = 0;
  DType dtype = DType::float32;
  Shape shape;
  bool column_major = false;
  bool big_endian = false;

  [[nodiscard]] std::int64_t nbytes() const { return element_count(shape) * item_size(dtype); }
  [[nodiscard]] Box whole() const { return {Shape(shape.size(), 0), shape}; }
};

/// Copies from a buffer on the host to any device.
void deliver(const Array& from, const Array& into);

/// Fills `into`, which has the shape of `box` and is on any device.
void read_box(const Contents& file, const StoredArray& stored, const Box& box, const Array& into);

/// Sees each run of bytes once it is in the file.
using Written = std::function<void(std::int64_t offset, const void* data, std::int64_t bytes)>;

/// Writes `from` as `box` of a row-major, little-endian array, and touches no other byte.
void write_box(const File& file, const StoredArray& stored, const Box& box, const Array& from,
               const Written& written = {});

}  // namespace shardex::detail
