#pragma once

#include <optional>

#include "ops/src/cuda/steps.h"

namespace shardex::detail::cuda {

/// A transposing copy, cut into tiles that go through shared memory, so that both sides move in
/// vectors. A tile is *lines* that lie along the source, and it leaves in *runs* that lie along the
/// target. Both are made of *cells*: one word, or the few that are adjacent on both sides.
struct Tiles {
  static constexpr int most_vectors = 1024;
  /// With the gaps that spread a run over the banks.
  static constexpr int shared_vectors = most_vectors + most_vectors / 8;

  /// The direction of the lines or of the runs: one axis, or two that continue each other.
  struct Direction {
    /// The offset of a cell on the other side, in bytes.
    [[nodiscard]] SHARDEX_HOST_DEVICE std::int64_t across(std::uint32_t cell) const {
      const std::uint32_t inner = first_length.divide(cell);
      return inner * strides_across[0] + cell * strides_across[1];
    }

    std::int64_t stride;  ///< From cell to cell on its own side, in bytes.
    std::int64_t strides_across[2];
    Divisor first_length;
    std::uint32_t length;
    std::uint32_t extent;  ///< Of a tile.
    Divisor tiles;
    /// Whether a tile's lines, or runs, are short and follow each other, and so are moved as one.
    bool joined;
    Divisor vectors;  ///< The most of one line or run.
  };

  /// From a walk as for a Job, whose target runs forwards. Nothing unless tiles pay.
  [[nodiscard]] static std::optional<Tiles> of(const char* to, const Walk<2>& walk, int width);

  [[nodiscard]] std::int64_t count() const {
    return std::int64_t{lines.tiles.value} * runs.tiles.value * outer.size;
  }

  Direction lines;
  Direction runs;
  std::uint32_t cell_words;
  /// In shared memory, line `l` starts at byte `l * pitch + l / (the words of a vector) * skew`.
  std::uint32_t pitch;
  std::uint32_t skew;
  /// There, word `w` of a run lies `w / period * leap + w % period * hop` bytes after its first.
  Divisor period;
  std::uint32_t leap;
  std::uint32_t hop;
  Walk<2> outer;  ///< The other axes.
};

}  // namespace shardex::detail::cuda
