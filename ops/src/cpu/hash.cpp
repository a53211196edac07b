#include "ops/src/kernels/hash.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <atomic>
#include <cstring>

#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/flat.h"

namespace shardex::detail::cpu {
namespace {

static_assert(Buffer::size % hash_block_bytes == 0);

std::uint64_t xxh3(const std::byte* data, int bytes) {
  return XXH3_64bits_withSecret(data, bytes, hash_secret.words, sizeof hash_secret.words);
}

// `number` is that of the first block.
std::uint64_t hash_blocks(const std::byte* data, std::int64_t bytes, std::uint64_t number) {
  std::uint64_t sum = 0;
  for (; bytes >= hash_block_bytes; bytes -= hash_block_bytes, data += hash_block_bytes) {
    sum += hash_term(xxh3(data, hash_block_bytes), number++);
  }
  if (bytes == 0) return sum;
  std::byte last[hash_block_bytes];
  const int padded = padded_for_hash(static_cast<int>(bytes));
  std::memcpy(last, data, bytes);
  std::memset(last + bytes, 0, padded - bytes);
  return sum + hash_term(xxh3(last, padded), number);
}

}  // namespace

void CpuBackend::hash(const Array& array, std::uint64_t* to) {
  const Flat flat(array);
  std::atomic<std::uint64_t> total = 0;
  parallel(parts_for(array.nbytes()), [&](ThreadPart part) {
    Buffer buffer;
    std::uint64_t sum = 0;
    const Range own = part.of(flat.size(), flat.block());
    for_each_block(own, flat.block(), [&](std::int64_t first, std::int64_t count) {
      sum += hash_blocks(flat.read(first, count, buffer), count * flat.unit(),
                         first * flat.unit() / hash_block_bytes);
    });
    total += sum;
  });
  *to = total;
}

}  // namespace shardex::detail::cpu
