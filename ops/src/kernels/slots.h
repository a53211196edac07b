#pragma once

#include <cstdint>

#include "ops/src/array/backend.h"
#include "ops/src/kernels/host_device.h"

/// Routing with a capacity, one item at a time: see `Slots`.
namespace shardex::detail {

/// The items of `Backend::fill_slots`: first the slots, then the entries.
SHARDEX_HOST_DEVICE std::int64_t items_of(const Slots& slots) {
  return slots.cells * slots.capacity + slots.entries;
}

SHARDEX_HOST_DEVICE void fill_slot(const Slots& slots, std::int64_t item) {
  const std::int64_t capacity = slots.capacity;
  if (item < slots.cells * capacity) {
    const std::int64_t cell = item / capacity;
    const std::int64_t at = slots.starts[cell] + item % capacity;
    const bool used = at < slots.starts[cell + 1];
    slots.numbers[item] = used ? slots.order[at] : 0;
    slots.positions[item] = used ? slots.located[slots.order[at]] : -1;
    return;
  }
  const std::int64_t at = item - slots.cells * capacity;
  const std::int64_t cell = slots.sorted[at];
  const std::int64_t place = at - slots.starts[cell];
  slots.slot_of[slots.order[at]] = cell * capacity + (place < capacity ? place : 0);
  if (place == capacity && slots.fault->kind != Fault::outside) {
    *slots.fault = {Fault::overflow, slots.starts[cell + 1] - slots.starts[cell], capacity};
    slots.fault->holder = slots.holders[cell];
  }
}

/// Marks `faults[0]` if any rank has a fault, and keeps the first in an empty `record`.
SHARDEX_HOST_DEVICE void find_fault(Fault* faults, std::int64_t ranks, Fault* record) {
  for (std::int64_t rank = 0; rank < ranks; ++rank) {
    if (faults[rank].kind == Fault::none) continue;
    if (record->kind == Fault::none) {
      *record = faults[rank];
      record->rank = rank;
    }
    faults[0].kind = faults[rank].kind;
    return;
  }
}

SHARDEX_HOST_DEVICE std::int64_t admitted(std::int64_t position, const Fault& verdict,
                                          std::int64_t rows, std::int64_t padding) {
  return verdict.kind == Fault::none && position >= 0 && position < rows ? position : padding;
}

}  // namespace shardex::detail
