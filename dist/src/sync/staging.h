#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "dist/src/sync/sync_plan.h"
#include "ops/src/array/backend.h"

namespace shardex::detail {

/// One rank's arrays by the numbers of a plan, with nothing for a tensor that it has no part of.
using SyncArrays = std::vector<std::optional<Array>>;

/// One rank's local work in a sync: casts and copies between its arrays and two staging buffers.
/// The exchanges see only those buffers, so other arrays need no new plan. Everything is local.
class SyncStaging {
 public:
  /// This rank's pieces of a stack on both sides. They are empty where it has none.
  struct Staged {
    Array from;
    Array to;
    /// The range of axis 1 of `from` that this rank sends. Replicas share the sending, so each
    /// casts and stages only that much.
    std::int64_t first_read = 0;
    std::int64_t end_read = INT64_MAX;
  };

  SyncStaging(std::shared_ptr<const SyncPlan> plan, int rank, const Device& device);

  /// For each stack of a batch.
  [[nodiscard]] std::vector<Staged>& staged(std::size_t batch) { return staged_[batch]; }
  /// The memory that it holds.
  [[nodiscard]] std::int64_t bytes() const;

  /// Uses these arrays from now on, and keeps them alive. Throws if they do not fit the plan.
  void bind(const SyncArrays& sources, const SyncArrays& targets);
  void unbind();

  // These allocate nothing. A step is one run of a batch, counted over all batches.

  void copy_local() { run(local_, output_bytes_); }
  void pack(std::size_t step) { run(packs_.at(step), 0); }
  void unpack(std::size_t step) { run(unpacks_.at(step), output_bytes_); }

 private:
  struct Work {
    struct Cast {
      Array from;
      Array to;
      std::optional<Array> through;  ///< Contiguous memory, if `to` is not.
    };

    std::vector<RowCopy> copies;
    std::vector<Cast> casts;
  };

  [[nodiscard]] std::optional<Array> part(const SyncEnd& end, const SyncPlan::Slab::End& slab,
                                          const SyncArrays& arrays, int number, int entry) const;
  void bind_local(const SyncArrays& sources, const SyncArrays& targets);
  void add(Work& work, Array from, Array to);
  void run(const Work& work, std::int64_t output_bytes) const;

  std::shared_ptr<const SyncPlan> plan_;
  int rank_;
  Device device_;
  std::int64_t buffer_bytes_ = 0;
  std::vector<std::vector<Staged>> staged_;
  std::optional<Array> scratch_;
  Work local_;
  std::vector<Work> packs_;
  std::vector<Work> unpacks_;
  std::int64_t output_bytes_ = 0;
};

/// Two arrays with an element in common, of which the second is a target. Sources are numbered
/// first, and then targets.
[[nodiscard]] std::optional<std::pair<std::size_t, std::size_t>> find_overwritten(
    const SyncArrays& sources, const SyncArrays& targets);

}  // namespace shardex::detail
