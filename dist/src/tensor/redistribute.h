#pragma once

#include <functional>
#include <optional>

#include "dist/src/world/runtime.h"
#include "shardex/tensor.h"

/// Running plans. Everything here is a part of a collective call.
namespace shardex::detail {

/// Adds the messages that give `to` the value of `from`. They have one dtype, and neither is
/// scattered. Local.
///
/// Plain copies join `moves`, an exchange that the schedule has already. A pending reduction gets
/// an exchange of its own. If given, `keep` sees each view of `from` that will be read, and returns
/// the array to read instead, such as a snapshot.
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
/// `fetch` for a mask or positions, whose bytes count as control bytes.
[[nodiscard]] Array fetch_index(const World& world, const Operand& index, const Layout& layout);

}  // namespace shardex::detail
