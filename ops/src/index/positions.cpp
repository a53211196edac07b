#include "ops/src/index/positions.h"

#include <algorithm>
#include <numeric>

#include "mesh/src/geometry.h"
#include "ops/src/array/access.h"
#include "ops/src/array/pieces.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

// A host's batch stays in its cache; a GPU's must be worth a launch.
std::int64_t largest_batch(const Device& device) {
  return device.kind() == DeviceKind::cpu ? 1 << 16 : 1 << 21;
}

}  // namespace

Array joined(const std::vector<Array>& parts) {
  if (parts.size() == 1) return parts[0];
  std::int64_t total = 0;
  for (const Array& part : parts) total += part.size();
  Array whole = position_list(total, parts[0].device());
  std::int64_t at = 0;
  for (const Array& part : parts) {
    Backend::of(whole).copy(part, narrow(whole, 0, at, part.size()));
    at += part.size();
  }
  return whole;
}

Array reordered(const Array& list, const Array& order) {
  Array result = position_list(order.size(), list.device());
  add_reordering(Schedule::immediate(), list, order, result);
  return result;
}

void add_reordering(Schedule& schedule, const Array& list, const Array& order, const Array& to) {
  add_row_copy(schedule, {{list, list.ndim(), order}, {to}});
}

void add_sort(Schedule& schedule, const Array& keys, std::int64_t bound, const Array& sorted,
              const Array& order) {
  Backend& backend = Backend::of(keys);
  const Array scratch = schedule.scratch(backend.sort_scratch(keys.size(), bound), keys.device());
  schedule.add([=, &backend] { backend.sort_in(scratch, keys, bound, sorted, order); });
}

Entries Entries::part(std::int64_t first, std::int64_t count) const {
  // Where numbers are not needed there are none.
  return {numbers.size() > 0 ? narrow(numbers, 0, first, count) : numbers,
          narrow(positions, 0, first, count)};
}

Locator::Locator(std::vector<Array> arrays, const std::vector<Split>& splits)
    : arrays_(std::move(arrays)) {
  for (const Split& split : splits) {
    Shape edges(split.intervals() + 1);
    std::int64_t longest = 0;
    for (int interval = 0; interval < split.intervals(); ++interval) {
      edges[interval + 1] = split.edge(interval + 1);
      longest = std::max(longest, split.size(interval));
    }
    edges_.push_back(Array::from(edges));
    if (edges.size() > Backend::few_edges) edges_.back() = edges_.back().to(device());
    orders_.push_back(split.segmented() ? std::optional(stored_order(split).to(device()))
                                        : std::nullopt);
    cells_ *= split.intervals();
    most_rows_ *= longest;
  }
}

// See `RangeCheck::as_checked`.
Locator Locator::whole(std::vector<Array> arrays, const Shape& lengths) {
  if (arrays.size() == 1 && arrays[0].dtype() == DType::uint64 && arrays[0].is_contiguous()) {
    return list(arrays[0]);
  }
  return {std::move(arrays), whole_splits(lengths)};
}

Locator Locator::list(const Array& positions) {
  Locator locator;
  locator.arrays_.push_back(carve(positions, 0, {positions.size()}, DType::int64));
  return locator;
}

// The length of the first axis matters only to negative positions, and lists have none.
Locator Locator::pairs(const Array& outer, const Array& inner, std::int64_t pitch) {
  const Shape shape{outer.size(), inner.size()};
  return whole({restride(outer, 0, shape, {1, 0}), broadcast(inner, shape)}, {1, pitch});
}

Locator Locator::within(const Box& box) const {
  Locator part = *this;
  for (Array& array : part.arrays_) array = window(array, box);
  return part;
}

std::int64_t Locator::batch_size() const { return std::min(count(), largest_batch(device())); }

void Locator::locate(std::int64_t first, const Array& positions, const Array* cells) const {
  for (std::size_t axis = 0; axis < arrays_.size(); ++axis) {
    Backend::of(device()).locate(arrays_[axis], first, edges_[axis], axis == 0, positions, cells,
                                 orders_[axis] ? &*orders_[axis] : nullptr);
  }
}

void Locator::locate_all(const Array& positions, const Array& cells, Repeats repeats,
                         std::int64_t cell, bool inside) const {
  locate(0, positions, &cells);
  if (repeats == Repeats::all) return;
  Backend::of(device()).mark_repeats(positions, cells,
                                     {cells_, most_rows_, cell, inside, repeats == Repeats::last});
}

std::vector<Entries> Locator::by_cell(Repeats repeats, std::int64_t spared) const {
  Backend& backend = Backend::of(device());
  const Array positions = position_list(count(), device());
  const Array numbers = position_list(count(), device());
  const Array starts = position_list(cells_ + 2, device());
  const Array cells = position_list(count(), device());
  locate_all(positions, cells, repeats, spared, false);
  {
    const Array sorted = position_list(count(), device());
    backend.sort(cells, cells_ + 1, sorted, numbers);
    backend.count_below(sorted, starts);
  }
  const Entries all{numbers, cells};  // Whose memory is free now.
  add_reordering(Schedule::immediate(), positions, numbers, all.positions);
  const Shape edges = starts.to_vector<std::int64_t>();
  std::vector<Entries> result;
  for (std::int64_t cell = 0; cell <= cells_; ++cell) {
    result.push_back(all.part(edges[cell], edges[cell + 1] - edges[cell]));
  }
  return result;
}

Batches::Batches(Locator locator, std::int64_t size)
    : locator_(std::move(locator)),
      memory_(locator_.edges_.empty() ? narrow(locator_.arrays_[0], 0, 0, size)
                                      : position_list(size, locator_.device())) {}

void Batches::load(std::int64_t first, Array& list) const {
  ArrayAccess::shape(list)[0] = std::min(memory_.size(), count() - first);
  if (locator_.edges_.empty()) {
    ArrayAccess::data(list) = static_cast<std::int64_t*>(memory_.data()) + first;
  } else {
    locator_.locate(first, list);
  }
}

void CellFilter::add(const Locator& locator) {
  const Device& device = locator.device();
  Backend& backend = Backend::of(device);
  const Array wanted = Array::full({}, cell_, DType::int64, device);
  found_.push_back({{position_list(0, device)}, {position_list(0, device)}});
  const bool searches = repeats_ != Repeats::all;
  const std::int64_t batch = searches ? locator.count() : locator.batch_size();
  for (std::int64_t first = 0; first < locator.count(); first += batch) {
    const std::int64_t size = std::min(batch, locator.count() - first);
    if (waiting_ + size > largest_batch(device)) compact_batches();
    const Array positions = position_list(size, device);
    const Array cells = position_list(size, device);
    const Array matches = Array::empty({size}, DType::bool_, device);
    if (searches) {
      locator.locate_all(positions, cells, repeats_, cell_, true);
    } else {
      locator.locate(first, positions, &cells);
    }
    backend.binary(BinaryOp::equal, cells, broadcast(wanted, {size}), matches);
    batches_.push_back({found_.size() - 1, first, positions, backend.start_count(matches)});
    waiting_ += size;
  }
}

void CellFilter::compact_batches() {
  for (const auto& [locator, first, all, count] : batches_) {
    auto& [numbers, positions] = found_[locator];
    const CountedMask kept = count.get();
    Backend& backend = Backend::of(all);
    backend.coordinates(kept, 0, first,
                        numbers.emplace_back(position_list(kept.count, all.device())));
    backend.compact(all, kept, positions.emplace_back(position_list(kept.count, all.device())));
  }
  batches_.clear();
  waiting_ = 0;
}

std::vector<Entries> CellFilter::finish() {
  compact_batches();
  std::vector<Entries> entries;
  for (const auto& [numbers, positions] : found_) {
    entries.push_back({joined(numbers), joined(positions)});
  }
  return entries;
}

Array global_numbers(const Array& numbers, const Box& box, const Shape& shape) {
  const Device& device = numbers.device();
  const Shape strides = row_major_strides(shape);
  Backend& backend = Backend::of(device);
  const std::int64_t start =
      std::inner_product(box.offset.begin(), box.offset.end(), strides.begin(), std::int64_t{0});
  Array result = Array::full({numbers.size()}, start, DType::int64, device);
  if (restride(result, 0, box.shape, strides).is_contiguous()) {
    backend.binary(BinaryOp::add, result, numbers, result);
    return result;
  }
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Array term = ramp(box.shape, axis, 0, strides[axis], device);
    backend.binary(BinaryOp::add, result, reordered(term, numbers), result);
  }
  return result;
}

Array global_numbers(const Array& numbers, const Layout& layout, int rank) {
  if (!layout.segmented()) return global_numbers(numbers, *layout.box(rank), layout.shape());
  const Shape strides = row_major_strides(layout.shape());
  Array result = Array::zeros({numbers.size()}, DType::int64, numbers.device());
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    const Array term = coordinates_in(layout, rank, axis, strides[axis], numbers.device());
    Backend::of(result).binary(BinaryOp::add, result, reordered(term, numbers), result);
  }
  return result;
}

}  // namespace shardex::detail
