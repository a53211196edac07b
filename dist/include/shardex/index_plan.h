#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "shardex/grad.h"
#include "shardex/tensor.h"

namespace shardex {

namespace detail {
class KeptPlan;
}

struct IndexPlanOptions {
  /// Set it if the positions change between runs. Each run then reads them again, and routes them
  /// without the host. It is the most rows that one rank may ask of any one rank, itself included:
  /// if each of 4 ranks has 1,000 positions, spread evenly, 300 may do. That many travel between
  /// each two ranks in every run, used or not.
  std::optional<std::int64_t> capacity = {};
};

/// An index whose routes are worked out once, for all tensors of one shape and layout, of any
/// dtype. Copies of the handle share the plan.
///
/// Making one and each run are collective. Without a capacity it has its own copy of the index, and
/// a run sends no positions and no counts. A run that is like an earlier one, in dtypes, strides
/// and the value's layout, takes no new memory but for its result. On a GPU it only queues work,
/// unless that is staged through the host, and a CUDA graph can capture it.
class IndexPlan {
 public:
  /// `x` gives the World, the shape and the layout. It is not kept.
  IndexPlan(const Tensor& x, const Index& index, const IndexPlanOptions& options = {});

  /// The layout of the tensors that it indexes.
  [[nodiscard]] const Layout& layout() const;
  /// The layout of what `get` gives. A value in this layout is written without a reshard first.
  [[nodiscard]] const Layout& result_layout() const;

  /// `x[index]`, always in new memory, or else into `out`, which has the result's layout.
  [[nodiscard]] Tensor get(const Tensor& x) const;
  void get(const Tensor& x, const Tensor& out) const;
  /// `x.set(index, value)`.
  void set(const Tensor& x, const Operand& value) const;
  /// `x.accumulate(index, value)`.
  void accumulate(const Tensor& x, const Operand& value) const;

  /// `shardex::get_grad`, on the plan's routes.
  [[nodiscard]] Tensor get_grad(const Operand& grad, const GradOptions& options = {}) const;
  /// `shardex::set_grad`, on the plan's routes.
  [[nodiscard]] WriteGrad<Tensor> set_grad(const Operand& value, const Operand& grad,
                                           const GradOptions& options = {}) const;
  /// `shardex::accumulate_grad`, on the plan's routes.
  [[nodiscard]] WriteGrad<Tensor> accumulate_grad(const Operand& value, const Operand& grad,
                                                  const GradOptions& options = {}) const;

 private:
  std::shared_ptr<detail::KeptPlan> kept_;
};

}  // namespace shardex
