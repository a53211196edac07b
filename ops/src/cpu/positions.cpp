#include <atomic>
#include <bit>
#include <numeric>
#include <utility>

#include "ops/src/array/dtypes.h"
#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/flat.h"
#include "ops/src/kernels/position.h"

namespace shardex::detail::cpu {
namespace {

// Calls `body(first, indices, count)` for blocks of an index array, as int64.
template <class Body>
void for_each_index_block(const Flat& index, DType dtype, Range range, const Body& body) {
  constexpr std::int64_t block = Buffer::size / sizeof(std::int64_t);
  const CastLoop widen = index.unit() == 8 ? nullptr : cast_loop(dtype, DType::int64);
  Buffer buffer;
  std::int64_t wide[block];
  for_each_block(range, block, [&](std::int64_t first, std::int64_t count) {
    const void* indices = index.read(first, count, buffer);
    if (widen != nullptr) widen(indices, wide, count);
    body(first, widen != nullptr ? wide : static_cast<const std::int64_t*>(indices), count);
  });
}

// Keys with the number that each had at first. Null numbers are 0, 1, 2 and so on.
struct Keyed {
  std::int64_t* keys;
  std::int64_t* numbers;
};

// How keys are sorted: by `passes` digits of `bits` bits.
struct Radix {
  // A digit has no more values than the cache can follow, or than there are keys to count.
  Radix(std::int64_t size, std::int64_t bound) : parts(parts_for(size * 16)) {
    const auto bits_of = [](std::int64_t value) {
      return static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value)));
    };
    const int widest = std::clamp(bits_of(size), 4, 11);
    const int key_bits = std::max(bits_of(bound - 1), 1);
    passes = (key_bits + widest - 1) / widest;
    bits = (key_bits + passes - 1) / passes;
    pitch = std::max<std::int64_t>(std::int64_t{1} << bits, 16);
    spare = passes > 1 ? 2 * size : 0;
  }

  int parts;
  int passes;
  int bits;
  std::int64_t pitch;  // Between the counters of two threads, which share no cache line.
  std::int64_t spare;  // Numbers that hold the keys between passes.
};

// A stable counting sort by one digit of each key, from bit `shift` up.
void sort_by_digit(Keyed from, Keyed to, std::int64_t size, int shift, const Radix& radix,
                   std::int64_t* places) {
  const std::int64_t digits = std::int64_t{1} << radix.bits;
  const std::int64_t pitch = radix.pitch;
  const int parts = radix.parts;
  std::fill_n(places, parts * pitch, 0);
  parallel(parts, [=](ThreadPart part) {
    const Range range = part.of(size);
    std::int64_t* counts = &places[part.index * pitch];
    for (std::int64_t j = range.begin; j < range.end; ++j) {
      ++counts[from.keys[j] >> shift & (digits - 1)];
    }
  });
  std::int64_t total = 0;
  for (std::int64_t digit = 0; digit < digits; ++digit) {
    for (int part = 0; part < parts; ++part) {
      total += std::exchange(places[part * pitch + digit], total);
    }
  }
  parallel(parts, [=](ThreadPart part) {
    const Range range = part.of(size);
    std::int64_t* next = &places[part.index * pitch];
    for (std::int64_t j = range.begin; j < range.end; ++j) {
      const std::int64_t key = from.keys[j];
      const std::int64_t place = next[key >> shift & (digits - 1)]++;
      to.keys[place] = key;
      to.numbers[place] = from.numbers != nullptr ? from.numbers[j] : j;
    }
  });
}

// Without `has_sign`, a negative element is outside.
std::optional<std::int64_t> first_outside(const Array& index, std::int64_t length, bool has_sign) {
  const Flat flat(index);
  std::atomic<std::int64_t> least = flat.size();
  parallel(parts_for(flat.size() * 8), [&](ThreadPart part) {
    for_each_index_block(
        flat, index.dtype(), part.of(flat.size()),
        [&](std::int64_t first, const std::int64_t* indices, std::int64_t count) {
          if (least < first || all_within(indices, count, has_sign ? -length : 0, length - 1))
            return;
          const std::int64_t* bad = std::find_if(indices, indices + count, [=](std::int64_t at) {
            return has_sign ? is_outside(at, length) : is_outside<std::uint64_t>(at, length);
          });
          if (bad == indices + count) return;
          const std::int64_t found = first + (bad - indices);
          for (std::int64_t seen = least; found < seen;) least.compare_exchange_weak(seen, found);
        });
  });
  return least < flat.size() ? std::optional(least.load()) : std::nullopt;
}

}  // namespace

Pending CpuBackend::find_outside(const Array& index, std::int64_t length) {
  const std::optional<std::int64_t> first = first_outside(index, length, false);
  if (!first || !is_signed(index.dtype())) return first.value_or(none_negative);
  return first_outside(index, length, true).value_or(maybe_negative);
}

void CpuBackend::locate(const Array& index, std::int64_t first, const Array& edges, bool leading,
                        const Array& positions, const Array* cells, const Array* order) {
  const Flat flat(index);
  const std::int64_t length = numbers_of(edges)[edges.size() - 1];
  const auto locate_block = [&](std::int64_t number, const std::int64_t* indices,
                                std::int64_t count) {
    std::int64_t stored[Buffer::size / sizeof(std::int64_t)];
    for (std::int64_t j = 0; order != nullptr && j < count; ++j) {
      stored[j] = stored_position(numbers_of(*order), indices[j], length);
    }
    locate_all(order != nullptr ? stored : indices, count, numbers_of(edges), edges.shape()[0] - 1,
               leading, numbers_of(positions) + (number - first),
               cells != nullptr ? numbers_of(*cells) + (number - first) : nullptr);
  };
  parallel(parts_for(2 * positions.nbytes()), [&](ThreadPart part) {
    const Range range = part.of(positions.size());
    for_each_index_block(flat, index.dtype(), {first + range.begin, first + range.end},
                         locate_block);
  });
}

std::int64_t CpuBackend::sort_scratch(std::int64_t count, std::int64_t bound) {
  const Radix radix(count, bound);
  return (radix.spare + radix.parts * radix.pitch) * item_size(DType::int64);
}

void CpuBackend::sort_in(const Array& scratch, const Array& keys, std::int64_t bound,
                         const Array& sorted, const Array& order) {
  const std::int64_t size = keys.size();
  if (size == 0) return;
  Radix radix(size, bound);
  // Another World may have changed the number of threads since the scratch was sized.
  const std::int64_t room = scratch.size() / item_size(DType::int64) - radix.spare;
  radix.parts = static_cast<int>(std::min<std::int64_t>(radix.parts, room / radix.pitch));
  std::int64_t* const spare = numbers_of(scratch);
  Keyed from{numbers_of(keys), nullptr};
  for (int pass = 0; pass < radix.passes; ++pass) {
    const Keyed to = (radix.passes - pass) % 2 == 1 ? Keyed{numbers_of(sorted), numbers_of(order)}
                                                    : Keyed{spare, spare + size};
    sort_by_digit(from, to, size, pass * radix.bits, radix, spare + radix.spare);
    from = to;
  }
}

void CpuBackend::count_below(const Array& sorted, const Array& to) {
  const std::int64_t* keys = numbers_of(sorted);
  const std::int64_t size = sorted.size();
  std::int64_t* counts = numbers_of(to);
  parallel(parts_for(to.nbytes()), [&](ThreadPart part) {
    const Range range = part.of(to.size());
    std::int64_t below = 0;
    for (std::int64_t k = range.begin; k < range.end; ++k) {
      // The search doubles its step, so it is quick whether each k has few keys or many.
      std::int64_t reach = 1;
      while (below + reach <= size && keys[below + reach - 1] < k) reach *= 2;
      below += count_less(keys + below, std::min(reach - 1, size - below), k);
      counts[k] = below;
    }
  });
}

}  // namespace shardex::detail::cpu
