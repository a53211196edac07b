#include <bit>

#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/mover.h"

namespace shardex::detail::cpu {
namespace {

void move_range(const RowMover& mover, const Rows& from, const Rows& to, Range rows, Range units) {
  std::int64_t from_scratch[batch_rows];
  std::int64_t to_scratch[batch_rows];
  const bool needs_scratch = !mover.from().is_line() || !mover.to().is_line();
  for_each_block(rows, needs_scratch ? batch_rows : rows.size(),
                 [&](std::int64_t first, std::int64_t count) {
                   mover.move(side_of(from, mover.from(), first, count, from_scratch),
                              side_of(to, mover.to(), first, count, to_scratch), count, units);
                 });
}

// Moves the rows whose destination belongs to this thread, which keeps their order. Destinations
// are dealt out by a hash, since positions often crowd at one end, and a page or so at a time.
void move_owned(const RowMover& mover, const Rows& from, const std::int64_t* targets,
                std::int64_t total, const RowMover::Share& share) {
  const auto shift = std::bit_width(static_cast<std::uint64_t>(2048 / mover.row_bytes()));
  const std::int64_t* sources = from.positions ? numbers_of(*from.positions) : nullptr;
  const Part part = share.rows;
  std::int64_t from_at[batch_rows];
  std::int64_t to_at[batch_rows];
  for_each_block({0, total}, batch_rows, [&](std::int64_t first, std::int64_t length) {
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
      move_rows(from, to, (from.positions ? from : to).positions->size(), stores_for(output_bytes));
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
    if (share.rows.count == 1) {
      move_range(mover, from, to, {0, count}, share.units);
    } else {
      move_owned(mover, from, numbers_of(*to.positions), count, share);
    }
  });
}

void CpuBackend::copy_runs(const Array& from, const Array& to, std::span<const RowRun> runs) {
  if (runs.empty() || to.size() == 0) return;
  std::int64_t total = 0;
  for (const RowRun& run : runs) total += run.length;
  const RowMover mover(from, 1, to, 1, total);
  mover.share([&](const RowMover::Share& share) {
    const Range mine = share.rows.of(total);
    std::int64_t before = 0;
    for (const RowRun& run : runs) {
      const std::int64_t skip = std::max<std::int64_t>(mine.begin - before, 0);
      const std::int64_t count = std::min(run.length, mine.end - before) - skip;
      before += run.length;
      if (count <= 0) continue;
      mover.move(mover.from().side(run.from + skip, nullptr, count, nullptr),
                 mover.to().side(run.to + skip, nullptr, count, nullptr), count, share.units);
    }
  });
}

}  // namespace shardex::detail::cpu
