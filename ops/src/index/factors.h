#pragma once

#include <vector>

#include "ops/src/index/positions.h"
#include "ops/src/index/strategy.h"

namespace shardex::detail {

/// Arrays of positions that are routed together. Usually that is the whole index. An outer index,
/// such as `x[rows[:, None], columns]`, has two factors: 100 rows and 50 columns are routed as 150
/// positions, and not as 5,000 pairs. Everything here is local.
///
/// A factor has all axes of the broadcast index. Those of the other factor have length 1.
class IndexFactor {
 public:
  /// `arrays` are this rank's under `strategy.index`.
  [[nodiscard]] static std::vector<IndexFactor> of(const Strategy& strategy,
                                                   const std::vector<Array>& arrays);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  /// The entries whose rows a rank gets in a read, and gives in a write, as they are stored.
  [[nodiscard]] Box part_of(int rank) const;
  /// Turns numbers within that part into numbers within all entries.
  [[nodiscard]] Array numbered(const Array& numbers, int rank) const;
  /// The cell of the selected axes that a rank holds, and its rows.
  [[nodiscard]] std::int64_t cell_of(int rank) const;
  [[nodiscard]] std::int64_t rows_of(int rank) const;
  /// Of the arrays as they were given.
  [[nodiscard]] const Locator& locator() const { return locator_; }
  /// Of one rank's part. Unless the index is known, that must be this rank.
  [[nodiscard]] Locator locator_of(int rank) const;
  /// `Locator::by_cell` for that part: what the rank asks of each cell.
  [[nodiscard]] std::vector<Entries> asked_by(int rank, Repeats repeats) const;

 private:
  IndexFactor(const Strategy& strategy, const std::vector<Array>& arrays, std::vector<int> selected,
              int first_axis, int end_axis);
  [[nodiscard]] Box projected(Box box) const;

  Layout data_;
  Layout parts_;
  bool known_;
  bool own_cell_stays_;
  std::vector<int> selected_;  // Axes of the data.
  int first_axis_;             // Of the index.
  int end_axis_;
  Shape shape_;
  Locator locator_;
};

/// A piece of the data, with the selected axes of each factor together.
[[nodiscard]] Array in_factor_order(const Strategy& strategy, const Array& piece);

}  // namespace shardex::detail
