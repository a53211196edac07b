// Highway compiles this file once for each instruction set.

#include <array>

#include "ops/src/cpu/loops/loops.h"
#include "ops/src/cpu/loops/word.h"
#include "ops/src/kernels/element.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/cpu/loops/simd_mask.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardex::detail::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

HWY_INLINE const std::uint8_t* as_lanes(const std::byte* memory) {
  return reinterpret_cast<const std::uint8_t*>(memory);
}
HWY_INLINE std::uint8_t* as_lanes(std::byte* memory) {
  return reinterpret_cast<std::uint8_t*>(memory);
}

HWY_INLINE std::uint64_t pack_word(const std::byte* mask) {
  std::uint64_t word = 0;
#if HWY_TARGET == HWY_SCALAR
  // The sum carries each non-zero byte into its top bit, and the product lines those bits up.
  constexpr std::uint64_t low = 0x7f7f7f7f7f7f7f7f;
  for (int k = 0; k < 8; ++k) {
    const auto bytes = load<std::uint64_t>(mask, k);
    const std::uint64_t tops = (((bytes & low) + low) | bytes) & ~low;
    word |= (tops * 0x0002040810204081 >> 56) << (8 * k);
  }
  return word;
#else
  const hn::CappedTag<std::uint8_t, 64> d;
  for (std::size_t k = 0; k < 64; k += hn::Lanes(d)) {
    std::uint64_t zeros = 0;
    hn::StoreMaskBits(d, hn::Eq(hn::LoadU(d, as_lanes(mask + k)), hn::Zero(d)),
                      reinterpret_cast<std::uint8_t*>(&zeros));
    word |= zeros << k;
  }
  return ~word;
#endif
}

std::int64_t pack(const std::byte* mask, std::int64_t count, std::uint64_t* bits) {
  std::int64_t total = 0;
  for (; count >= 64; count -= 64, mask += 64, ++bits) {
    *bits = pack_word(mask);
    total += __builtin_popcountll(*bits);
  }
  if (count == 0) return total;
  std::uint64_t last = 0;
  for (std::int64_t j = 0; j < count; ++j) last |= std::uint64_t{mask[j] != std::byte{0}} << j;
  *bits = last;
  return total + __builtin_popcountll(last);
}

std::int64_t count_set(const std::uint64_t* bits, std::int64_t words) {
  std::int64_t total = 0;
  for (std::int64_t k = 0; k < words; ++k) total += __builtin_popcountll(bits[k]);
  return total;
}

std::int64_t list_set(const std::uint64_t* bits, std::int64_t words, std::int64_t first,
                      std::int64_t* to) {
  std::int64_t count = 0;
  for (std::int64_t k = 0; k < words; ++k, first += 64) {
    for (std::uint64_t word = bits[k]; word != 0; word &= word - 1) {
      to[count++] = first + __builtin_ctzll(word);
    }
  }
  return count;
}

// For each choice of `units` units, made of `parts` lanes each, the lanes that it keeps. Highway's
// own tables are not static, and copying them costs more than compressing does.
template <class Lane, int units, int parts>
alignas(64) constexpr auto kept_lanes = [] {
  std::array<std::array<Lane, std::size_t{units} * parts>, 1 << units> table{};
  for (int choice = 0; choice < 1 << units; ++choice) {
    for (int lane = 0, at = 0; lane < units * parts; ++lane) {
      if ((choice >> (lane / parts) & 1) != 0) table[choice][at++] = lane;
    }
  }
  return table;
}();

// The units that `compress_group` takes at a time.
template <int size>
constexpr int group_units = HWY_TARGET == HWY_SCALAR || size == 16 ? 1
                            : size >= 4 && HWY_TARGET == HWY_AVX3  ? 64 / size
                            : size >= 4 && HWY_TARGET == HWY_AVX2  ? 32 / size
                                                                   : HWY_MIN(8, 16 / size);

// Stores a whole group, with the chosen units first.
template <int size>
HWY_INLINE void compress_group(const std::byte* from, std::uint64_t choice, std::byte* to) {
  constexpr int units = group_units<size>;
  if constexpr (units == 1) {
    std::memcpy(to, from, size);
  } else {
    const hn::CappedTag<std::uint8_t, std::size_t{units} * size> bytes;
    auto group = hn::LoadU(bytes, as_lanes(from));
    if constexpr (units * size == 64) {
      // Compressing in a register avoids the store form, which is slow on some processors.
      const hn::Repartition<Word<size>, decltype(bytes)> d;
      const auto chosen = hn::LoadMaskBits(d, reinterpret_cast<const std::uint8_t*>(&choice));
      group = hn::BitCast(bytes, hn::Compress(hn::BitCast(d, group), chosen));
    } else if constexpr (units * size == 32) {
      const hn::Repartition<std::uint32_t, decltype(bytes)> d;
      const auto& lanes = kept_lanes<std::int32_t, units, size / 4>[choice];
      group = hn::BitCast(
          bytes, hn::TableLookupLanes(hn::BitCast(d, group), hn::SetTableIndices(d, lanes.data())));
    } else {
      const auto& lanes = kept_lanes<std::uint8_t, units, size>[choice];
      group = hn::TableLookupBytes(group, hn::LoadU(bytes, lanes.data()));
    }
    hn::StoreU(group, bytes, as_lanes(to));
  }
}

// With so few bits clear, a word's runs are long enough to copy whole.
HWY_INLINE bool is_nearly_full(std::uint64_t word) { return __builtin_popcountll(~word) <= 3; }

// Calls `body(first, count)` for each run of set bits.
template <class Body>
HWY_INLINE void for_each_run(std::uint64_t word, const Body& body) {
  while (word != 0) {
    const std::uint64_t carried = word + (word & -word);
    const std::int64_t first = __builtin_ctzll(word);
    body(first, (carried != 0 ? __builtin_ctzll(carried) : 64) - first);
    word &= carried;
  }
}

template <int size>
std::int64_t compress(const std::byte* from, const std::uint64_t* bits, std::int64_t count,
                      std::byte* to, std::int64_t room) {
  constexpr int units = group_units<size>;
  std::int64_t kept = 0;
  for (; count > 0; count -= 64, from += std::int64_t{64} * size) {
    std::uint64_t word = *bits++;
    // Sparse words go bit by bit, which also leaves most of the source unread.
    if (count < 64 || kept + 64 > room || __builtin_popcountll(word) * units < 32) {
      for (; word != 0; word &= word - 1) {
        store(load<Word<size>>(from, __builtin_ctzll(word)), to, kept++);
      }
      continue;
    }
    if (size >= 8 && is_nearly_full(word)) {
      for_each_run(word, [&](std::int64_t first, std::int64_t length) {
        std::memcpy(to + kept * size, from + first * size, length * size);
        kept += length;
      });
      continue;
    }
#pragma GCC unroll 8
    for (std::int64_t k = 0; k < 64; k += units, word >>= units) {
      const std::uint64_t choice = word & ((1U << units) - 1);
      compress_group<size>(from + k * size, choice, to + kept * size);
      kept += units == 1 ? choice : __builtin_popcountll(choice);
    }
  }
  return kept;
}

template <int size>
void expand(const std::byte* from, const std::uint64_t* bits, std::int64_t words, std::byte* to) {
  for (; words > 0; --words, to += std::int64_t{64} * size) {
    std::uint64_t word = *bits++;
    if (is_nearly_full(word)) {
      for_each_run(word, [&](std::int64_t first, std::int64_t length) {
        std::memcpy(to + first * size, from, length * size);
        from += length * size;
      });
      continue;
    }
    for (; word != 0; word &= word - 1, from += size) {
      store(load<Word<size>>(from), to, __builtin_ctzll(word));
    }
  }
}

// The choice is made with bits because the compiler would turn `?:` into a masked store, which is
// slow on some processors.
template <int size>
HWY_INLINE void blend_all(Word<size> word, const std::byte* mask, std::byte* to,
                          std::int64_t count) {
  using T = Word<size>;
  SHARDEX_INDEPENDENT
  for (std::int64_t j = 0; j < count; ++j) {
    const T old = load<T>(to, j);
    const auto chosen = static_cast<T>(-static_cast<T>(mask[j] != std::byte{0}));
    store<T>(old ^ ((old ^ word) & chosen), to, j);
  }
}

// Wide units are worth a look at the mask first, which leaves most of them untouched if it is
// sparse.
template <int size>
void blend(const std::byte* value, const std::byte* mask, std::byte* to, std::int64_t count) {
  const auto word = load<Word<size>>(value);
  for (; size >= 4 && count >= 64; count -= 64, mask += 64, to += std::int64_t{64} * size) {
    std::uint64_t bits = pack_word(mask);
    if (size < 16 && __builtin_popcountll(bits) > size) {
      blend_all<size>(word, mask, to, 64);
    } else {
      for (; bits != 0; bits &= bits - 1) store(word, to, __builtin_ctzll(bits));
    }
  }
  blend_all<size>(word, mask, to, count);
}

ExpandLoop choose_expand(int word) {
  return dispatch_size(word, [](auto size) -> ExpandLoop { return expand<size>; });
}

CompressLoop choose_compress(int word) {
  return dispatch_size(word, [](auto size) -> CompressLoop { return compress<size>; });
}

BlendLoop choose_blend(int word) {
  return dispatch_size(word, [](auto size) -> BlendLoop { return blend<size>; });
}

}  // namespace shardex::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardex::detail::cpu {

HWY_EXPORT(pack);
HWY_EXPORT(count_set);
HWY_EXPORT(list_set);
HWY_EXPORT(choose_compress);
HWY_EXPORT(choose_expand);
HWY_EXPORT(choose_blend);

std::int64_t pack_mask(const std::byte* mask, std::int64_t count, std::uint64_t* bits) {
  return HWY_DYNAMIC_DISPATCH(pack)(mask, count, bits);
}

std::int64_t count_bits(const std::uint64_t* bits, std::int64_t words) {
  return HWY_DYNAMIC_DISPATCH(count_set)(bits, words);
}

std::int64_t list_bits(const std::uint64_t* bits, std::int64_t words, std::int64_t first,
                       std::int64_t* to) {
  return HWY_DYNAMIC_DISPATCH(list_set)(bits, words, first, to);
}

CompressLoop compress_loop(int word) { return HWY_DYNAMIC_DISPATCH(choose_compress)(word); }

ExpandLoop expand_loop(int word) { return HWY_DYNAMIC_DISPATCH(choose_expand)(word); }

BlendLoop blend_loop(int word) { return HWY_DYNAMIC_DISPATCH(choose_blend)(word); }

}  // namespace shardex::detail::cpu
#endif
