#include <atomic>

#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/flat.h"
#include "ops/src/kernels/arithmetic.h"

namespace shardex::detail::cpu {
namespace {

// Threads start at multiples of this many elements, so that they share no cache line.
constexpr std::int64_t grain = 64;

// Reads consecutive blocks, none longer than the first. A broadcast number is spread out once.
class Reader {
 public:
  explicit Reader(const Flat& flat) : flat_(flat) {}

  const std::byte* read(std::int64_t first, std::int64_t count) {
    if (constant_) return buffer_.data;
    constant_ = flat_.is_line() && flat_.step() == 0;
    return flat_.read(first, count, buffer_);
  }

 private:
  Buffer buffer_;
  const Flat& flat_;
  bool constant_ = false;
};

}  // namespace

void CpuBackend::iota(std::int64_t start, std::int64_t step, const Array& to) {
  std::int64_t* numbers = numbers_of(to);
  parallel(parts_for(to.nbytes()), [&](ThreadPart part) {
    const Range range = part.of(to.size(), grain);
    for (std::int64_t j = range.begin; j < range.end; ++j) numbers[j] = start + j * step;
  });
}

void CpuBackend::cast(const Array& from, const Array& to, std::int64_t* warnings) {
  const Flat source(from);
  const int size = item_size(to.dtype());
  const CastLoop loop = cast_loop(from.dtype(), to.dtype());
  parallel(parts_for(source.size() * (source.unit() + size) / 2), [&](ThreadPart part) {
    Reader reader(source);
    int found = 0;
    for_each_block(part.of(source.size(), grain), source.block(),
                   [&](std::int64_t first, std::int64_t count) {
                     found |= loop(reader.read(first, count), bytes_of(to) + first * size, count);
                   });
    if (warnings != nullptr) std::atomic_ref(*warnings) |= found;
  });
}

// The source is fetched ahead, since the processor stops doing so at the end of every page.
void CpuBackend::cast_part(const Array& from, const Array& to, std::int64_t output_bytes) {
  constexpr std::int64_t block = Buffer::size / 16;  // Of the widest elements.
  constexpr std::int64_t bytes_ahead = 4096;
  const Flat source(from);
  const int size = item_size(to.dtype());
  const CastLoop loop = cast_loop(from.dtype(), to.dtype());
  const Stores stores = stores_for(output_bytes);
  const std::int64_t dense_bytes = from.is_contiguous() ? from.nbytes() : 0;
  parallel(parts_for(source.size() * (source.unit() + size) / 2), [&](ThreadPart part) {
    Reader reader(source);
    Buffer buffer;
    for_each_block(
        part.of(source.size(), grain), block, [&](std::int64_t first, std::int64_t count) {
          const std::int64_t ahead = first * source.unit() + bytes_ahead;
          const std::int64_t end = std::min(ahead + count * source.unit(), dense_bytes);
          for (std::int64_t at = ahead; at < end; at += cache_line)
            __builtin_prefetch(bytes_of(from) + at);
          std::byte* const place = bytes_of(to) + first * size;
          loop(reader.read(first, count), stores == Stores::cached ? place : buffer.data, count);
          if (stores == Stores::cached) return;
          copy_loop(count * size, stores)({buffer.data, 0}, {place, 0}, 1, count * size);
        });
    finish(stores);
  });
}

void CpuBackend::binary(BinaryOp op, const Array& a, const Array& b, const Array& to) {
  const Flat left(a);
  const Flat right(b);
  const Flat result(to);
  const BinaryLoop loop = (op > BinaryOp::add ? arithmetic_loop : binary_loop)(op, a.dtype());
  parallel(parts_for(left.size() * left.unit()), [&](ThreadPart part) {
    Reader left_reader(left);
    Reader right_reader(right);
    Buffer buffer;
    for_each_block(part.of(left.size(), grain), left.block(),
                   [&](std::int64_t first, std::int64_t count) {
                     std::byte* in_place = result.dense(first, count);
                     loop(left_reader.read(first, count), right_reader.read(first, count),
                          in_place != nullptr ? in_place : buffer.data, count);
                     if (in_place == nullptr) result.write(first, count, buffer);
                   });
  });
}

void CpuBackend::choose(const Array& mask, const Array& a, const Array& b, const Array& to) {
  const Flat flags(mask);
  const Flat left(a);
  const Flat right(b);
  dispatch_bytes(to.dtype(), [&]<class T>(T) {
    parallel(parts_for(to.nbytes()), [&](ThreadPart part) {
      Reader flag_reader(flags);
      Reader left_reader(left);
      Reader right_reader(right);
      for_each_block(
          part.of(to.size(), grain), left.block(), [&](std::int64_t first, std::int64_t count) {
            const std::byte* const chosen = flag_reader.read(first, count);
            const auto* const yes = reinterpret_cast<const T*>(left_reader.read(first, count));
            const auto* const no = reinterpret_cast<const T*>(right_reader.read(first, count));
            T* const results = static_cast<T*>(to.data()) + first;
            SHARDEX_INDEPENDENT
            for (std::int64_t j = 0; j < count; ++j) {
              results[j] = detail::choose(chosen[j] != std::byte{0}, yes[j], no[j]);
            }
          });
    });
  });
}

void CpuBackend::fold(ReduceOp op, const Array& terms, const Array& to) {
  const std::int64_t count = terms.shape()[0];
  const std::int64_t length = to.size();
  const int size = item_size(to.dtype());
  if (count == 1) {
    if (terms.data() != to.data()) copy(terms.reshape(to.shape()), to);
    return;
  }
  const AverageLoop average = op == ReduceOp::avg ? average_loop(to.dtype()) : nullptr;
  const BinaryLoop combine = combine_loop(op, to.dtype());
  parallel(parts_for(terms.nbytes()), [&](ThreadPart part) {
    for_each_block(part.of(length, grain), Buffer::size / size,
                   [&](std::int64_t first, std::int64_t block) {
                     const std::byte* from = bytes_of(terms) + first * size;
                     std::byte* result = bytes_of(to) + first * size;
                     if (average != nullptr) return average(from, count, length, result, block);
                     for (std::int64_t k = 1; k < count; ++k) {
                       combine(k == 1 ? from : result, from + k * length * size, result, block);
                     }
                   });
  });
}

}  // namespace shardex::detail::cpu
