#pragma once

#include <array>
#include <optional>
#include <vector>

#include "dist/src/index/routes.h"
#include "ops/src/index/factors.h"

namespace shardex::detail {

/// What this rank and one peer, which may be itself, ask of each other for one factor of an index.
/// In `x[ids]`, a rank *asks* for the rows that its part of `ids` names, and *serves* those it
/// holds.
struct Leg {
  int peer;
  /// The entries of this rank's part that name the peer's rows, numbered within the part.
  Entries asked;
  /// The entries of the peer's part that name this rank's rows, numbered within the whole index.
  Entries served;
  std::int64_t count = 0;  ///< Of those, even while they have yet to be sent.
};
/// One for each peer.
using Legs = std::vector<Leg>;

/// The rows that they serve, with the `inner` legs of an outer index.
[[nodiscard]] std::int64_t served_by(const Legs& legs, const Legs* inner = nullptr);

/// Arrays of positions, matched with the ranks that hold the rows which they name. Whatever works
/// out routes throws if a position is out of range, and waits once for a GPU for each factor.
class PositionRoutes final : public Routes {
 public:
  PositionRoutes(const World& world, Strategy strategy, const Listed& listed);

  std::vector<Split> splits() override { return splits_of(*strategy().parts); }
  void keep(const Spec& view) override;
  void add_read(CollectiveSchedule& schedule, const Array& piece, const Array& result) override;
  /// In position_writes.cpp, as is what follows `add_requests`.
  void add_write(CollectiveSchedule& schedule, const WriteMode& mode, const Tensor& target,
                 const Value& value) override;

 private:
  struct FactorRoutes {
    Legs legs;
    /// Entries that name a row a second time. The row travels once, and is then copied to them.
    /// Here `positions` has the number of the entry for which it travelled.
    Entries repeats;
  };
  class Passes;

  void finish_checks() const;
  /// This rank's part of each array.
  [[nodiscard]] std::vector<Array> own_positions() const;
  [[nodiscard]] const std::vector<IndexFactor>& factors();
  /// One for each factor. Without `numbered`, what is served may lack its numbers.
  [[nodiscard]] const std::vector<FactorRoutes>& routes(Repeats repeats, bool numbered);
  [[nodiscard]] FactorRoutes route_factor(const IndexFactor& factor, Repeats repeats,
                                          bool numbered);
  void swap_counts(Legs& legs) const;
  /// Whether the positions that this rank serves come only with a run.
  [[nodiscard]] bool requests_in_run() const { return !strategy().known && !kept_; }
  /// Adds the steps that send each peer the positions that this rank asks of it. Those that arrive
  /// are stored in `room`, one peer after another, and become the `served` of the legs.
  void add_requests(CollectiveSchedule& schedule, Legs& legs, const Entries& room, bool numbered);

  void add_claimed_write(CollectiveSchedule& schedule, const WriteMode& mode, const Array& piece,
                         const Array& value);
  /// Into how many passes a write is cut, so that no rank gets much more than its share at a time.
  [[nodiscard]] int count_passes(Repeats repeats, std::int64_t row_bytes);
  [[nodiscard]] std::vector<Legs> cut_into_passes(const Legs& legs, int count);

  std::vector<Array> arrays_;  // Under the strategy's layout for the index.
  std::vector<RangeCheck> checks_;
  std::vector<IndexFactor> factors_;
  std::array<std::optional<std::vector<FactorRoutes>>, 3> routes_;  // For each kind of Repeats.
  bool kept_ = false;
  int kept_passes_ = 1;
};

}  // namespace shardex::detail
