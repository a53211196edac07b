// Strided copies and fills.

#include <cstring>

#include "ops/src/cuda/kernel.cuh"
#include "ops/src/cuda/words.h"

namespace shardex::detail::cuda {
namespace {

/// For what does not fit a job.
template <class Word>
__global__ void __launch_bounds__(block_threads)
    copy_kernel(const char* from, char* to, const __grid_constant__ Walk<2> walk) {
  move_words<Word>(grid_thread(), walk.size, grid_threads(), [&](Count i) {
    const Offsets<2> at = walk.offsets(i);
    return Move{from + at[0], to + at[1]};
  });
}

/// `even` and `odd` differ where a word is half of an element.
template <class Word>
__global__ void __launch_bounds__(block_threads)
    fill_kernel(Word even, Word odd, char* to, const __grid_constant__ Walk<1> walk) {
  for (Count i = grid_thread(); i < walk.size; i += grid_threads()) {
    *reinterpret_cast<Word*>(to + walk.offsets(i)[0]) = i % 2 == 0 ? even : odd;
  }
}

}  // namespace

std::optional<Job> CudaBackend::job_or_copy(const Array& from, const Array& to, bool in_company) {
  Walk<2> walk = walk_of(from, to);
  order_by(walk, 1);
  const bool dense = walk.dense(0) && walk.dense(1);
  const int width = Words(from, to).cut(walk);
  if (dense && (!in_company || walk.size >= compact_words)) {
    queue_copy(from.data(), to.data(), to.nbytes(), cudaMemcpyDeviceToDevice);
    return std::nullopt;
  }
  Ends ends{data_of<char>(from), data_of<char>(to)};
  run_forwards(ends, std::span(walk.axes, walk.ndim));
  if (transpose(ends, walk, width)) return std::nullopt;
  if (const std::optional<Job> job = Job::of(ends, walk, width)) return job;
  dispatch_word(width, [&]<class Word>(Word) {
    launch(copy_kernel<Word>, batched_blocks_for(walk.size), ends.from, ends.to, walk);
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
