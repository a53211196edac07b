// Kernels that prepare and follow routes: repeats, interleaved rows, and slots.

#include <bit>
#include <numeric>
#include <vector>

#include "mesh/src/geometry.h"
#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/mover.h"
#include "ops/src/kernels/slots.h"

namespace shardex::detail::cpu {
namespace {

// An open table of entries' numbers plus 1, at most half full. Few keys need no hash.
template <class Slot>
void mark_with(const Array& position_list, const Array& cell_list, const RepeatSearch& search) {
  std::int64_t* const positions = numbers_of(position_list);
  std::int64_t* const cells = numbers_of(cell_list);
  const std::int64_t count = position_list.size();
  const std::int64_t matching = std::count(cells, cells + count, search.cell);
  const std::int64_t searched = search.inside ? matching : count - matching;
  if (searched < 2) return;
  const std::uint64_t slots = std::bit_ceil(static_cast<std::uint64_t>(2 * searched));
  const std::int64_t cell_pitch = search.inside ? 0 : search.rows;
  const bool direct = search.rows <= slots / (search.inside ? 1 : search.cells);
  const std::uint64_t factor = direct ? 1 : 0x9e3779b97f4a7c15;
  const int shift = direct ? 0 : std::countl_zero(slots) + 1;
  const auto home = [&](std::int64_t j) {
    const std::uint64_t key = static_cast<std::uint64_t>(cells[j]) * cell_pitch + positions[j];
    return (key * factor >> shift) & (slots - 1);
  };
  const Array memory =
      Array::zeros({static_cast<std::int64_t>(slots)}, dtype_of<Slot>(), position_list.device());
  Slot* const table = static_cast<Slot*>(memory.data());

  // Listed first, so that no branch guesses which entries count, and their slots can be fetched.
  constexpr std::int64_t ahead = 16;
  std::int64_t listed[batch_rows];
  for_each_block({0, count}, batch_rows, [&](std::int64_t first, std::int64_t length) {
    std::int64_t size = 0;
    for (std::int64_t turn = first; turn < first + length; ++turn) {
      listed[size] = search.keep_last ? count - 1 - turn : turn;
      size += (cells[listed[size]] == search.cell) == search.inside ? 1 : 0;
    }
    for (std::int64_t at = 0; at < size; ++at) {
      if (at + ahead < size) __builtin_prefetch(table + home(listed[at + ahead]));
      const std::int64_t j = listed[at];
      std::uint64_t slot = home(j);
      while (!direct && table[slot] != 0 &&
             (positions[table[slot] - 1] != positions[j] || cells[table[slot] - 1] != cells[j])) {
        slot = (slot + 1) & (slots - 1);
      }
      if (table[slot] == 0) {
        table[slot] = static_cast<Slot>(j + 1);
      } else {
        positions[j] = static_cast<std::int64_t>(table[slot] - 1);
        cells[j] = search.cells;
      }
    }
  });
}

template <class Body>
void with_sources(const Array& sources, const Body& body) {
  if (sources.dtype() == DType::uint8) return body(static_cast<std::uint8_t*>(sources.data()));
  body(static_cast<std::int32_t*>(sources.data()));
}

// The rows that one thread interleaves at a time.
std::int64_t interleaved_tile(std::int64_t sources) {
  return batch_rows * std::max<std::int64_t>(16, sources / 16);
}

// Calls `take(j, source, length)` for rows from one source: eight at once where it can, which
// spares a long stretch its chain of dependent sums.
template <class Source, class Take>
void for_each_stretch(const Source* sources, Range range, const Take& take) {
  constexpr std::int64_t group = 8;
  std::int64_t j = range.begin;
  for (; j + group <= range.end; j += group) {
    if (std::memcmp(sources + j, sources + j + 1, (group - 1) * sizeof(Source)) == 0) {
      take(j, sources[j], std::integral_constant<int, group>());
      continue;
    }
#pragma GCC unroll 8
    for (std::int64_t k = 0; k < group; ++k) {
      take(j + k, sources[j + k], std::integral_constant<int, 1>());
    }
  }
  for (; j < range.end; ++j) take(j, sources[j], std::integral_constant<int, 1>());
}

// Up to so many sources, a pass of vectors for each is quicker than one pass of single rows.
constexpr std::int64_t few_sources = 16;

// Calls `body(source, bits, rows)` with the mask of each source among a batch of rows.
template <class Body>
void for_each_source(const Array& sources, std::int64_t count, std::int64_t first,
                     std::int64_t size, const Body& body) {
  const auto* const batch = static_cast<const std::uint8_t*>(sources.data()) + first;
  std::byte matches[batch_rows];
  std::uint64_t bits[batch_rows / 64];
  for (std::uint8_t source = 0; source < static_cast<std::uint8_t>(count); ++source) {
    for (std::int64_t j = 0; j < size; ++j) matches[j] = std::byte{batch[j] == source};
    body(source, bits, pack_mask(matches, size, bits));
  }
}

bool has_few_sources(const Array& sources, std::int64_t count) {
  return count <= few_sources && sources.dtype() == DType::uint8;
}

}  // namespace

void CpuBackend::mark_repeats(const Array& positions, const Array& cells,
                              const RepeatSearch& search) {
  if (positions.size() < UINT32_MAX) return mark_with<std::uint32_t>(positions, cells, search);
  mark_with<std::uint64_t>(positions, cells, search);
}

// The order has two lines for each tile: where its rows of each source start, and room to count on.
Interleaving CpuBackend::interleaving(const Array& sources, std::int64_t count) {
  const std::int64_t tile = interleaved_tile(count);
  const std::int64_t tiles = ceil_div(sources.size(), tile);
  Interleaving result{sources, Shape(count), Array::zeros({tiles, 2, count}, DType::int64)};
  std::int64_t* const starts = numbers_of(result.order);
  parallel(parts_for(8 * sources.size()), [&](ThreadPart part) {
    const Range range = part.of(sources.size(), tile);
    for_each_block(range, batch_rows, [&](std::int64_t first, std::int64_t size) {
      std::int64_t* const counts = starts + first / tile * 2 * count;
      if (has_few_sources(sources, count)) {
        return for_each_source(sources, count, first, size,
                               [&](int source, auto*, std::int64_t own) { counts[source] += own; });
      }
      with_sources(sources, [&](const auto* source) {
        for_each_stretch(source, {first, first + size},
                         [&](std::int64_t, auto from, int length) { counts[from] += length; });
      });
    });
  });
  std::int64_t total = 0;
  for (std::int64_t source = 0; source < count; ++source) {
    const std::int64_t before = total;
    for (std::int64_t at = 0; at < tiles; ++at) {
      total += std::exchange(starts[at * 2 * count + source], total);
    }
    result.counts[source] = total - before;
  }
  return result;
}

void CpuBackend::interleave(const Array& from, const Interleaving& order, const Array& to,
                            bool backwards) {
  if (to.size() == 0) return;
  const std::int64_t rows = order.sources.size();
  const std::int64_t count = std::ssize(order.counts);
  const std::int64_t tile = interleaved_tile(count);
  const RowMover mover(from, 1, to, 1, rows);
  const Flat& grouped = backwards ? mover.to() : mover.from();
  const Flat& merged = backwards ? mover.from() : mover.to();
  const bool by_masks = has_few_sources(order.sources, count) && mover.rows_are_words() &&
                        grouped.dense(0, rows) != nullptr && merged.dense(0, rows) != nullptr;
  mover.share_rows([&](ThreadPart part, Range units) {
    std::int64_t places[batch_rows];
    for_each_block(part.of(rows, tile), batch_rows, [&](std::int64_t first, std::int64_t size) {
      std::int64_t* const next = numbers_of(order.order) + (first / tile * 2 + 1) * count;
      if (first % tile == 0) std::copy_n(next - count, count, next);
      const auto move_own = [&](int source, const std::uint64_t* bits, std::int64_t own) {
        const auto word = static_cast<int>(merged.unit());
        std::byte* const group = grouped.dense(std::exchange(next[source], next[source] + own), 0);
        if (backwards) {
          compress_loop(word)(merged.dense(first, 0), bits, size, group, own);
        } else {
          expand_loop(word)(group, bits, ceil_div(size, 64), merged.dense(first, 0));
        }
      };
      if (by_masks) return for_each_source(order.sources, count, first, size, move_own);
      with_sources(order.sources, [&](const auto* source) {
        for_each_stretch(source + first, {0, size}, [&](std::int64_t j, auto own, auto length) {
          const std::int64_t start = next[own];
          next[own] = start + length;
          for (int k = 0; k < length; ++k) places[j + k] = start + k;
        });
      });
      const Side listed = grouped.side(0, places, size, places);
      const Side line = merged.side(first, nullptr, size, nullptr);
      mover.move(backwards ? line : listed, backwards ? listed : line, size, units);
    });
  });
}

void CpuBackend::note_outside(const Array& index, std::int64_t axis, std::int64_t length,
                              const Array& fault) {
  const std::int64_t number = find_outside(index, length).get();
  if (number < 0) return;
  Buffer buffer;
  std::int64_t value = 0;
  const std::byte* const element = Flat(index).read(number, 1, buffer);
  if (item_size(index.dtype()) == sizeof value) {
    std::memcpy(&value, element, sizeof value);
  } else {
    cast_loop(index.dtype(), DType::int64)(element, &value, 1);
  }
  *static_cast<Fault*>(fault.data()) = {Fault::outside, value, length, axis};
}

void CpuBackend::fill_slots(const Slots& slots) {
  for (std::int64_t item = 0; item < items_of(slots); ++item) fill_slot(slots, item);
}

void CpuBackend::admit_slots(const Array& faults, const Array& record, const Array& positions,
                             std::int64_t rows, std::int64_t padding) {
  auto* const first = static_cast<Fault*>(faults.data());
  find_fault(first, faults.shape()[0], static_cast<Fault*>(record.data()));
  for (std::int64_t& position : std::span(numbers_of(positions), positions.size())) {
    position = admitted(position, *first, rows, padding);
  }
}

}  // namespace shardex::detail::cpu
