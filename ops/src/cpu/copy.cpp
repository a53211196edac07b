#include <cstdlib>

#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/mover.h"

namespace shardex::detail::cpu {
namespace {

constexpr std::int64_t short_line = 12;
constexpr std::int64_t tile_bytes = 16 << 10;

// The axis to tile together with the innermost, or 0 if whole lines do well: the one along which
// the source is densest, or the next if lines are short.
int partner_axis(const Units& units) {
  const Walk<2>& walk = units.walk;
  if (walk.ndim == 1 || units.unit >= cache_line) return 0;
  int best = 0;
  const auto reach = [&](int axis) { return std::abs(walk.axes[axis].strides[0]); };
  for (int axis = 1; axis < walk.ndim; ++axis) {
    if (reach(axis) != 0 && reach(axis) < reach(best)) best = axis;
  }
  return best == 0 && walk.axes[0].length < short_line ? 1 : best;
}

void copy_lines(std::byte* from, std::byte* to, const Units& units, Stores stores,
                ThreadPart part) {
  const Offsets<2> steps = units.walk.axes[0].strides;
  const MoveLoop loop = line_loop(units.unit, steps[0], steps[1], stores);
  // The processor does not foresee a source that is read backwards a line at a time.
  const std::int64_t span = -steps[0] * units.walk.axes[0].length;
  const bool fetches_ahead = units.walk.ndim > 1 && span > 0 && span <= 2 * tile_bytes &&
                             -steps[0] <= cache_line && units.walk.size * -steps[0] > 1 << 20;
  for_each_line(units.walk, part.of(units.walk.size), [&](Offsets<2> at, std::int64_t count) {
    if (fetches_ahead) {
      const std::byte* next = from + at[0] + units.walk.axes[1].strides[0];
      for (std::int64_t back = span; back > 0; back -= cache_line) __builtin_prefetch(next - back);
    }
    loop({from + at[0], steps[0]}, {to + at[1], steps[1]}, count, units.unit);
  });
}

// One tile, of the innermost axis `a` and its partner `b`.
void copy_tile(std::byte* from, std::byte* to, WalkAxis<2> a, WalkAxis<2> b, std::int64_t unit,
               Stores stores) {
  if (a.strides[1] == unit && b.strides[0] == unit && std::min(a.length, b.length) * unit >= 16) {
    if (const TransposeLoop transpose = transpose_loop(unit)) {
      // Rows that are a power of two apart evict each other, so each is read or written in one go.
      alignas(cache_line) std::byte rows[tile_bytes];
      alignas(cache_line) std::byte columns[tile_bytes];
      const std::int64_t row = b.length * unit;
      const std::int64_t column = a.length * unit;
      const Side source =
          row > cache_line && a.strides[0] != row ? Side{rows, row} : Side{from, a.strides[0]};
      const Side target = column > cache_line && b.strides[1] != column ? Side{columns, column}
                                                                        : Side{to, b.strides[1]};
      if (source.base == rows) copy_loop(row)({from, a.strides[0]}, source, a.length, row);
      transpose(source.base, source.step, target.base, target.step, a.length, b.length);
      if (target.base == columns) {
        copy_loop(column, stores)(target, {to, b.strides[1]}, b.length, column);
      }
      return;
    }
  }
  if (a.length < short_line && a.length < b.length) std::swap(a, b);
  const MoveLoop loop = line_loop(unit, a.strides[0], a.strides[1]);
  for (std::int64_t k = 0; k < b.length; ++k) {
    loop({from + k * b.strides[0], a.strides[0]}, {to + k * b.strides[1], a.strides[1]}, a.length,
         unit);
  }
}

void copy_tiles(std::byte* from, std::byte* to, const Units& units, int partner, Stores stores,
                ThreadPart part) {
  const WalkAxis<2>& a = units.walk.axes[0];
  const WalkAxis<2>& b = units.walk.axes[partner];
  // Near to a square, unless one axis is short.
  const std::int64_t area = tile_bytes / units.unit;
  const std::int64_t side = units.unit <= 2 ? 128 : units.unit <= 8 ? 64 : 16;
  const std::int64_t a_tile = std::min(a.length, std::max(side, area / b.length));
  const std::int64_t b_tile = std::min(b.length, area / a_tile);
  const std::int64_t a_count = (a.length + a_tile - 1) / a_tile;
  const std::int64_t b_count = (b.length + b_tile - 1) / b_tile;

  Walk<2> planes = units.walk;
  planes.axes[0].length = planes.axes[partner].length = 1;
  planes.size /= a.length * b.length;
  const Range tiles = part.of(planes.size * a_count * b_count);
  for (std::int64_t tile = tiles.begin; tile < tiles.end; ++tile) {
    const std::int64_t a_first = tile % a_count * a_tile;
    const std::int64_t b_first = tile / a_count % b_count * b_tile;
    Offsets<2> at = planes.offsets(tile / a_count / b_count);
    for (int k = 0; k < 2; ++k) at[k] += a_first * a.strides[k] + b_first * b.strides[k];
    copy_tile(from + at[0], to + at[1], {std::min(a_tile, a.length - a_first), a.strides},
              {std::min(b_tile, b.length - b_first), b.strides}, units.unit, stores);
  }
}

void copy_units(std::byte* from, std::byte* to, const Units& units, std::int64_t output_bytes) {
  std::byte* source = from + units.origin[0];
  std::byte* target = to + units.origin[1];
  const int partner = partner_axis(units);
  const std::int64_t bytes = units.walk.size * units.unit;
  const Stores stores = stores_for(output_bytes);
  parallel(parts_for(bytes), [&](ThreadPart part) {
    if (partner == 0) {
      copy_lines(source, target, units, stores, part);
    } else {
      copy_tiles(source, target, units, partner, stores, part);
    }
    finish(stores);
  });
}

}  // namespace

void CpuBackend::copy(const Array& from, const Array& to) {
  if (to.size() > 0) copy_part(from, to, to.nbytes());
}

void CpuBackend::copy_part(const Array& from, const Array& to, std::int64_t output_bytes) {
  copy_units(bytes_of(from), bytes_of(to), Units(from, to, to.ndim()), output_bytes);
}

// An Array for the element would allocate, which a step of a schedule must not.
void CpuBackend::fill(const void* element, const Array& to) {
  if (to.size() == 0) return;
  alignas(16) std::byte value[16];
  const int size = item_size(to.dtype());
  std::memcpy(value, element, size);
  static constexpr std::int64_t repeated[max_axes] = {};
  const Walk<2> walk = make_walk<2>(to.shape().data(), to.ndim(), {repeated, strides_from(to, 0)});
  copy_units(value, bytes_of(to), Units(walk, size), to.nbytes());
}

}  // namespace shardex::detail::cpu
