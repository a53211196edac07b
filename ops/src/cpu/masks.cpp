#include <numeric>
#include <utility>

#include "mesh/src/geometry.h"
#include "ops/src/array/views.h"
#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/mover.h"

namespace shardex::detail::cpu {
namespace {

constexpr std::int64_t word_bits = 64;
constexpr std::int64_t tile_bits = Buffer::size;

constexpr std::int64_t words_for(std::int64_t bits) { return (bits + word_bits - 1) / word_bits; }
constexpr std::int64_t tiles_for(std::int64_t bits) { return (bits + tile_bits - 1) / tile_bits; }

// What `count` records: the mask packed into bits, which are an eighth of the bytes to read again,
// and then the count before each tile and after the last.
struct PackedMask {
  explicit PackedMask(const CountedMask& mask)
      : size(mask.mask.size()),
        bits(static_cast<std::uint64_t*>(mask.tiles.data())),
        starts(numbers_of(mask.tiles) + words_for(size)) {}

  // The count before an element.
  [[nodiscard]] std::int64_t before(std::int64_t at) const {
    if (at == size) return starts[tiles_for(size)];
    const std::int64_t tile = at / tile_bits;
    const std::uint64_t* first = bits + words_for(tile * tile_bits);
    const std::uint64_t last = bits[at / word_bits] & ((std::uint64_t{1} << at % word_bits) - 1);
    return starts[tile] + count_bits(first, at % tile_bits / word_bits) + count_bits(&last, 1);
  }

  std::int64_t size;
  std::uint64_t* bits;
  std::int64_t* starts;
};

// Lists the true elements of `range`, which is at most a batch, and returns how many they are.
std::int64_t list_true(const PackedMask& mask, Range range, std::int64_t* to) {
  const std::int64_t first = range.begin / word_bits;
  const std::int64_t words = words_for(range.end) - first;
  std::uint64_t bits[batch_rows / word_bits + 1];
  std::copy_n(mask.bits + first, words, bits);
  bits[0] &= ~std::uint64_t{0} << range.begin % word_bits;
  bits[words - 1] &= ~std::uint64_t{0} >> (words_for(range.end) * word_bits - range.end);
  return list_bits(bits, words, first * word_bits, to);
}

// Moves between the rows under the true elements, on one side, and consecutive rows on the other.
void move_selected(const RowMover& mover, const CountedMask& counted, bool mask_covers_source) {
  const PackedMask mask(counted);
  const Flat& covered = mask_covers_source ? mover.from() : mover.to();
  const Flat& packed = mask_covers_source ? mover.to() : mover.from();
  mover.share([&](const RowMover::Share& share) {
    const Range range = share.rows.of(mask.size);
    std::int64_t done = mask.before(range.begin);
    std::int64_t positions[batch_rows];
    for_each_block(range, batch_rows, [&](std::int64_t first, std::int64_t length) {
      const std::int64_t count = list_true(mask, {first, first + length}, positions);
      if (count == 0) return;
      const Side chosen = covered.side(0, positions, count, positions);
      const Side next = packed.side(done, nullptr, count, nullptr);
      mover.move(mask_covers_source ? chosen : next, mask_covers_source ? next : chosen, count,
                 share.units);
      done += count;
    });
  });
}

// The loop stores whole vectors that overlap, so it fills a buffer, whose full cache lines go on.
void stream_compressed(const Flat& from, const PackedMask& mask, Range range, std::byte* to) {
  const std::int64_t unit = from.unit();
  const CompressLoop loop = compress_loop(static_cast<int>(unit));
  const MoveLoop stream = line_loop(1, 1, 1, Stores::streaming);
  Buffer source;
  alignas(cache_line) std::byte waiting[2 * Buffer::size];
  std::int64_t bytes = 0;
  for_each_block(range, from.block(), [&](std::int64_t first, std::int64_t length) {
    bytes += unit * loop(from.read(first, length, source), mask.bits + first / word_bits, length,
                         waiting + bytes, from.block());
    if (bytes < Buffer::size / 4) return;
    const auto rest =
        static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(to + bytes) % cache_line);
    stream({waiting, 1}, {to, 1}, bytes - rest, 1);
    std::memcpy(waiting, waiting + bytes - rest, rest);
    to += std::exchange(bytes, rest) - rest;
  });
  std::memcpy(to, waiting, bytes);
  finish(Stores::streaming);
}

void compress_words(const Flat& from, const CountedMask& counted, const Flat& to) {
  const PackedMask mask(counted);
  const CompressLoop loop = compress_loop(static_cast<int>(from.unit()));
  parallel(parts_for(mask.size * from.unit()), [&](ThreadPart part) {
    const Range range = part.of(mask.size, word_bits);
    std::int64_t done = mask.before(range.begin);
    const std::int64_t end = mask.before(range.end);
    if (stores_for(to.size() * to.unit()) == Stores::streaming && done < end) {
      if (std::byte* dense = to.dense(done, end - done)) {
        return stream_compressed(from, mask, range, dense);
      }
    }
    Buffer source;
    Buffer result;
    for_each_block(range, from.block(), [&](std::int64_t first, std::int64_t length) {
      if (done == end) return;
      const std::byte* words = from.read(first, length, source);
      const std::uint64_t* bits = mask.bits + first / word_bits;
      if (std::byte* in_place = to.dense(done, end - done)) {
        done += loop(words, bits, length, in_place, end - done);
      } else {
        const std::int64_t count = loop(words, bits, length, result.data, to.block());
        to.write(done, count, result);
        done += count;
      }
    });
  });
}

// Both sides are dense.
void expand_words(const Flat& from, const CountedMask& counted, const Flat& to) {
  const PackedMask mask(counted);
  const ExpandLoop loop = expand_loop(static_cast<int>(to.unit()));
  parallel(parts_for(mask.size * to.unit()), [&](ThreadPart part) {
    const Range range = part.of(mask.size, word_bits);
    if (range.size() == 0) return;
    loop(from.dense(mask.before(range.begin), 0), mask.bits + range.begin / word_bits,
         words_for(range.size()), to.dense(range.begin, 0));
  });
}

// Whether vectors beat lists of positions on these rows.
bool suits_vectors(const RowMover& mover, const Flat& covered) {
  return mover.rows_are_words() && covered.step() == covered.unit() && covered.line_length() >= 16;
}

void blend_words(const std::byte* value, const Flat& mask, const Flat& to) {
  const BlendLoop loop = blend_loop(static_cast<int>(to.unit()));
  parallel(parts_for(mask.size() * to.unit()), [&](ThreadPart part) {
    Buffer buffer;
    for_each_block(part.of(mask.size(), word_bits), mask.block(),
                   [&](std::int64_t first, std::int64_t length) {
                     const std::byte* bools = mask.read(first, length, buffer);
                     to.for_each_line({first, first + length},
                                      [&](std::byte* line, std::int64_t count) {
                                        loop(value, bools, line, count);
                                        bools += count;
                                      });
                   });
  });
}

}  // namespace

MaskCount CpuBackend::start_count(const Array& mask) {
  const Flat bools(mask);
  const std::int64_t tiles = tiles_for(bools.size());
  CountedMask counted{mask, 0, Array::empty({words_for(bools.size()) + tiles + 1}, DType::int64)};
  const PackedMask packed(counted);
  parallel(parts_for(bools.size()), [&](ThreadPart part) {
    Buffer buffer;
    for_each_block(
        part.of(bools.size(), tile_bits), tile_bits, [&](std::int64_t first, std::int64_t length) {
          packed.starts[first / tile_bits + 1] =
              pack_mask(bools.read(first, length, buffer), length, packed.bits + first / word_bits);
        });
  });
  packed.starts[0] = 0;
  std::partial_sum(packed.starts, packed.starts + tiles + 1, packed.starts);
  return {mask, packed.starts[tiles], counted.tiles};
}

// They are selected from a ramp, which along a long axis is made a chunk at a time.
void CpuBackend::coordinates(const CountedMask& mask, int axis, std::int64_t first,
                             const Array& to) {
  constexpr std::int64_t longest = 1 << 20;
  const Shape& shape = mask.mask.shape();
  if (shape[axis] <= longest) return compact(ramp(shape, axis, first, 1, to.device()), mask, to);
  const Chunks chunks(shape, longest);
  for (std::int64_t number = 0, done = 0; done < mask.count; ++number) {
    const Box chunk = chunks[number];
    const CountedMask part = count(window(mask.mask, chunk));
    if (part.count == 0) continue;
    compact(ramp(chunk.shape, axis, first + chunk.offset[axis], 1, to.device()), part,
            narrow(to, 0, done, part.count));
    done += part.count;
  }
}

void CpuBackend::count_rows(const Array& mask, int /*axes*/, const Array& to) {
  const std::int64_t rows = to.size();
  if (rows == 0) return;
  const Flat bools(mask);
  const std::int64_t width = bools.size() / rows;
  std::int64_t* counts = numbers_of(to);
  parallel(parts_for(bools.size()), [&](ThreadPart part) {
    const Range range = part.of(rows);
    std::fill(counts + range.begin, counts + range.end, 0);
    Buffer buffer;
    std::uint64_t bits[words_for(Buffer::size)];
    for_each_block({range.begin * width, range.end * width}, Buffer::size,
                   [&](std::int64_t first, std::int64_t length) {
                     const std::byte* block = bools.read(first, length, buffer);
                     for (std::int64_t row = first / width, at = 0; at < length; ++row) {
                       const std::int64_t end = std::min(length, (row + 1) * width - first);
                       counts[row] += pack_mask(block + at, end - at, bits);
                       at = end;
                     }
                   });
  });
}

void CpuBackend::compact(const Array& from, const CountedMask& mask, const Array& to) {
  if (to.size() == 0) return;
  const RowMover mover(from, mask.mask.ndim(), to, 1, mask.count);
  if (suits_vectors(mover, mover.from())) {
    compress_words(mover.from(), mask, mover.to());
  } else {
    move_selected(mover, mask, true);
  }
}

void CpuBackend::expand(const Array& from, const CountedMask& mask, const Array& to) {
  if (from.size() == 0) return;
  const RowMover mover(from, 1, to, mask.mask.ndim(), mask.count);
  const auto is_dense = [](const Flat& flat) { return flat.dense(0, flat.size()) != nullptr; };
  if (mover.rows_are_words() && is_dense(mover.from()) && is_dense(mover.to())) {
    expand_words(mover.from(), mask, mover.to());
  } else {
    move_selected(mover, mask, false);
  }
}

void CpuBackend::fill_where(const Array& row, const Array& mask, const Array& to) {
  if (to.size() == 0) return;
  const Flat bools(mask);
  const RowMover mover(row, 0, to, mask.ndim(), bools.size());
  if (suits_vectors(mover, mover.to())) {
    blend_words(bytes_of(row), bools, mover.to());
    return;
  }
  mover.share([&](const RowMover::Share& share) {
    Buffer buffer;
    std::uint64_t bits[words_for(batch_rows)];
    std::int64_t positions[batch_rows];
    for_each_block(
        share.rows.of(bools.size()), batch_rows, [&](std::int64_t first, std::int64_t length) {
          if (pack_mask(bools.read(first, length, buffer), length, bits) == 0) return;
          const std::int64_t count = list_bits(bits, words_for(length), first, positions);
          mover.move({bytes_of(row), 0}, mover.to().side(0, positions, count, positions), count,
                     share.units);
        });
  });
}

}  // namespace shardex::detail::cpu
