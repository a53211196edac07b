#pragma once

#include <vector>

#include "mesh/src/split.h"
#include "ops/src/array/schedule.h"

namespace shardex::detail {

/// New int64 memory for `count` positions.
[[nodiscard]] inline Array position_list(std::int64_t count, const Device& device) {
  return Array::empty({count}, DType::int64, device);
}

/// The parts, one after another. There is at least one.
[[nodiscard]] Array joined(const std::vector<Array>& parts);
/// `list[order]`, for position lists.
[[nodiscard]] Array reordered(const Array& list, const Array& order);
/// The same into `to`, as a step.
void add_reordering(Schedule& schedule, const Array& list, const Array& order, const Array& to);
/// `Backend::sort`, as a step.
void add_sort(Schedule& schedule, const Array& keys, std::int64_t bound, const Array& sorted,
              const Array& order);

/// Entries of a broadcast index: their row-major `numbers`, and the flat `positions` that they
/// name within one cell of the data.
struct Entries {
  Array numbers;
  Array positions;

  [[nodiscard]] std::int64_t size() const { return positions.size(); }
  [[nodiscard]] Entries part(std::int64_t first, std::int64_t count) const;
};

/// Which of the entries that name one row are kept. A read needs the first, a plain write the last,
/// and a sum all of them.
enum class Repeats { all, first, last };

/// Finds where the rows that an index names are held. The splits cut the selected axes into
/// *cells*, which are numbered in row-major order. With 10 rows held as 3, 3, 3 and 1, position 7
/// is in cell 2, at the flat position 1.
///
/// There is one array of positions for each selected axis, and they are broadcast to one shape.
class Locator {
 public:
  Locator(std::vector<Array> arrays, const std::vector<Split>& splits);
  /// For unsharded axes of these lengths, so that only flat positions are needed. The arrays are in
  /// range.
  [[nodiscard]] static Locator whole(std::vector<Array> arrays, const Shape& lengths);
  /// Of a list of flat positions, which may get its values later.
  [[nodiscard]] static Locator list(const Array& positions);
  /// Of every pair from two such lists: see `Rows::inner`.
  [[nodiscard]] static Locator pairs(const Array& outer, const Array& inner, std::int64_t pitch);

  /// The same, for a box of the broadcast index.
  [[nodiscard]] Locator within(const Box& box) const;
  [[nodiscard]] const Device& device() const { return arrays_[0].device(); }
  [[nodiscard]] std::int64_t count() const { return arrays_[0].size(); }
  [[nodiscard]] std::int64_t cells() const { return cells_; }
  /// How many entries are worth locating at a time.
  [[nodiscard]] std::int64_t batch_size() const;

  /// The entries from number `first` on, as many as `positions` has room for.
  void locate(std::int64_t first, const Array& positions, const Array* cells = nullptr) const;
  /// All entries, with those that `repeats` does not keep marked as by `Backend::mark_repeats`.
  void locate_all(const Array& positions, const Array& cells, Repeats repeats, std::int64_t cell,
                  bool inside) const;
  /// The entries of each cell, in ascending order of their numbers. A last group has those that
  /// `repeats` does not keep, outside the cell `spared`, with the numbers of the kept ones for
  /// positions. Waits.
  [[nodiscard]] std::vector<Entries> by_cell(Repeats repeats, std::int64_t spared = -1) const;

 private:
  friend class Batches;
  Locator() = default;

  std::vector<Array> arrays_;
  std::vector<Array> edges_;                  // None if the one array holds flat positions already.
  std::vector<std::optional<Array>> orders_;  // Of the axes that are segmented.
  std::int64_t cells_ = 1;
  std::int64_t most_rows_ = 1;  // Of a cell.
};

/// The flat positions of a Locator of one cell, some at a time, so that only those take memory.
class Batches {
 public:
  Batches(Locator locator, std::int64_t size);

  [[nodiscard]] std::int64_t count() const { return locator_.count(); }
  /// A handle for `load`.
  [[nodiscard]] const Array& list() const { return memory_; }
  /// Turns `list` to the batch that starts at entry `first`, without an allocation.
  void load(std::int64_t first, Array& list) const;

 private:
  Locator locator_;
  Array memory_;
};

/// Picks the entries of one cell out of several Locators. A GPU is waited for once for each batch's
/// worth of entries, and not at all if something else does so before `finish`.
class CellFilter {
 public:
  CellFilter(std::int64_t cell, Repeats repeats) : cell_(cell), repeats_(repeats) {}

  void add(const Locator& locator);
  /// For each that was added, in ascending order of their numbers.
  [[nodiscard]] std::vector<Entries> finish();

 private:
  struct Batch {
    std::size_t locator;
    std::int64_t first;
    Array positions;
    MaskCount kept;
  };
  struct Found {
    std::vector<Array> numbers;
    std::vector<Array> positions;
  };

  void compact_batches();

  std::int64_t cell_;
  Repeats repeats_;
  std::vector<Batch> batches_;
  std::int64_t waiting_ = 0;  // Their entries.
  std::vector<Found> found_;
};

/// Turns numbers within a box of `shape` into numbers within all of it.
[[nodiscard]] Array global_numbers(const Array& numbers, const Box& box, const Shape& shape);
/// The same for the piece of `rank`, which may be segmented.
[[nodiscard]] Array global_numbers(const Array& numbers, const Layout& layout, int rank);

}  // namespace shardex::detail
