// Copies that read along one axis and write along another. A block moves one tile.

#include "ops/src/cuda/tiles.h"
#include "ops/src/cuda/vectors.cuh"

namespace shardex::detail::cuda {
namespace {

static_assert(Tiles::most_vectors == batch_words);

/// The cells of one tile in one direction.
struct Stretch {
  __device__ __forceinline__ Stretch(const Tiles::Direction& direction, unsigned& tile)
      : first(direction.tiles.divide(tile) * direction.extent),
        count(direction.length - first < direction.extent ? direction.length - first
                                                          : direction.extent) {}
  unsigned first;
  unsigned count;
};

/// `from` is at the start of the tile's stretch of line 0.
template <class Word>
__device__ __forceinline__ void load_tile(const char* from, const Tiles& tiles, Stretch along,
                                          Stretch lines, char* tile) {
  constexpr unsigned size = vector_bytes / sizeof(Word);
  const bool joined = tiles.lines.joined;
  const unsigned line_words = along.count * tiles.cell_words * (joined ? lines.count : 1);
  const bool adjacent = tiles.lines.stride == tiles.cell_words * std::int64_t{sizeof(Word)};
  Window windows[batch] = {};
  int places[batch];
#pragma unroll
  for (int k = 0; k < batch; ++k) {
    unsigned line = k * block_threads + threadIdx.x;
    const RunPart part = RunPart::of(tiles.lines.vectors.divide(line), 0, line_words, size);
    places[k] = -1;
    if (part.count == 0 || line >= (joined ? 1 : lines.count)) continue;
    const char* start = from + tiles.runs.across(lines.first + line);
    const unsigned place =
        line * tiles.pitch + line / size * tiles.skew + part.first * sizeof(Word);
    if (adjacent) {
      places[k] = static_cast<int>(place);
      windows[k] = Window::load(start + part.first * sizeof(Word), 1, sizeof(Word),
                                part.count * static_cast<int>(sizeof(Word)));
      continue;
    }
    SHARDEX_KEEP_LOOP
    for (int at = 0; at < part.count; ++at) {
      reinterpret_cast<Word*>(tile + place)[at] =
          *reinterpret_cast<const Word*>(start + (part.first + at) * tiles.lines.stride);
    }
  }
#pragma unroll
  for (int k = 0; k < batch; ++k) {
    if (places[k] >= 0)
      *reinterpret_cast<uint4*>(tile + places[k]) = windows[k].words(1, sizeof(Word));
  }
}

/// `to` is at the start of the tile's stretch of run 0.
template <class Word>
__device__ __forceinline__ void store_tile(char* to, const Tiles& tiles, Stretch along,
                                           Stretch runs, const char* tile) {
  constexpr unsigned size = vector_bytes / sizeof(Word);
  const bool joined = tiles.runs.joined;
  const unsigned run_words = along.count * tiles.cell_words * (joined ? runs.count : 1);
  const std::int64_t stride = tiles.cell_words > 1 ? sizeof(Word) : tiles.runs.stride;
  const unsigned wrap = tiles.leap - (tiles.period.value - 1) * tiles.hop;
  const unsigned items = (joined ? 1 : runs.count) * tiles.runs.vectors.value;
  SHARDEX_KEEP_LOOP
  for (unsigned item = threadIdx.x; item < items; item += block_threads) {
    unsigned run = item;
    const unsigned vector = tiles.runs.vectors.divide(run);
    char* start = to + tiles.lines.across(runs.first + run);
    const unsigned lead = stride == sizeof(Word) ? offset_in_vector(start) / sizeof(Word) : 0;
    const RunPart part = RunPart::of(vector, lead, run_words, size);

    unsigned leaps = part.first;
    const unsigned hops = tiles.period.divide(leaps);
    unsigned place = run * tiles.cell_words * sizeof(Word) + leaps * tiles.leap + hops * tiles.hop;
    unsigned left = tiles.period.value - hops;
    Pack<Word, size> words{};
#pragma unroll
    for (int k = 0; k < size; ++k) {
      if (k < part.count) words.of[k] = *reinterpret_cast<const Word*>(tile + place);
      const bool wraps = --left == 0;
      place += wraps ? wrap : tiles.hop;
      left = wraps ? tiles.period.value : left;
    }
    store_words(start + part.first * stride, stride, bits_as<uint4>(words), part.count,
                sizeof(Word));
  }
}

template <class Word>
__global__ void __launch_bounds__(block_threads, 4)
    transpose_kernel(const char* from, char* to, const __grid_constant__ Tiles tiles) {
  __shared__ uint4 shared[Tiles::shared_vectors];
  auto* tile = reinterpret_cast<char*>(shared);
  unsigned number = blockIdx.x;
  const Stretch written(tiles.runs, number);
  const Stretch read(tiles.lines, number);
  const Offsets<2> at = tiles.outer.offsets(number);
  load_tile<Word>(from + at[0] + read.first * tiles.lines.stride, tiles, read, written, tile);
  __syncthreads();
  store_tile<Word>(to + at[1] + written.first * tiles.runs.stride, tiles, written, read, tile);
}

}  // namespace

bool CudaBackend::transpose(const Ends& ends, const Walk<2>& walk, int width) {
  const std::optional<Tiles> tiles = Tiles::of(ends.to, walk, width);
  if (!tiles) return false;
  dispatch_word(width, [&]<class Word>(Word) {
    launch(transpose_kernel<Word>, static_cast<unsigned>(tiles->count()), ends.from, ends.to,
           *tiles);
  });
  return true;
}

}  // namespace shardex::detail::cuda
