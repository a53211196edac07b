#pragma once

#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "dist/src/index/indexing.h"
#include "shardex/index_plan.h"

namespace shardex::detail {

/// What an IndexPlan keeps: the routes of an index into one layout, and the schedules that have
/// run on them. Everything here is a part of a collective call.
class KeptPlan {
 public:
  KeptPlan(const Tensor& x, const Index& index, std::optional<std::int64_t> capacity);

  [[nodiscard]] const World& world() const { return world_; }
  [[nodiscard]] const Layout& source() const { return source_; }
  [[nodiscard]] const Layout& result() const { return *result_; }
  [[nodiscard]] const Resolved& index() const { return index_; }
  /// Of the broadcast index.
  [[nodiscard]] std::int64_t entries() const;
  /// What tells its runs from those of other plans, and the arrays that they read again.
  void describe(Description& description) const;

  /// Into `out`, or else new memory.
  Tensor get(const Tensor& x, const Tensor* out);
  /// With `own_parts`, each replica writes only the entries that it read, which leaves a gradient
  /// as a pending sum.
  void write(const WriteMode& mode, const Tensor& x, const Operand& value, bool own_parts = false);
  /// Writes `numbers`, one for each entry of the index, to the selected axes, and reads them back.
  [[nodiscard]] Tensor echo(const Tensor& numbers);
  /// The mesh dimensions on which those replicas differ.
  [[nodiscard]] std::vector<int> divided_dims() const;

 private:
  /// What two runs have in common if they can share a schedule, beside the form of their memory.
  struct Kind {
    const Routes* routes;
    bool accumulate = false;
    bool exact = false;
    std::optional<Layout> value = {};  ///< None for a read.

    bool operator==(const Kind&) const = default;
  };
  struct Recorded {
    Kind kind;
    std::unique_ptr<CollectiveSchedule> schedule;
    bool captured = false;  ///< Then a graph may use its memory at any time.
  };

  void check_fit(const Tensor& x, const Layout& expected, std::string_view what) const;
  /// It gets the two tensors of a run, in the memory of the schedule's operands.
  using Recorder = std::function<void(CollectiveSchedule&, const Tensor&, const Tensor&)>;
  void run(const Kind& kind, const Tensor& x, const Tensor& other, const Recorder& record);

  World world_;
  Layout source_;
  Resolved index_;  // Its selectors have data only if they are read again.
  Index outline_;   // The index as it was given, with Specs for arrays.
  std::shared_ptr<Routes> reads_;
  std::shared_ptr<Routes> writes_;
  std::optional<Layout> result_;
  std::int64_t serial_ = 0;
  std::list<Recorded> recorded_;  // The latest to run is first.
};

}  // namespace shardex::detail
