// Strided copies and fills.

#include <cstdlib>
#include <cstring>

#include "ops/src/cuda/kernel.cuh"
#include "ops/src/cuda/words.h"

namespace shardex::detail::cuda {
namespace {

constexpr int tile_side = 32;

/// For what does not fit a job.
template <class Word>
__global__ void __launch_bounds__(block_threads)
    copy_kernel(const char* from, char* to, const __grid_constant__ Walk<2> walk) {
  move_words<Word>(grid_thread(), walk.size, grid_threads(), [&](Count i) {
    const Offsets<2> at = walk.offsets(i);
    return Move{from + at[0], to + at[1]};
  });
}

/// Square tiles go through shared memory, so that a warp reads along `read` and writes along
/// `write`. `outer` walks the other axes.
template <class Word>
__global__ void __launch_bounds__(block_threads)
    transpose_kernel(const char* from, char* to, WalkAxis<2> read, WalkAxis<2> write,
                     const __grid_constant__ Walk<2> outer) {
  __shared__ Word tile[tile_side][tile_side + 1];  // The spare column spreads a row over the banks.
  constexpr int lines = block_threads / tile_side;
  const int lane = static_cast<int>(threadIdx.x % tile_side);
  const int line = static_cast<int>(threadIdx.x / tile_side);
  const Count across = (read.length + tile_side - 1) / tile_side;
  const Count down = (write.length + tile_side - 1) / tile_side;

  for (Count number = blockIdx.x; number < across * down * outer.size; number += gridDim.x) {
    const auto r = static_cast<std::int64_t>(number % across * tile_side);
    const auto w = static_cast<std::int64_t>(number / across % down * tile_side);
    const Offsets<2> at = outer.offsets(number / across / down);
#pragma unroll
    for (int pass = 0; pass < tile_side / lines; ++pass) {
      const int k = pass * lines + line;
      if (r + lane < read.length && w + k < write.length) {
        tile[k][lane] = *reinterpret_cast<const Word*>(from + at[0] + (r + lane) * read.strides[0] +
                                                       (w + k) * write.strides[0]);
      }
    }
    __syncthreads();
#pragma unroll
    for (int pass = 0; pass < tile_side / lines; ++pass) {
      const int k = pass * lines + line;
      if (r + k < read.length && w + lane < write.length) {
        *reinterpret_cast<Word*>(to + at[1] + (r + k) * read.strides[1] +
                                 (w + lane) * write.strides[1]) = tile[lane][k];
      }
    }
    __syncthreads();
  }
}

/// `even` and `odd` differ where a word is half of an element.
template <class Word>
__global__ void __launch_bounds__(block_threads)
    fill_kernel(Word even, Word odd, char* to, const __grid_constant__ Walk<1> walk) {
  for (Count i = grid_thread(); i < walk.size; i += grid_threads()) {
    *reinterpret_cast<Word*>(to + walk.offsets(i)[0]) = i % 2 == 0 ? even : odd;
  }
}

/// The axis along which the source is closest together, if tiles would pay; otherwise 0.
int axis_to_read(const Walk<2>& walk) {
  constexpr std::int64_t shortest = tile_side / 4;
  if (walk.axes[0].length < shortest) return 0;
  int best = 0;
  for (int axis = 1; axis < walk.ndim; ++axis) {
    const std::int64_t stride = std::abs(walk.axes[axis].strides[0]);
    if (walk.axes[axis].length >= shortest && stride != 0 &&
        stride < std::abs(walk.axes[best].strides[0])) {
      best = axis;
    }
  }
  return best;
}

/// The walk without its innermost axis and one other.
Walk<2> outside_tiles(const Walk<2>& walk, int other) {
  Walk<2> outer{};
  outer.size = walk.size / walk.axes[0].length / walk.axes[other].length;
  for (int axis = 1; axis < walk.ndim; ++axis) {
    if (axis != other) outer.axes[outer.ndim++] = walk.axes[axis];
  }
  if (outer.ndim == 0) outer.axes[outer.ndim++].length = 1;
  return outer;
}

}  // namespace

std::optional<Job> CudaBackend::job_or_copy(const Array& from, const Array& to, bool in_company) {
  Walk<2> walk = walk_of(from, to);
  order_by(walk, 1);
  const bool dense = walk.dense(0) && walk.dense(1);
  const int width = Words(from, to).cut(walk);
  // The runtime's copy is fast at any alignment, which for a long stretch is worth a launch.
  const bool long_and_narrow = width < sizeof(uint4) && to.nbytes() >= 1 << 20;
  if (dense && (!in_company || long_and_narrow || walk.size >= compact_words)) {
    queue_copy(from.data(), to.data(), to.nbytes(), cudaMemcpyDeviceToDevice);
    return std::nullopt;
  }
  const int read = axis_to_read(walk);
  if (read == 0 && walk.size < compact_words) {
    const std::span row(walk.axes, walk.ndim - 1);
    if (const std::optional<Steps> steps = Steps::of(row, walk.axes[row.size()].strides, width)) {
      return Job{data_of<char>(from),
                 data_of<char>(to),
                 nullptr,
                 nullptr,
                 static_cast<std::uint32_t>(walk.size),
                 *steps};
    }
  }
  dispatch_word(width, [&]<class Word>(Word) {
    if (read == 0) {
      launch(copy_kernel<Word>, batched_blocks_for(walk.size), data_of<char>(from),
             data_of<char>(to), walk);
    } else {
      launch(transpose_kernel<Word>, batched_blocks_for(walk.size), data_of<char>(from),
             data_of<char>(to), walk.axes[read], walk.axes[0], outside_tiles(walk, read));
    }
  });
  return std::nullopt;
}

void CudaBackend::copy(const Array& from, const Array& to) {
  if (to.size() == 0) return;
  if (const std::optional<Job> job = job_or_copy(from, to, false)) run(*job);
}

void CudaBackend::fill(const void* element, const Array& to) {
  if (to.size() == 0) return;
  unsigned char pattern[2 * sizeof(uint4)];
  const int item = item_size(to.dtype());
  for (int at = 0; at < sizeof pattern; at += item) std::memcpy(pattern + at, element, item);

  Walk<1> walk = walk_of(to);
  order_by(walk, 0);
  if (walk.dense(0) && std::count(pattern, pattern + item, pattern[0]) == item) {
    return set_bytes(to.data(), pattern[0], to.nbytes());
  }
  dispatch_word(Words(to, to).cut(walk), [&]<class Word>(Word) {
    Word words[2];
    std::memcpy(words, pattern, sizeof words);
    launch(fill_kernel<Word>, batched_blocks_for(walk.size), words[0], words[1], data_of<char>(to),
           walk);
  });
}

}  // namespace shardex::detail::cuda
