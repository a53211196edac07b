#include "dist/src/io/files/whole.h"

#include <algorithm>

#include "dist/src/tensor/redistribute.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

// A system call for each run is slower than an exchange when there are many runs shorter than this.
constexpr std::int64_t short_run_bytes = 32 << 10;
constexpr std::int64_t many_runs = 64;

bool has_short_runs(const Tensor& x) {
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    const Split& split = splits_of(x.layout())[axis];
    const std::int64_t longest = std::ranges::max(split.sizes());
    if (longest == split.length) continue;
    const std::int64_t each = ceil_div(count_stretches(split.owners()), split.intervals());
    const std::int64_t run =
        longest / each * product(tail(x.shape(), axis + 1)) * item_size(x.dtype());
    return run < short_run_bytes && product(head(x.shape(), axis)) * each > many_runs;
  }
  return false;
}

// `x` is the part of the stored array that starts at `origin`. The first of its replicas writes.
void write_pieces(const File* file, const StoredArray& stored, const Tensor& x,
                  const Shape& origin) {
  const int rank = x.world().rank();
  const std::optional<int> position = holder_position(x.layout(), rank);
  if (!position || coordinate_on(x.mesh(), dims_placed<Replicate>(x.layout()), *position) != 0)
    return;
  const Array piece = strided(x).local();
  for (const Box& box : x.layout().boxes(rank)) {
    write_box(*file, stored, shifted(box, origin),
              window(piece, box_in_piece(x.layout(), rank, box)));
  }
}

Index index_of(const Box& box) {
  std::vector<IndexItem> items;
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    items.emplace_back(Slice{box.offset[axis], box.offset[axis] + box.shape[axis]});
  }
  return Index(std::move(items));
}

// Reshards one slab after another, so that each rank gets one stretch of the file, a buffer long.
void write_by_slabs(const File* file, const StoredArray& stored, const Tensor& x) {
  const Shape& shape = x.shape();
  const Shape stretch = Chunks(shape, file_buffer_bytes / item_size(x.dtype()))[0].shape;
  int axis = std::max(x.ndim() - 1, 0);
  while (axis > 0 && stretch[axis] == shape[axis]) --axis;
  const Placements placements(x.mesh().ndim(), x.ndim() == 0 ? Placement(Only(0)) : Shard(axis));
  const Chunks slabs(shape,
                     std::min(product(stretch) * x.mesh().size(), product(tail(shape, axis))));
  for (std::int64_t number = 0; number < slabs.count(); ++number) {
    const Box slab = slabs[number];
    write_pieces(file, stored, x[index_of(slab)].reshard(placements), slab.offset);
  }
}

}  // namespace

void write_whole(const File* file, const StoredArray& stored, const Tensor& x) {
  if (stored.nbytes() == 0) return;
  if (x.layout().pending() || has_short_runs(x)) {
    write_by_slabs(file, stored, x);
  } else {
    write_pieces(file, stored, x, Shape(x.ndim(), 0));
  }
}

}  // namespace shardex::detail
