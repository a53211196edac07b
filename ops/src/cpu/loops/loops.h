#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "shardex/dtype.h"

/// Says that no iteration of the next loop reads what an earlier one wrote.
#ifdef __clang__
#define SHARDEX_INDEPENDENT
#else
#define SHARDEX_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace shardex {
enum class ReduceOp;
namespace detail {
enum class BinaryOp;
}
}  // namespace shardex

/// The innermost loops of the host, which know neither shapes nor threads. Each function here
/// returns the loop for its arguments and the best instruction set of the processor.
namespace shardex::detail::cpu {

inline constexpr std::int64_t cache_line = 64;

/// The Highway target in use.
[[nodiscard]] std::int64_t simd_target();

// Moving.

/// Where one side of a move has its units: unit j is at `base + (at ? at[j] : j) * step`.
struct Side {
  std::byte* base;
  std::int64_t step;
  const std::int64_t* at = nullptr;

  [[nodiscard]] std::byte* operator[](std::int64_t j) const {
    return base + (at != nullptr ? at[j] : j) * step;
  }
  /// Without its first `count` units.
  [[nodiscard]] Side after(std::int64_t count) const {
    return at != nullptr ? Side{base, step, at + count} : Side{base + count * step, step};
  }
  [[nodiscard]] Side shifted(std::int64_t bytes) const { return {base + bytes, step, at}; }
};

/// Copies or adds `count` units of `unit` bytes, in order.
using MoveLoop = void (*)(const Side& from, const Side& to, std::int64_t count, std::int64_t unit);

/// Whether wide stores bypass the caches, which saves reading what they replace.
enum class Stores { cached, streaming };

/// An output too large to stay in a cache is streamed.
constexpr Stores stores_for(std::int64_t bytes) {
  return bytes >= 16 << 20 ? Stores::streaming : Stores::cached;
}
/// Each thread calls this after its stores, so that other threads see them.
void finish(Stores stores);

/// Copies between any sides.
[[nodiscard]] MoveLoop copy_loop(std::int64_t unit, Stores stores = Stores::cached);
/// What `copy_loop` gives for wide units that are streamed.
[[nodiscard]] MoveLoop stream_loop();
/// Copies between sides that have these steps and no `at`.
[[nodiscard]] MoveLoop line_loop(std::int64_t unit, std::int64_t from_step, std::int64_t to_step,
                                 Stores stores = Stores::cached);
/// Adds between any sides.
[[nodiscard]] MoveLoop add_loop(DType dtype);

/// Turns `rows` dense rows of `columns` units into `columns` dense rows. Pitches are in bytes, and
/// the rows of both sides are at least 16 bytes long.
using TransposeLoop = void (*)(const std::byte* from, std::int64_t from_pitch, std::byte* to,
                               std::int64_t to_pitch, std::int64_t rows, std::int64_t columns);
/// Null if there is none for this unit.
[[nodiscard]] TransposeLoop transpose_loop(std::int64_t unit);

/// Whether a unit is as wide as the elements of some dtype.
constexpr bool is_word(std::int64_t unit) { return unit <= 16 && (unit & (unit - 1)) == 0; }

// Masks, packed into words of 64 bits with the first element in the lowest.

/// Packs `count` bools, padding the last word with zeros, and returns how many are true.
std::int64_t pack_mask(const std::byte* mask, std::int64_t count, std::uint64_t* bits);
[[nodiscard]] std::int64_t count_bits(const std::uint64_t* bits, std::int64_t words);
/// Lists the numbers of the set bits, from `first` for the lowest, and returns how many they are.
std::int64_t list_bits(const std::uint64_t* bits, std::int64_t words, std::int64_t first,
                       std::int64_t* to);

/// Copies those of `count` dense units whose bit is set, and returns how many they are. It may
/// overwrite all `room` units of `to`, which are at least that many.
using CompressLoop = std::int64_t (*)(const std::byte* from, const std::uint64_t* bits,
                                      std::int64_t count, std::byte* to, std::int64_t room);
[[nodiscard]] CompressLoop compress_loop(int word);

/// The reverse: takes dense units from `from` for those of `to` whose bit is set.
using ExpandLoop = void (*)(const std::byte* from, const std::uint64_t* bits, std::int64_t words,
                            std::byte* to);
[[nodiscard]] ExpandLoop expand_loop(int word);

/// Stores `value` in those of `count` dense units whose byte of `mask` is not zero.
using BlendLoop = void (*)(const std::byte* value, const std::byte* mask, std::byte* to,
                           std::int64_t count);
[[nodiscard]] BlendLoop blend_loop(int word);

// Positions.

/// True only if every index is from `low` to `high`, and then always unless those are 2^63 apart.
[[nodiscard]] bool all_within(const std::int64_t* indices, std::int64_t count, std::int64_t low,
                              std::int64_t high);
/// `Backend::locate` for a block that stays in the cache.
void locate_all(const std::int64_t* indices, std::int64_t count, const std::int64_t* edges,
                std::int64_t intervals, bool leading, std::int64_t* positions, std::int64_t* cells);

// Arithmetic, on dense elements unless it takes sides.

/// Returns the `cast_warnings` of all elements.
using CastLoop = int (*)(const void* from, void* to, std::int64_t count);
[[nodiscard]] CastLoop cast_loop(DType from, DType to);
/// For casts from float32 or float64, or to float32. To save build time, the others have one
/// instruction set only.
[[nodiscard]] CastLoop float_cast_loop(DType from, DType to);

/// `add_promoted` for `count` elements, in order. Returns their warnings.
using PromotedLoop = int (*)(const Side& from, const Side& to, std::int64_t count);
[[nodiscard]] PromotedLoop promoted_loop(DType from, DType to);

/// `to` may be exactly `a`.
using BinaryLoop = void (*)(const void* a, const void* b, void* to, std::int64_t count);
[[nodiscard]] BinaryLoop binary_loop(BinaryOp op, DType dtype);
/// The same for the operations after `add`.
[[nodiscard]] BinaryLoop arithmetic_loop(BinaryOp op, DType dtype);
/// One step of a fold other than avg.
[[nodiscard]] BinaryLoop combine_loop(ReduceOp op, DType dtype);

/// Averages `terms` arrays that are `stride` elements apart. `to` may be exactly the first.
using AverageLoop = void (*)(const void* from, std::int64_t terms, std::int64_t stride, void* to,
                             std::int64_t count);
[[nodiscard]] AverageLoop average_loop(DType dtype);

}  // namespace shardex::detail::cpu
