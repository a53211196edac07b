#include "ops/src/cuda/tiles.h"

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace shardex::detail::cuda {
namespace {

constexpr int source = 0;
constexpr int target = 1;
/// Memory moves in sectors, so neighbours that are further apart gain nothing from a tile.
constexpr std::int64_t sector_bytes = 32;
constexpr std::int64_t cache_line_bytes = 128;
constexpr std::int64_t tile_bytes = Tiles::most_vectors * vector_bytes;
/// A smaller tile would leave most of its block idle, and the cache serves it as well.
constexpr std::int64_t smallest_tile_bytes = 1024;

WalkAxis<2> take_axis(Walk<2>& walk, WalkAxis<2>* axis) {
  const WalkAxis<2> taken = *axis;
  std::copy(axis + 1, walk.axes + walk.ndim--, axis);
  walk.size /= taken.length;
  return taken;
}

// Along `first`, and if that is short, along an axis of `rest` that continues it on that side.
std::optional<Tiles::Direction> direction(const WalkAxis<2>& first, Walk<2>& rest, int side) {
  const std::int64_t stride = first.strides[side];
  WalkAxis<2> second{1, {}};
  WalkAxis<2>* const end = rest.axes + rest.ndim;
  WalkAxis<2>* const next = std::find_if(rest.axes, end, [&](const auto& axis) {
    return axis.strides[side] == first.length * stride;
  });
  if (next != end && first.length * std::abs(stride) < cache_line_bytes) {
    second = take_axis(rest, next);
  }
  if (first.length * second.length >= compact_words) return std::nullopt;
  return Tiles::Direction{.stride = stride,
                          .strides_across = {first.strides[1 - side], second.strides[1 - side]},
                          .first_length = Divisor::of(first.length),
                          .length = static_cast<std::uint32_t>(first.length * second.length)};
}

// Whether `own` is short, and the next one of its kind follows it.
bool joins(const Tiles::Direction& own, const Tiles::Direction& other, std::int64_t cell) {
  return own.stride == cell && own.length * cell < cache_line_bytes / 2 &&
         other.first_length.value == other.length && other.strides_across[0] == own.length * cell;
}

// As many as there is room for, in whole vectors unless that is all of them.
std::uint32_t fitted(std::uint32_t length, std::int64_t room) {
  return static_cast<std::uint32_t>(length <= room ? length : room / vector_bytes * vector_bytes);
}

// A square, unless one direction is short and leaves more room to the other.
void choose_extents(Tiles& tiles, std::int64_t cell) {
  Tiles::Direction& lines = tiles.lines;
  Tiles::Direction& runs = tiles.runs;
  const std::int64_t side = std::int64_t{1}
                            << (std::bit_width(std::uint64_t(tile_bytes / cell)) - 1) / 2;
  const std::int64_t line_room = Tiles::most_vectors / std::min<std::int64_t>(runs.length, side);
  lines.extent = fitted(lines.length, line_room * vector_bytes / cell);
  const std::int64_t line_bytes = lines.extent * cell;
  tiles.pitch = static_cast<std::uint32_t>(
      lines.joined ? line_bytes : divide_up(line_bytes, vector_bytes) * vector_bytes);
  runs.extent = fitted(runs.length, tile_bytes / tiles.pitch);
  for (Tiles::Direction* one : {&lines, &runs}) {
    one->tiles = Divisor::of(divide_up(one->length, one->extent));
  }
}

// Says where the words of a run lie in shared memory.
void choose_hops(Tiles& tiles, std::uint32_t width) {
  const std::uint32_t vector_words = vector_bytes / width;
  const std::uint32_t pitch = tiles.pitch;
  const auto set = [&](std::uint32_t period, std::uint32_t leap, std::uint32_t hop) {
    tiles.period = Divisor::of(period);
    tiles.leap = leap;
    tiles.hop = hop;
  };
  if (tiles.cell_words > 1) return set(tiles.cell_words, pitch, width);
  if (tiles.runs.joined) return set(tiles.runs.length, width, pitch);
  // Neighbouring threads read lines that are a vector's words apart. An odd number of vectors
  // between those puts them in different banks.
  const bool fits = tiles.runs.extent / vector_words <= Tiles::shared_vectors - Tiles::most_vectors;
  if (fits && !tiles.lines.joined && vector_words * pitch / vector_bytes % 2 == 0) {
    tiles.skew = vector_bytes;
  }
  set(vector_words, vector_words * pitch + tiles.skew, pitch);
}

}  // namespace

std::optional<Tiles> Tiles::of(const char* to, const Walk<2>& walk, int width) {
  if (walk.ndim < 2) return std::nullopt;
  Tiles tiles{.cell_words = 1, .outer = walk};
  Walk<2>& rest = tiles.outer;
  if (const auto& [length, strides] = walk.axes[0]; strides[0] == width && strides[1] == width) {
    if (length * width >= sector_bytes) return std::nullopt;
    tiles.cell_words = static_cast<std::uint32_t>(take_axis(rest, rest.axes).length);
  }
  const std::int64_t cell = std::int64_t{tiles.cell_words} * width;
  const WalkAxis<2> written = take_axis(rest, rest.axes);
  const auto reach = [](const WalkAxis<2>& axis) {
    return axis.strides[source] == 0 ? INT64_MAX : std::abs(axis.strides[source]);
  };
  WalkAxis<2>* closest =
      std::min_element(rest.axes, rest.axes + rest.ndim,
                       [&](const auto& a, const auto& b) { return reach(a) < reach(b); });
  if (rest.ndim == 0 ||
      reach(*closest) >= std::min(sector_bytes, std::abs(written.strides[source]))) {
    return std::nullopt;
  }
  const WalkAxis<2> read = take_axis(rest, closest);
  if (tiles.cell_words > 1 && (read.strides[source] != cell || written.strides[target] != cell)) {
    return std::nullopt;
  }
  const std::optional<Direction> runs = direction(written, rest, target);
  const std::optional<Direction> lines = direction(read, rest, source);
  if (!runs || !lines || std::int64_t{runs->length} * lines->length * cell < smallest_tile_bytes) {
    return std::nullopt;
  }
  if (rest.ndim == 0) rest.axes[rest.ndim++] = {1, {}};

  tiles.lines = *lines;
  tiles.runs = *runs;
  tiles.lines.joined = joins(*lines, *runs, cell);
  tiles.runs.joined = tiles.cell_words == 1 && joins(*runs, *lines, cell);
  choose_extents(tiles, cell);
  choose_hops(tiles, width);

  const std::int64_t cells = std::int64_t{tiles.lines.extent} * tiles.runs.extent;
  tiles.lines.vectors = Divisor::of(
      divide_up((tiles.lines.joined ? cells : tiles.lines.extent) * cell, vector_bytes));
  // A direction with several tiles has them whole vectors apart.
  std::uint64_t stride_bits =
      tiles.runs.joined ? 0 : lines->strides_across[0] | lines->strides_across[1];
  for (const WalkAxis<2>& axis : std::span(rest.axes, rest.ndim))
    stride_bits |= axis.strides[target];
  tiles.runs.vectors = Divisor::of(
      vectors_met(to, stride_bits, (tiles.runs.joined ? cells : tiles.runs.extent) * cell));
  return tiles.count() < compact_words ? std::optional(tiles) : std::nullopt;
}

}  // namespace shardex::detail::cuda
