#include "dist/src/io/files/boxes.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "mesh/src/geometry.h"
#include "ops/src/array/backend.h"
#include "ops/src/array/dtypes.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "files are written as memory lies");

// Calls `visit(offset in the file, memory, bytes)` for each stretch of `box` that is in one piece
// in the file. `dense` is contiguous host memory of the box's shape.
template <class Visit>
void for_each_run(const StoredArray& stored, const Box& box, const Array& dense, Visit visit) {
  int outer = std::max(dense.ndim() - 1, 0);
  while (outer > 0 && box.shape[outer] == stored.shape[outer]) --outer;
  const int item = item_size(stored.dtype);
  const std::int64_t bytes = product(tail(box.shape, outer)) * item;
  const Shape strides = row_major_strides(stored.shape);
  const Shape runs = head(box.shape, outer);
  auto* memory = static_cast<char*>(dense.data());
  Shape at(outer, 0);
  do {
    std::int64_t element = 0;
    for (int axis = 0; axis < dense.ndim(); ++axis) {
      element += (box.offset[axis] + (axis < outer ? at[axis] : 0)) * strides[axis];
    }
    visit(stored.offset + element * item, memory, bytes);
    memory += bytes;
  } while (advance(at, runs));
}

// `box` with the small gaps between its short runs filled in.
Box without_small_gaps(const StoredArray& stored, Box box) {
  std::int64_t stride = item_size(stored.dtype);
  for (int axis = static_cast<int>(box.shape.size()) - 1; axis > 0; --axis) {
    const std::int64_t run = box.shape[axis] * stride;
    const std::int64_t gap = stored.shape[axis] * stride - run;
    if (gap > 0 && (gap > small_gap_bytes || run > small_gap_bytes)) break;
    box.offset[axis] = 0;
    box.shape[axis] = stored.shape[axis];
    stride *= stored.shape[axis];
  }
  return box;
}

template <class Word, class Swap>
void swap_words(const Array& dense, Swap swap) {
  auto* words = static_cast<Word*>(dense.data());
  std::transform(words, words + dense.nbytes() / sizeof(Word), words, swap);
}

void swap_bytes(const Array& dense) {
  const int width = item_size(dense.dtype()) / (is_complex(dense.dtype()) ? 2 : 1);
  if (width == 2) swap_words<std::uint16_t>(dense, [](auto w) { return __builtin_bswap16(w); });
  if (width == 4) swap_words<std::uint32_t>(dense, [](auto w) { return __builtin_bswap32(w); });
  if (width == 8) swap_words<std::uint64_t>(dense, [](auto w) { return __builtin_bswap64(w); });
}

void read_dense(const Contents& file, const StoredArray& stored, const Box& box,
                const Array& dense) {
  for_each_run(stored, box, dense, [&](std::int64_t offset, char* memory, std::int64_t bytes) {
    file.read(offset, memory, bytes);
  });
  if (stored.big_endian) swap_bytes(dense);
}

void read_row_major(const Contents& file, const StoredArray& stored, const Box& box,
                    const Array& into) {
  const Box wide = without_small_gaps(stored, box);
  if (wide == box && into.device().kind() == DeviceKind::cpu && into.is_contiguous()) {
    read_dense(file, stored, box, into);
    return;
  }
  const std::int64_t limit =
      std::min(product(wide.shape), file_buffer_bytes / item_size(stored.dtype));
  const Array buffer = Array::empty({limit}, stored.dtype);
  const Chunks chunks(wide.shape, limit);
  for (std::int64_t number = 0; number < chunks.count(); ++number) {
    const Box chunk = shifted(chunks[number], wide.offset);
    const std::optional<Box> wanted = overlap(chunk, box);
    if (!wanted) continue;
    const Array dense = carve(buffer, 0, chunk.shape, stored.dtype);
    read_dense(file, stored, chunk, dense);
    deliver(window(dense, relative_to(*wanted, chunk)), window(into, relative_to(*wanted, box)));
  }
}

Shape reversed(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

}  // namespace

void deliver(const Array& from, const Array& into) {
  Backend::of(into).copy(from.to(into.device()), into);
  // Otherwise the uploads could pile up on the device.
  into.device().synchronize();
}

void read_box(const Contents& file, const StoredArray& stored, const Box& box, const Array& into) {
  if (into.size() == 0) return;
  if (!stored.column_major) {
    read_row_major(file, stored, box, into);
    return;
  }
  StoredArray transposed = stored;
  transposed.shape = reversed(stored.shape);
  transposed.column_major = false;
  read_row_major(file, transposed, {reversed(box.offset), reversed(box.shape)}, into.transpose());
}

void write_box(const File& file, const StoredArray& stored, const Box& box, const Array& from,
               const Written& written) {
  const Chunks chunks(box.shape, file_buffer_bytes / item_size(stored.dtype));
  for (std::int64_t number = 0; number < chunks.count(); ++number) {
    const Box chunk = chunks[number];
    const Array dense = contiguous(window(from, chunk).to(Device()));
    for_each_run(stored, shifted(chunk, box.offset), dense,
                 [&](std::int64_t offset, const char* memory, std::int64_t bytes) {
                   file.write(offset, memory, bytes);
                   if (written) written(offset, memory, bytes);
                 });
  }
}

}  // namespace shardex::detail
