// The hash of an array. xxHash has no device code, so XXH3 is written out here for our blocks,
// and the tests of kernels compare it with the library's.

#include <bit>

#include "ops/src/cuda/kernel.cuh"
#include "ops/src/kernels/hash.h"

namespace shardex::detail::cuda {
namespace {

/// Of the `bytes` whose 8-byte words `word_at` gives by their number.
template <class WordAt>
__device__ __forceinline__ Count xxh3(int bytes, const HashSecret& secret, WordAt word_at) {
  constexpr Count prime = 0x9e3779b185ebca87U;
  Count lanes[8] = {0xc2b2ae3dU,         prime,       0xc2b2ae3d27d4eb4fU, 0x165667b19e3779f9U,
                    0x85ebca77c2b2ae63U, 0x85ebca77U, 0x27d4eb2f165667c5U, 0x9e3779b1U};
  // The 8 bytes of the secret that start `shift` bytes into one of its words.
  const auto shifted = [&](int word, int shift) {
    return secret.words[word] >> 8 * shift | secret.words[word + 1] << (64 - 8 * shift);
  };
  for (int stripe = 0; stripe < bytes / 64; ++stripe) {
    const bool is_last = stripe == bytes / 64 - 1;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const Count word = word_at(8 * stripe + k);
      const Count keyed = word ^ (is_last ? shifted(15 + k, 1) : secret.words[stripe + k]);
      lanes[k ^ 1] += word;
      lanes[k] += (keyed & 0xffffffffU) * (keyed >> 32);
    }
  }
  Count hash = bytes * prime;
#pragma unroll
  for (int k = 0; k < 8; k += 2) {
    const __uint128_t product =
        __uint128_t{lanes[k] ^ shifted(1 + k, 3)} * (lanes[k + 1] ^ shifted(2 + k, 3));
    hash += static_cast<Count>(product) ^ static_cast<Count>(product >> 64);
  }
  hash = (hash ^ hash >> 37) * 0x165667919e3779f9U;
  return hash ^ hash >> 32;
}

/// The 8 bytes from `first` on of elements with any strides, and zeros past their end. An element
/// has `1 << item_bits` bytes, and is aligned to that or to 4.
__device__ __forceinline__ Count gathered_word(const char* data, const Walk<1>& walk, int item_bits,
                                               Count first) {
  const int item = 1 << item_bits;
  Count word = 0;
  SHARDEX_KEEP_LOOP
  for (int at = 0; at < 8 && (first + at) >> item_bits < walk.size; at += item < 4 ? item : 4) {
    const char* place =
        data + walk.offsets((first + at) >> item_bits)[0] * item + ((first + at) & (item - 1));
    const Count part = item == 1   ? *reinterpret_cast<const std::uint8_t*>(place)
                       : item == 2 ? *reinterpret_cast<const std::uint16_t*>(place)
                                   : *reinterpret_cast<const std::uint32_t*>(place);
    word |= part << 8 * at;
  }
  return word;
}

/// A thread takes a block of the hash at a time. The first `dense_bytes` are whole words.
__global__ void __launch_bounds__(block_threads)
    hash_kernel(const char* data, const __grid_constant__ Walk<1> walk, int item_bits,
                Count dense_bytes, const __grid_constant__ HashSecret secret,
                unsigned long long* total) {
  const Count bytes = Count(walk.size) << item_bits;
  Count sum = 0;
  for (Count number = grid_thread(); number * hash_block_bytes < bytes; number += grid_threads()) {
    const Count first = number * hash_block_bytes;
    Count hash = 0;
    if (first + hash_block_bytes <= dense_bytes) {
      const auto* words = reinterpret_cast<const Count*>(data + first);
      hash = xxh3(hash_block_bytes, secret, [&](int at) { return words[at]; });
    } else {
      const Count length = bytes - first < hash_block_bytes ? bytes - first : hash_block_bytes;
      hash = xxh3(padded_for_hash(static_cast<int>(length)), secret, [&](int at) {
        return gathered_word(data, walk, item_bits, first + Count{8} * at);
      });
    }
    sum += hash_term(hash, number);
  }
  __shared__ Count sums[block_threads];
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x != 0) return;
  for (int thread = 1; thread < block_threads; ++thread) sum += sums[thread];
  if (gridDim.x == 1) {
    *total = sum;
  } else {
    atomicAdd(total, sum);
  }
}

}  // namespace

void CudaBackend::hash(const Array& array, std::uint64_t* to) {
  const bool dense =
      array.is_contiguous() && reinterpret_cast<std::uintptr_t>(array.data()) % sizeof(Count) == 0;
  const unsigned blocks = blocks_for(divide_up(array.nbytes(), hash_block_bytes));
  if (blocks > 1) set_bytes(to, 0, sizeof *to);
  launch(hash_kernel, blocks, data_of<const char>(array), walk_of(array),
         std::countr_zero(static_cast<unsigned>(item_size(array.dtype()))),
         dense ? array.nbytes() : 0, hash_secret, reinterpret_cast<unsigned long long*>(to));
}

}  // namespace shardex::detail::cuda
