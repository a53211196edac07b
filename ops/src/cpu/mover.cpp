#include "ops/src/cpu/mover.h"

#include <cstdlib>

namespace shardex::detail::cpu {
namespace {

// Longer dense stretches stay an axis, so that threads can share one.
constexpr std::int64_t widest_unit = 64 << 10;
// A loop of fewer turns is not worth its call.
constexpr std::int64_t short_loop = 8;

// The bytes, from its base, that a side's positions are scattered over. It is empty unless they
// are so many that fetching all of it in order is quicker.
Range crowded_span(const Side& side, std::int64_t count) {
  if (side.at == nullptr || count < 256 || std::is_sorted(side.at, side.at + count)) return {0, 0};
  const auto [low, high] = std::minmax_element(side.at, side.at + count);
  const auto [begin, end] = std::minmax({*low * side.step, *high * side.step});
  return end - begin <= std::min<std::int64_t>(count * 32, 256 << 10) ? Range{begin, end}
                                                                      : Range{0, 0};
}

void prefetch(const std::byte* base, Range span) {
  for (std::int64_t at = span.begin; at < span.end; at += cache_line) __builtin_prefetch(base + at);
}

}  // namespace

Units::Units(const Array& from, const Array& to, int axes)
    : Units(trailing_walk(axes, from, to), item_size(to.dtype())) {}

Units::Units(const Walk<2>& elements, std::int64_t size) : walk(elements), unit(size) {
  scale(walk, unit);
  for (int axis = 0; axis < walk.ndim; ++axis) {
    auto& [length, strides] = walk.axes[axis];
    if (strides[1] >= 0) continue;
    for (int k = 0; k < 2; ++k) {
      origin[k] += (length - 1) * strides[k];
      strides[k] = -strides[k];
    }
  }
  order_by(walk, 1);

  const auto [length, strides] = walk.axes[0];
  if (strides[0] != unit || strides[1] != unit || length * unit > widest_unit) return;
  unit *= length;
  walk.size /= length;
  if (walk.ndim == 1) {
    walk.axes[0] = {1, {unit, unit}};
  } else {
    std::copy(walk.axes + 1, walk.axes + walk.ndim, walk.axes);
    --walk.ndim;
  }
}

RowMover::RowMover(const Array& from, int from_axes, const Array& to, int to_axes,
                   std::int64_t count, bool add, std::optional<Stores> stores)
    : row_(from, to, to.ndim() - to_axes),
      from_(from, from_axes, row_.unit),
      to_(to, to_axes, row_.unit),
      count_(count),
      add_(add),
      stores_(stores.value_or(stores_for(count * row_bytes()))),
      any_(add ? add_loop(to.dtype()) : copy_loop(row_.unit, stores_)) {
  const Offsets<2> steps = row_.walk.axes[0].strides;
  line_ = add ? any_ : line_loop(row_.unit, steps[0], steps[1], stores_);
  const bool to_interleaved = to_.size() > 1 && std::abs(to_.step()) < steps[1];
  // A broadcast source suits either order.
  const bool from_interleaved = from_.size() == 1 || from_.step() == 0 || steps[0] == 0
                                    ? to_interleaved
                                    : std::abs(from_.step()) < std::abs(steps[0]);
  interleaved_ = (from_interleaved ? 1 : 0) + (to_interleaved ? 1 : 0);
}

RowMover::Share RowMover::share_of(ThreadPart part) const {
  const std::int64_t units = row_.walk.size;
  const std::int64_t plenty = short_loop * part.count;
  if (units >= plenty && (interleaved_ == 2 || count_ < plenty)) return {{0, 1}, part.of(units)};
  return {part, {0, units}};
}

void RowMover::move(const Side& from_rows, const Side& to_rows, std::int64_t count,
                    Range units) const {
  const Side from = from_rows.shifted(row_.origin[0]);
  const Side to = to_rows.shifted(row_.origin[1]);
  if (row_.walk.size == 1) {
    const bool lines = !add_ && from.at == nullptr && to.at == nullptr && count >= short_loop;
    (lines ? line_loop(row_.unit, from.step, to.step, stores_) : any_)(from, to, count, row_.unit);
  } else if (interleaved_ == 0 && row_.walk.axes[0].length >= short_loop) {
    move_along(from, to, count, units);
  } else if (count < short_loop) {
    // The rows share cache lines, so they advance together.
    for_each_block(units, 256, [&](std::int64_t first, std::int64_t length) {
      move_along(from, to, count, {first, first + length});
    });
  } else {
    // Unless both sides prefer this order, the rows in hand must stay in the cache.
    const std::int64_t block = interleaved_ == 2 ? count : 32;
    for_each_block({0, count}, block, [&](std::int64_t first, std::int64_t length) {
      move_across(from.after(first), to.after(first), length, units);
    });
  }
}

// One row after another.
void RowMover::move_along(const Side& from, const Side& to, std::int64_t count, Range units) const {
  const Offsets<2> steps = row_.walk.axes[0].strides;
  const bool dense_sum = add_ && steps[0] == row_.unit && steps[1] == row_.unit;
  for (std::int64_t j = 0; j < count; ++j) {
    for_each_line(row_.walk, units, [&](Offsets<2> at, std::int64_t length) {
      line_({from[j] + at[0], steps[0]}, {to[j] + at[1], steps[1]}, dense_sum ? 1 : length,
            dense_sum ? length * row_.unit : row_.unit);
    });
  }
}

// One unit of every row, then the next.
void RowMover::move_across(const Side& from, const Side& to, std::int64_t count,
                           Range units) const {
  const Offsets<2> steps = row_.walk.axes[0].strides;
  const Range from_span = crowded_span(from, count);
  const Range to_span = crowded_span(to, count);
  for_each_line(row_.walk, units, [&](Offsets<2> at, std::int64_t length) {
    for (std::int64_t k = 0; k < length; ++k) {
      const Side source = from.shifted(at[0] + k * steps[0]);
      const Side target = to.shifted(at[1] + k * steps[1]);
      prefetch(source.base, from_span);
      prefetch(target.base, to_span);
      any_(source, target, count, row_.unit);
    }
  });
}

}  // namespace shardex::detail::cpu
