#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "ops/src/array/basic_view.h"
#include "shardex/layout.h"

/// Cutting the copies of a whole model into batches. Everything here is local, needs no data, and
/// is the same on every rank.
///
/// A model has many tensors, but few shapes and layouts. Tensors that are alike are stacked in
/// staging memory and move as one, so the number of messages to plan does not grow with the model.
/// The two jobs of a link must cut alike: a change here needs a new version of its protocol.
namespace shardex::detail {

/// One end of a copy: a box of a tensor.
struct SyncEnd {
  Layout layout;
  DType dtype;
  /// If it has more entries than `shape`, the first ones pick an entry of the leading axes.
  Shape offset;
  Shape shape;
  /// Unless `starts` is empty, a rank's piece is a stretch of its array along `axis`, as in a fused
  /// tensor. There is one start for each position of the mesh.
  int axis = 0;
  Shape starts = {};
};

/// What copies that are alike have in common, such as those of `q_proj` in all 32 layers. Without a
/// source, zeros are written.
struct SyncRoute {
  std::optional<SyncEnd> from;
  SyncEnd to;
};

/// The numbers of a route, a source and a target. Unless `entry` is negative, the target is that
/// entry of the first axis of its array, as one of stacked experts is.
struct SyncCopy {
  int route;
  int source;
  int target;
  int entry;
};

class SyncPlan {
 public:
  /// A box of a route that is small enough for every rank's piece of it to fit the staging memory.
  struct Slab {
    struct End {
      BasicView view;
      Layout layout;
    };

    int route;
    End from;
    End to;
    DType wire;  ///< What it travels as.
  };

  /// So many copies of a slab.
  struct Stack {
    int slab;
    std::int64_t count;
  };

  /// One exchange, which runs `repeats` times, each time on the next copies of its slabs.
  struct Batch {
    std::vector<Stack> stacks;
    std::int64_t repeats;
  };

  struct Traffic {
    /// The bytes that cross ranks for one copy of each route.
    Shape of_routes;
    /// For one run of each batch, and each rank: the bytes sent within its node, received from
    /// there, sent to other nodes, and received from those.
    std::vector<std::vector<std::array<std::int64_t, 4>>> of_batches;
  };

  static constexpr std::int64_t alignment = 256;

  /// No rank stages more than `room` bytes of a batch on either side. Throws if a route or a copy
  /// is not valid among so many ranks.
  SyncPlan(std::vector<SyncRoute> routes, const std::vector<SyncCopy>& copies, int ranks,
           std::int64_t room);

  [[nodiscard]] const std::vector<SyncRoute>& routes() const { return routes_; }
  [[nodiscard]] const std::vector<SyncCopy>& copies_of(int route) const { return copies_[route]; }
  [[nodiscard]] const std::vector<Slab>& slabs() const { return slabs_; }
  /// The slabs of which every rank has what it needs. They are in no batch.
  [[nodiscard]] const std::vector<int>& local_slabs() const { return local_slabs_; }
  [[nodiscard]] const std::vector<Batch>& batches() const { return batches_; }

  /// `nodes` is as for `plan`.
  [[nodiscard]] Traffic traffic(std::span<const int> nodes) const;

 private:
  void cut(int route, const Box& box);
  void make_batches();

  std::vector<SyncRoute> routes_;
  std::vector<std::vector<SyncCopy>> copies_;  // Of each route.
  int ranks_;
  std::int64_t room_;
  std::vector<Slab> slabs_;
  std::vector<int> local_slabs_;
  std::vector<int> crossing_slabs_;
  std::vector<Batch> batches_;
};

/// The view of a box of an end, in the coordinates of that end's own box.
[[nodiscard]] SyncPlan::Slab::End slab_end(const SyncEnd& end, const Box& box);
/// With a new first axis, which is whole.
[[nodiscard]] Layout stacked(const Layout& layout, std::int64_t count);
/// `bytes` as staging memory counts them.
[[nodiscard]] std::int64_t staged_size(std::int64_t bytes);

}  // namespace shardex::detail
