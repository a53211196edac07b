#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "dist/src/index/routes.h"

namespace shardex::detail {

/// How the rows that a mask selects get from their holders to the result, which is cut by `split`.
/// Say that rank 0 holds rows 0 and 2 of the result, and rank 1 rows 1 and 3. Each sends one row to
/// the other. The rows arrive grouped by sender, and are then put in order.
struct Delivery {
  struct Leg {
    int peer;
    std::int64_t selected = 0;  ///< Rows of this rank for the peer's part.
    std::int64_t arrived = 0;   ///< Rows of the peer for this rank's part.
  };

  Split split;
  std::vector<Leg> legs;
  /// One of these leads from the arrivals, in order of sender, to the part.
  std::optional<RunTable> runs = {};
  std::optional<Interleaving> interleaving = {};
};

/// A mask that has gone to the data. Its selected rows stand in row-major order.
class MaskRoutes final : public Routes {
 public:
  /// `mask` broadcasts to the selected axes.
  MaskRoutes(const World& world, Strategy strategy, Operand mask);

  std::vector<Split> splits() override;
  void keep(const Spec& view) override;
  void add_read(CollectiveSchedule& schedule, const Array& piece, const Array& result) override;
  void add_write(CollectiveSchedule& schedule, const WriteMode& mode, const Tensor& target,
                 const Value& value) override;

  /// Stores one row, which `arrange_row` has arranged. That needs no count.
  void add_fill(CollectiveSchedule& schedule, const Tensor& target, const Value& row) const;
  /// Lets a GPU count while the host goes on.
  void start_count();
  /// `select(mask, rows)` adds the steps that fill `rows` with what this rank's part of the mask
  /// selects. They then go to `result`.
  void add_selection(CollectiveSchedule& schedule, const Array& result,
                     const std::function<void(const CountedMask&, const Array&)>& select,
                     const Split& split);

 private:
  /// Each piece's count, as sizes on the dimensions that cut the mask. Its length is the total.
  const Split& counts();
  const std::vector<RowRun>& own_runs();
  const Delivery& delivery(const Split& split);
  [[nodiscard]] Delivery delivery_by_runs(const Split& split);
  [[nodiscard]] Delivery delivery_by_sources(const Split& split);
  void check_count(std::int64_t count, std::int64_t expected) const;
  [[nodiscard]] Array sources_of_rows(const Split& split);
  void add_delivery(CollectiveSchedule& schedule, const Split& split, const Array& selected,
                    const Array& part, bool backwards);
  void add_own_rows(CollectiveSchedule& schedule, const Array& all, const Array& rows);

  std::optional<Operand> given_;  // Gone once it is kept.
  Array piece_;
  std::optional<MaskCount> started_;
  std::optional<CountedMask> own_;
  std::optional<Split> counts_;
  std::optional<std::vector<RowRun>> own_runs_;
  std::optional<Delivery> delivery_;
};

/// Starts to count a mask with nothing pending. The function then gives, for each axis, the
/// coordinates of the true elements, placed as a read through the mask is.
[[nodiscard]] std::function<std::vector<Tensor>()> start_nonzero(const Tensor& mask);

}  // namespace shardex::detail
