// Counting masks, and moving the rows that they select. A block takes a tile of the mask at a time,
// and each of its threads 16 elements of that.

#include <cub/block/block_scan.cuh>

#include "ops/src/cuda/kernel.cuh"
#include "ops/src/cuda/words.h"

namespace shardex::detail::cuda {
namespace {

constexpr int thread_flags = 16;
constexpr int tile_flags = thread_flags * block_threads;
constexpr int few_tiles = 16;

using Scan = cub::BlockScan<int, block_threads>;

/// A bit for each byte that is not zero.
__device__ __forceinline__ unsigned flags_of(unsigned bytes) {
  const unsigned tops = (((bytes & 0x7f7f7f7fU) + 0x7f7f7f7fU) | bytes) & 0x80808080U;
  return (tops * 0x00204081U) >> 28;
}

__device__ __forceinline__ unsigned flags_of(uint4 bytes) {
  return flags_of(bytes.x) | flags_of(bytes.y) << 4 | flags_of(bytes.z) << 8 |
         flags_of(bytes.w) << 12;
}

SHARDEX_HOST_DEVICE bool loads_at_once(const char* mask, const Walk<1>& walk) {
  return walk.ndim == 1 && walk.axes[0].strides[0] == 1 &&
         reinterpret_cast<std::uintptr_t>(mask) % sizeof(uint4) == 0;
}

/// A bit for each of the 16 elements from number `first` on, as far as there are any.
__device__ __forceinline__ unsigned load_flags(const char* mask, const Walk<1>& walk, Count first) {
  if (loads_at_once(mask, walk) && first + thread_flags <= walk.size) {
    const uint4 bytes = *reinterpret_cast<const uint4*>(mask + first);
    return flags_of(bytes);
  }
  unsigned flags = 0;
#pragma unroll 1
  for (int k = 0; k < thread_flags && first + k < walk.size; ++k) {
    flags |= (mask[walk.offsets(first + k)[0]] != 0 ? 1U : 0U) << k;
  }
  return flags;
}

/// Adds the true elements in each stretch of `length` to `counts`. A stretch gets the running count
/// of a tile where it ends there, less that where it starts: two additions, however long it is.
__global__ void __launch_bounds__(block_threads)
    count_kernel(const char* mask, const __grid_constant__ Walk<1> walk, Count length,
                 unsigned long long* counts) {
  __shared__ Scan::TempStorage storage;
  for (Count start = Count{blockIdx.x} * tile_flags; start < walk.size;
       start += Count{gridDim.x} * tile_flags) {
    const Count end = start + tile_flags < walk.size ? start + tile_flags : walk.size;
    const Count first = start + Count{threadIdx.x} * thread_flags;
    const unsigned flags = load_flags(mask, walk, first);
    int before = 0;
    int total = 0;
    Scan(storage).ExclusiveSum(__popc(flags), before, total);

    for (Count next = first / length + 1;
         next * length <= first + thread_flags && next * length < end; ++next) {
      const Count running = before + __popc(flags & ((1U << (next * length - first)) - 1));
      atomicAdd(counts + next - 1, running);
      atomicAdd(counts + next, 0 - running);
    }
    if (threadIdx.x == 0) atomicAdd(counts + (end - 1) / length, total);
    __syncthreads();
  }
}

/// A block counts a batch of tiles in one scan, with 16 bits for each.
__global__ void __launch_bounds__(block_threads)
    count_tiles_kernel(const char* mask, const __grid_constant__ Walk<1> walk, std::int64_t* counts,
                       Count tiles) {
  using BatchScan = cub::BlockScan<Count, block_threads>;
  static_assert(batch * 16 <= 64 && tile_flags < 1 << 16);
  __shared__ BatchScan::TempStorage storage;
  const bool at_once = loads_at_once(mask, walk);
  for (Count first = Count{blockIdx.x} * batch; first < tiles; first += Count{gridDim.x} * batch) {
    const Count start = first * tile_flags + Count{threadIdx.x} * thread_flags;
    Count own = 0;
    if (at_once && (first + batch) * tile_flags <= walk.size) {
      uint4 bytes[batch];
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        bytes[k] = *reinterpret_cast<const uint4*>(mask + start + k * tile_flags);
      }
#pragma unroll
      for (int k = 0; k < batch; ++k) own |= Count(__popc(flags_of(bytes[k]))) << 16 * k;
    } else {
      SHARDEX_KEEP_LOOP
      for (int k = 0; k < batch; ++k) {
        own |= Count(__popc(load_flags(mask, walk, start + k * tile_flags))) << 16 * k;
      }
    }
    Count before = 0;
    Count totals = 0;
    BatchScan(storage).ExclusiveSum(own, before, totals);
    if (threadIdx.x < batch && first + threadIdx.x < tiles) {
      counts[first + threadIdx.x] = static_cast<std::int64_t>(totals >> 16 * threadIdx.x & 0xffff);
    }
    __syncthreads();
  }
}

/// Each block counts all tiles before its own. For a few tiles that is cheaper than the three
/// launches of a count and a scan, which the host would wait for.
__global__ void __launch_bounds__(block_threads)
    count_before_kernel(const char* mask, const __grid_constant__ Walk<1> walk,
                        std::int64_t* tile_starts, std::int64_t* count) {
  __shared__ Scan::TempStorage storage;
  int own = 0;
  SHARDEX_KEEP_LOOP
  for (Count tile = 0; tile < blockIdx.x; ++tile) {
    own += __popc(load_flags(mask, walk, tile * tile_flags + Count{threadIdx.x} * thread_flags));
  }
  int before = 0;
  int total = 0;
  Scan(storage).ExclusiveSum(own, before, total);
  if (threadIdx.x == 0) tile_starts[blockIdx.x] = total;
  if (threadIdx.x == 0 && blockIdx.x == gridDim.x - 1) *count = total;
}

/// The block lists the selected rows of a tile, and returns their number. The barrier in the next
/// scan keeps the list until every thread is done with it.
__device__ __forceinline__ int list_selected(const char* mask, const Walk<1>& walk, Count tile,
                                             Scan::TempStorage& storage, std::uint16_t* selected) {
  const unsigned first = threadIdx.x * thread_flags;
  unsigned flags = load_flags(mask, walk, tile * tile_flags + first);
  int slot = 0;
  int total = 0;
  Scan(storage).ExclusiveSum(__popc(flags), slot, total);
  for (; flags != 0; flags &= flags - 1) {
    selected[slot++] = static_cast<std::uint16_t>(first + __ffs(static_cast<int>(flags)) - 1);
  }
  __syncthreads();
  return total;
}

/// Moves the words of the selected rows in order, which keeps neighbouring threads on neighbouring
/// addresses. Blocks that differ in y share a tile's words.
template <class Word>
__global__ void __launch_bounds__(block_threads)
    select_kernel(const char* mask, const __grid_constant__ Walk<1> mask_walk,
                  const std::int64_t* tile_starts, const Word* from, Word* to,
                  const __grid_constant__ Steps steps, unsigned row_words, bool to_dense) {
  __shared__ Scan::TempStorage storage;
  __shared__ std::uint16_t selected[tile_flags];
  for (Count tile = blockIdx.x; tile * tile_flags < mask_walk.size; tile += gridDim.x) {
    const std::int64_t dense_row = tile_starts != nullptr ? tile_starts[tile] : 0;
    const auto sparse_row = static_cast<std::int64_t>(tile * tile_flags);
    const unsigned end = list_selected(mask, mask_walk, tile, storage, selected) * row_words;
    const Word* source = from + (to_dense ? sparse_row : dense_row) * steps.between_rows.from;
    Word* target = to + (to_dense ? dense_row : sparse_row) * steps.between_rows.to;
    SHARDEX_KEEP_LOOP
    for (unsigned first = blockIdx.y * batch_words + threadIdx.x; first < end;
         first += gridDim.y * batch_words) {
      if (to_dense) {
        move_batch<Word, std::uint16_t>(source, selected, target, nullptr, steps, first, end);
      } else {
        move_batch<Word, std::uint16_t>(source, nullptr, target, selected, steps, first, end);
      }
    }
  }
}

/// The same for what does not fit `Steps`.
template <class Word>
__global__ void __launch_bounds__(block_threads)
    select_any_kernel(const char* mask, const __grid_constant__ Walk<1> mask_walk,
                      const std::int64_t* tile_starts, char* sparse,
                      const __grid_constant__ Walk<1> sparse_rows, char* dense,
                      std::int64_t dense_stride, const __grid_constant__ Walk<2> row,
                      bool to_dense) {
  __shared__ Scan::TempStorage storage;
  __shared__ std::uint16_t selected[tile_flags];
  for (Count tile = blockIdx.x; tile * tile_flags < mask_walk.size; tile += gridDim.x) {
    const int total = list_selected(mask, mask_walk, tile, storage, selected);
    const std::int64_t start = tile_starts != nullptr ? tile_starts[tile] : 0;
    const auto move_of = [&](Count i) {
      const InRow item = in_row(i, row.size);
      const Offsets<2> at = row.offsets(item.column);
      char* a = sparse + sparse_rows.offsets(tile * tile_flags + selected[item.row])[0] + at[0];
      char* b = dense + (start + static_cast<std::int64_t>(item.row)) * dense_stride + at[1];
      return to_dense ? Move{a, b} : Move{b, a};
    };
    move_words<Word>(Count{blockIdx.y} * block_threads + threadIdx.x, total * row.size,
                     Count{gridDim.y} * block_threads, move_of);
  }
}

/// The coordinate of element number `n` is `first + n / inner % length`.
__global__ void __launch_bounds__(block_threads)
    coordinates_kernel(const char* mask, const __grid_constant__ Walk<1> walk,
                       const std::int64_t* tile_starts, Count inner, Count length, Count first,
                       std::int64_t* to) {
  __shared__ Scan::TempStorage storage;
  __shared__ std::uint16_t selected[tile_flags];
  for (Count tile = blockIdx.x; tile * tile_flags < walk.size; tile += gridDim.x) {
    const int total = list_selected(mask, walk, tile, storage, selected);
    SHARDEX_KEEP_LOOP
    for (int j = static_cast<int>(threadIdx.x); j < total; j += block_threads) {
      const Count along = in_row(tile * tile_flags + selected[j], inner).row;
      to[tile_starts[tile] + j] = std::int64_t(first + (along < length ? along : along % length));
    }
  }
}

/// The steps of a selection, from a row and strides that have the sparse side first.
std::optional<Steps> selection_steps(Walk<2> row, Offsets<2> strides, int width, bool to_dense) {
  if (row.size == 1) row.ndim = 0;
  if (row.ndim > Steps::most_axes) return std::nullopt;
  row.axes[row.ndim] = {0, strides};
  const std::span axes(row.axes, row.ndim + 1);
  for (WalkAxis<2>& axis : axes) {
    if (!to_dense) std::swap(axis.strides[0], axis.strides[1]);
  }
  return Steps::of(axes, row.ndim, width);
}

}  // namespace

MaskCount CudaBackend::start_count(const Array& mask) {
  const std::int64_t tiles = divide_up(mask.size(), tile_flags);
  const Array starts = Array::empty({tiles + 1}, DType::int64, mask.device());
  if (tiles == 0) return {mask, 0, starts};
  const auto* flags = data_of<char>(mask);
  const Walk<1> walk = walk_of(mask);
  if (tiles <= few_tiles && loads_at_once(flags, walk)) {
    const auto send = [&](std::int64_t* count) {
      launch(count_before_kernel, static_cast<unsigned>(tiles + 1), flags, walk,
             data_of<std::int64_t>(starts), count);
    };
    return {mask, least_of(1, send), starts};
  }
  launch(count_tiles_kernel, blocks_for(tiles + 1, batch), flags, walk,
         data_of<std::int64_t>(starts), tiles + 1);
  exclusive_sum(starts);
  return {mask, Pending(*this, data_of<std::int64_t>(starts) + tiles), starts};
}

void CudaBackend::count_rows(const Array& mask, int axes, const Array& to) {
  if (to.size() == 0) return;
  set_bytes(to.data(), 0, to.nbytes());
  if (mask.size() == 0) return;
  launch(count_kernel, blocks_for(mask.size(), tile_flags), data_of<char>(mask), walk_of(mask),
         trailing_walk(mask.ndim() - axes, mask).size, data_of<unsigned long long>(to));
}

void CudaBackend::coordinates(const CountedMask& mask, int axis, std::int64_t first,
                              const Array& to) {
  if (to.size() == 0) return;
  const Array& flags = mask.mask;
  launch(coordinates_kernel, blocks_for(flags.size(), tile_flags), data_of<char>(flags),
         walk_of(flags), data_of<std::int64_t>(mask.tiles),
         trailing_walk(flags.ndim() - axis - 1, flags).size, flags.shape()[axis], first,
         data_of<std::int64_t>(to));
}

void CudaBackend::move_selected(const Array& sparse, const Array& mask, const Array* tiles,
                                const Array& dense, bool to_dense) {
  if (sparse.size() == 0 || dense.size() == 0) return;
  Words words(sparse, dense);
  const Walk<1> sparse_rows = words.between_rows(leading_walk(mask.ndim(), sparse));
  const std::int64_t dense_stride = tiles != nullptr ? words.between_rows(dense) : 0;
  Walk<2> row = trailing_walk(sparse.ndim() - mask.ndim(), sparse, dense);
  order_by(row, to_dense ? 1 : 0);
  const int width = words.cut(row);

  // A short mask over long rows has too few tiles to fill the GPU.
  const unsigned across = blocks_for(mask.size(), tile_flags);
  const dim3 grid(across, blocks_for(mask.size() * row.size, tile_flags) / across);
  const std::int64_t* starts = tiles != nullptr ? data_of<std::int64_t>(*tiles) : nullptr;
  const std::int64_t tile_rows = std::min<std::int64_t>(mask.size(), tile_flags);
  const std::optional<Steps> steps =
      sparse_rows.ndim == 1 && tile_rows * row.size < compact_words
          ? selection_steps(row, {{sparse_rows.axes[0].strides[0], dense_stride}}, width, to_dense)
          : std::nullopt;
  dispatch_word(width, [&]<class Word>(Word) {
    if (steps) {
      launch(select_kernel<Word>, grid, data_of<char>(mask), walk_of(mask), starts,
             data_of<Word>(to_dense ? sparse : dense), data_of<Word>(to_dense ? dense : sparse),
             *steps, row.size, to_dense);
    } else {
      launch(select_any_kernel<Word>, grid, data_of<char>(mask), walk_of(mask), starts,
             data_of<char>(sparse), sparse_rows, data_of<char>(dense), dense_stride, row, to_dense);
    }
  });
}

void CudaBackend::compact(const Array& from, const CountedMask& mask, const Array& to) {
  move_selected(from, mask.mask, &mask.tiles, to, true);
}

void CudaBackend::expand(const Array& from, const CountedMask& mask, const Array& to) {
  move_selected(to, mask.mask, &mask.tiles, from, false);
}

void CudaBackend::fill_where(const Array& row, const Array& mask, const Array& to) {
  move_selected(to, mask, nullptr, row, false);
}

}  // namespace shardex::detail::cuda
