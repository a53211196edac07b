#pragma once

#include <functional>
#include <optional>

#include "dist/src/world/runtime.h"
#include "shardex/tensor.h"

/// Running plans. Everything here is a part of a collective call.
namespace shardex::detail {

/// Adds the moves that give `to` the value of `from`, of one dtype and with strided pieces. Those
/// that fold nothing go into `moves`, which the schedule has already. What replicas pass on within
/// a node is read from `to`, and has arrived too by the end of that exchange. `keep` may put
/// another array for a part of `from`. Local.
void add_moves(CollectiveSchedule& schedule, Exchange& moves, const Tensor& from, const Tensor& to,
               const std::function<Array(Array)>& keep = {}, Cargo cargo = Cargo::data);

/// The copy from a scattered view to `dense`, which has its layout. None without a piece. Local.
[[nodiscard]] std::optional<RowCopy> gathering(const Tensor& view, const Tensor& dense);
/// `x` itself unless it is scattered, and otherwise a copy. Local.
[[nodiscard]] Tensor strided(const Tensor& x, Schedule& schedule = Schedule::immediate());

/// Gives `to` the value of `from`, which has its shape and dtype and does not overlap it.
void copy_tensor(const Tensor& from, const Tensor& to);
/// The same as steps. Local.
void add_tensor_copy(CollectiveSchedule& schedule, const Tensor& from, const Tensor& to);

/// `x` in new, contiguous memory under `layout`.
[[nodiscard]] Tensor resharded(const Tensor& x, const Layout& layout);
/// `strided(x)` if nothing is pending, and otherwise its value, replicated where it was Partial.
[[nodiscard]] Tensor settled(const Tensor& x);
/// The same, but it has its values once the schedule has run. Local.
[[nodiscard]] Tensor settled(CollectiveSchedule& schedule, const Tensor& x);

/// This rank's piece of `x` broadcast to `layout`, on the World's device. It is a view if the rank
/// has it already, and what is broadcast travels and is stored once.
[[nodiscard]] Array fetch(const Tensor& x, const Layout& layout);
/// The same, but it has its values once the schedule has run. Local.
[[nodiscard]] Array fetch(CollectiveSchedule& schedule, const Tensor& x, const Layout& layout,
                          Cargo cargo = Cargo::data);
/// The first for a mask or positions, whose bytes are tallied as control.
[[nodiscard]] Array fetch_index(const World& world, const Operand& index, const Layout& layout);

}  // namespace shardex::detail
