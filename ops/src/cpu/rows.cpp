#include <bit>

#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/mover.h"

namespace shardex::detail::cpu {
namespace {

void move_range(const RowMover& mover, const Rows& from, const Rows& to, Range rows, Range units) {
  std::int64_t from_scratch[batch_rows];
  std::int64_t to_scratch[batch_rows];
  const bool needs_scratch =
      !mover.from().is_line() || !mover.to().is_line() || from.inner || to.inner;
  for_each_block(rows, needs_scratch ? batch_rows : rows.size(),
                 [&](std::int64_t first, std::int64_t count) {
                   mover.move(side_of(from, mover.from(), first, count, from_scratch),
                              side_of(to, mover.to(), first, count, to_scratch), count, units);
                 });
}

// Moves the rows whose destination belongs to this thread, which keeps their order. Destinations
// are dealt out by a hash, since positions often crowd at one end, and a page or so at a time.
void move_owned(const RowMover& mover, const Rows& from, const std::int64_t* targets, Range rows,
                const RowMover::Share& share) {
  const auto shift = std::bit_width(static_cast<std::uint64_t>(2048 / mover.row_bytes()));
  const std::int64_t* sources = from.positions ? numbers_of(*from.positions) : nullptr;
  const ThreadPart part = share.rows;
  std::int64_t from_at[batch_rows];
  std::int64_t to_at[batch_rows];
  for_each_block(rows, batch_rows, [&](std::int64_t first, std::int64_t length) {
    std::int64_t count = 0;
    for (std::int64_t j = first; j < first + length; ++j) {
      const std::uint64_t hash = static_cast<std::uint32_t>((targets[j] >> shift) * 0x9e3779b9ULL);
      from_at[count] = sources != nullptr ? sources[j] : from.first + j;
      to_at[count] = targets[j];
      count += hash * part.count >> 32 == part.index ? 1 : 0;
    }
    mover.move(mover.from().side(0, from_at, count, from_at),
               mover.to().side(0, to_at, count, to_at), count, share.units);
  });
}

void move_rows(const Rows& from, const Rows& to, std::int64_t count,
               std::optional<Stores> stores = {}) {
  const RowMover mover(from.array, from.axes, to.array, to.axes, count, false, stores);
  mover.share([&](const RowMover::Share& share) {
    move_range(mover, from, to, share.rows.of(count), share.units);
  });
}

}  // namespace

void CpuBackend::copy_rows(const Rows& from, const Rows& to, std::int64_t count) {
  if (count > 0 && to.array.size() > 0) move_rows(from, to, count);
}

void CpuBackend::copy_all(std::span<const RowCopy> copies, std::int64_t output_bytes) {
  for (const auto& [from, to] : copies) {
    if (from.positions || to.positions) {
      move_rows(from, to, (from.positions ? from : to).count(), stores_for(output_bytes));
    } else {
      copy_part(from.array, to.array, output_bytes);
    }
  }
}

void CpuBackend::scatter_rows(const Rows& from, const Rows& to, std::int64_t count, bool add,
                              const Array& /*scratch*/) {
  if (count == 0 || to.array.size() == 0) return;
  const RowMover mover(from.array, from.axes, to.array, to.axes, count, add);
  mover.share([&](const RowMover::Share& share) {
    for_each_unpadded(to, count, [&](Range rows) {
      if (share.rows.count == 1) {
        move_range(mover, from, to, rows, share.units);
      } else {
        move_owned(mover, from, numbers_of(*to.positions), rows, share);
      }
    });
  });
}

void CpuBackend::copy_runs(const Array& from, const Array& to, const RunTable& runs) {
  if (runs.rows == 0 || to.size() == 0) return;
  const std::int64_t* const ends = numbers_of(runs.ends);
  const RowMover mover(from, 1, to, 1, runs.rows);
  mover.share([&](const RowMover::Share& share) {
    const Range mine = share.rows.of(runs.rows);
    std::int64_t run = std::upper_bound(ends, ends + runs.ends.size(), mine.begin) - ends;
    for (std::int64_t row = mine.begin; row < mine.end; row = ends[run++]) {
      const std::int64_t count = std::min(ends[run], mine.end) - row;
      mover.move(mover.from().side(row + numbers_of(runs.from)[run], nullptr, count, nullptr),
                 mover.to().side(row + numbers_of(runs.to)[run], nullptr, count, nullptr), count,
                 share.units);
    }
  });
}

}  // namespace shardex::detail::cpu
