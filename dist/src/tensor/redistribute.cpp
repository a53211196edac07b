#include "dist/src/tensor/redistribute.h"

#include <algorithm>

#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/geometry.h"
#include "mesh/src/relayed_plan.h"
#include "ops/src/array/dtypes.h"
#include "ops/src/array/pieces.h"
#include "ops/src/array/views.h"
#include "ops/src/index/rules.h"

namespace shardex::detail {
namespace {

// An array, and the box of the tensor that it holds.
struct Piece {
  Array array;
  std::optional<Box> box;

  [[nodiscard]] Array at(const Plan::Region& part) const {
    std::int64_t offset = 0;
    for (int axis = 0; axis < array.ndim(); ++axis) {
      offset += (part.offset[axis] - box->offset[axis]) * array.strides()[axis];
    }
    return restride(array, offset, {part.shape.begin(), part.shape.end()}, array.strides());
  }
};

RelayedPlan plan_for(Runtime& runtime, const Layout& from, const Layout& to) {
  return relayed_plan(from, to, runtime.rank(), runtime.nodes());
}

// Adds what is not in place already.
void add_step(Exchange& exchange, const Plan& plan, const Plan::Step& step, const Piece& from,
              const Piece& to, const std::function<Array(Array)>& keep = {}) {
  const auto kept = [&](Array part) { return keep ? keep(std::move(part)) : std::move(part); };
  for (const Plan::Send& send : step.sends) exchange.send(send.to, {kept(from.at(send.box))});
  for (const auto& [peers, box] : step.receives) {
    const bool has_own = std::find(peers.begin(), peers.end(), plan.rank) != peers.end();
    Array target = to.at(box);
    if (peers.size() > 1) {
      exchange.fold(*plan.fold_op, {peers.begin(), peers.end()},
                    has_own ? kept(from.at(box)) : Array(), target);
    } else if (!has_own) {
      exchange.receive(peers[0], {std::move(target)});
    } else if (Array own = from.at(box); !same_elements(own, target)) {
      exchange.swap(plan.rank, {kept(std::move(own))}, {std::move(target)});
    }
  }
}

void add_plan(CollectiveSchedule& schedule, Exchange& moves, const RelayedPlan& plan,
              const Piece& from, const Piece& to, const std::function<Array(Array)>& keep,
              Cargo cargo) {
  const auto has_part = [](const Plan::Step& step) {
    return !step.sends.empty() || !step.receives.empty();
  };
  Exchange& first = plan.fold_op ? schedule.add_exchange(cargo) : moves;
  add_step(first, plan, plan.move, from, to, keep);
  if (has_part(plan.share)) add_step(first.then(), plan, plan.share, to, to);
  if (has_part(plan.relay)) add_step(first.then().then(), plan, plan.relay, to, to);
  for (const Plan::Region& box : plan.identity) {
    moves.fill(identity_of(*plan.identity_op, to.array.dtype()), to.at(box));
  }
}

// Whether the layouts alone show that every rank has what it needs, which saves making a plan.
bool stays_in_place(const Layout& from, const Layout& to) {
  if (from.ndim() != to.ndim() || !from.mesh().same_grid(to.mesh())) return false;
  for (int axis = 0; axis < from.ndim(); ++axis) {
    const Split& have = splits_of(from)[axis];
    const Split& need = splits_of(to)[axis];
    const bool whole = !have.sharded() && (have.length == need.length || have.length == 1);
    if (!whole && have != need) return false;
  }
  for (int dim = 0; dim < from.mesh().ndim(); ++dim) {
    const Placement& have = kinds_of(from)[dim];
    const Placement& need = kinds_of(to)[dim];
    const bool has_all =
        std::holds_alternative<Replicate>(have) && !std::holds_alternative<Partial>(need);
    if (!has_all && have != need) return false;
  }
  return true;
}

// The part of a value of `shape` that is broadcast to the piece of `rank`.
std::optional<Box> source_box(const Layout& layout, int rank, const Shape& shape) {
  std::optional<Box> box = stored_box(layout, rank);
  for (std::size_t axis = 0; box && axis < shape.size(); ++axis) {
    if (shape[axis] != 1) continue;
    box->offset[axis] = 0;
    box->shape[axis] = std::min<std::int64_t>(box->shape[axis], 1);
  }
  return box;
}

// `visit(pairing, source, target)` for each pairing. `to` has length 1 where `from` is broadcast.
template <class Visit>
void for_each_paired_piece(const Tensor& from, const Layout& layout, const Array& to, Visit visit) {
  const int rank = from.world().rank();
  for_each_pairing(from.layout(), layout, [&](const Pairing& pairing) {
    visit(pairing,
          Piece{paired_view(from.local(), from.layout(), pairing.from, pairing.stretches, rank),
                stored_box(pairing.from, rank)},
          Piece{paired_view(to, layout, pairing.to, pairing.stretches, rank),
                source_box(pairing.to, rank, pairing.from.shape())});
  });
}

// Memory for the box that a plan fills. If the rank has it already, it is taken out of the plan.
Array destination(Plan& plan, const Piece& from, const Box& box, const Device& device) {
  const DType dtype = from.array.dtype();
  const std::vector<Plan::Receive>& receives = plan.move.receives;
  if (receives.size() == 1 && box == receives[0].box && receives[0].only_from(plan.rank)) {
    Array own = from.at(receives[0].box);
    plan.move.receives.clear();
    return own;
  }
  if (plan.identity.size() == 1 && box == plan.identity[0]) {
    plan.identity.clear();
    return broadcast(identity_of(*plan.identity_op, dtype), box.shape);
  }
  return Array::empty(box.shape, dtype, device);
}

// Whether both have the same segments, if any, so that they can be taken as stored.
bool is_stored_alike(const Layout& from, const Layout& to) {
  return std::ranges::equal(splits_of(from), splits_of(to), [](const Split& a, const Split& b) {
    return (!a.segmented() && !b.segmented()) || a.length != b.length || a == b;
  });
}

// These give what `fetch` does, before it is broadcast. `box` is the `source_box`.

Array fetch_stored(CollectiveSchedule& schedule, const Tensor& x, const Layout& layout,
                   const std::optional<Box>& box, Cargo cargo) {
  Runtime& runtime = runtime_of(x);
  const Piece from{x.local(), stored_box(x)};
  Piece to{{}, box};
  if (stays_in_place(x.layout(), layout)) return box ? from.at({box->offset, box->shape}) : Array();
  for_each_pairing(x.layout(), layout, [&](const Pairing& whole) {
    RelayedPlan plan = plan_for(runtime, whole.from, whole.to);
    if (box) to.array = destination(plan, from, *box, runtime.device());
    add_plan(schedule, schedule.add_exchange(cargo), plan, from, to, {}, cargo);
  });
  return to.array;
}

// Each rank takes its parts where it has them, so that no more than those go to a GPU.
Array fetch_parts_at_hand(CollectiveSchedule& schedule, const Tensor& x, const Layout& layout,
                          const std::optional<Box>& box, Cargo cargo) {
  const Layout plain = settled(layout);
  Array parts = no_piece(x.ndim(), x.dtype(), x.device());
  if (box) {
    parts = Array::empty(box->shape, x.dtype(), x.local().device());
    if (parts.device() != x.device()) schedule.note_read(x.local());
    for_each_paired_piece(
        x, plain, parts, [&](const Pairing& /*pairing*/, const Piece& from, const Piece& to) {
          add_copy(parts.device() == x.device() ? schedule : Schedule::immediate(),
                   from.at({to.box->offset, to.box->shape}), to.array);
        });
    parts = converted(schedule, parts, x.dtype(), x.device());
  }
  if (!layout.pending()) return parts;
  // Some terms get the identity. The axes that are broadcast are whole until then.
  std::vector<Split> splits = splits_of(plain);
  for (int axis = 0; axis < x.ndim(); ++axis) {
    if (x.shape()[axis] == 1 && splits[axis].length != 1) splits[axis] = Split{1};
  }
  const Tensor value =
      make_tensor(x.world(), with_splits(plain, splits), x.dtype(), [&](const Box& own) {
        return own.shape == parts.shape() ? parts : Array::empty(own.shape, x.dtype(), x.device());
      });
  return fetch_stored(schedule, value, layout, box, cargo);
}

Array fetch_parts(CollectiveSchedule& schedule, const Tensor& x, const Layout& layout,
                  const std::optional<Box>& box, Cargo cargo) {
  Array parts = box ? Array::empty(box->shape, x.dtype(), x.device()) : Array();
  add_moves(schedule, schedule.add_exchange(cargo), x, TensorAccess::make(x.world(), layout, parts),
            {}, cargo);
  return parts;
}

}  // namespace

void add_moves(CollectiveSchedule& schedule, Exchange& moves, const Tensor& from, const Tensor& to,
               const std::function<Array(Array)>& keep, Cargo cargo) {
  for_each_paired_piece(from, to.layout(), to.local(),
                        [&](const Pairing& pairing, const Piece& source, const Piece& target) {
                          add_plan(schedule, moves,
                                   plan_for(runtime_of(to), pairing.from, pairing.to), source,
                                   target, keep, cargo);
                        });
}

std::optional<RowCopy> gathering(const Tensor& view, const Tensor& dense) {
  if (dense.local().size() == 0) return std::nullopt;
  const auto& [source, taken] = *TensorAccess::view(view).scattering;
  const ScatteredPiece piece =
      scattered_piece(memory_of(view), source, taken, *view.mesh().position(view.world().rank()));
  return RowCopy{piece.rows, piece.rows_of(dense.local())};
}

Tensor strided(const Tensor& x, Schedule& schedule) {
  if (!is_scattered(x)) return x;
  Tensor dense = empty_tensor(x.world(), x.layout(), x.dtype());
  if (const std::optional<RowCopy> copy = gathering(x, dense)) add_row_copy(schedule, *copy);
  return dense;
}

void add_tensor_copy(CollectiveSchedule& schedule, const Tensor& from, const Tensor& to) {
  if (is_scattered(from)) return add_tensor_copy(schedule, strided(from, schedule), to);
  if (is_scattered(to)) {
    const bool is_there = from.layout() == to.layout();
    const Tensor dense = is_there ? from : empty_tensor(to.world(), to.layout(), to.dtype());
    if (!is_there) add_tensor_copy(schedule, from, dense);
    if (const std::optional<RowCopy> copy = gathering(to, dense))
      add_row_copy(schedule, {copy->to, copy->from});
    return;
  }
  if (from.layout() == to.layout()) return add_copy(schedule, from.local(), to.local());
  add_moves(schedule, schedule.add_exchange(), from, to);
}

void copy_tensor(const Tensor& from, const Tensor& to) {
  CollectiveSchedule schedule = runtime_of(to).schedule();
  add_tensor_copy(schedule, from, to);
  schedule.run();
}

Tensor resharded(const Tensor& x, const Layout& layout) {
  Tensor result = empty_tensor(x.world(), layout, x.dtype());
  copy_tensor(x, result);
  return result;
}

Tensor settled(const Tensor& x) {
  return x.layout().pending() ? resharded(x, settled(x.layout())) : strided(x);
}

Tensor settled(CollectiveSchedule& schedule, const Tensor& x) {
  if (!x.layout().pending()) return strided(x, schedule);
  Tensor result = empty_tensor(x.world(), settled(x.layout()), x.dtype());
  add_tensor_copy(schedule, x, result);
  return result;
}

Array fetch(const Tensor& x, const Layout& layout) {
  CollectiveSchedule schedule = runtime_of(x).schedule();
  Array piece = fetch(schedule, x, layout);
  schedule.run_into_new_memory();
  return piece;
}

Array fetch(CollectiveSchedule& schedule, const Tensor& x, const Layout& layout, Cargo cargo) {
  Runtime& runtime = runtime_of(x);
  if (is_scattered(x)) return fetch(schedule, strided(x, schedule), layout, cargo);
  if (x.ndim() != layout.ndim()) return fetch(schedule, padded(x, layout.ndim()), layout, cargo);
  if (x.layout() == layout && x.local().device() == runtime.device()) return x.local();
  const std::optional<Box> box = source_box(layout, runtime.rank(), x.shape());
  const auto method = is_stored_alike(x.layout(), layout) ? fetch_stored
                      : known_on(layout.mesh(), x.spec()) ? fetch_parts_at_hand
                                                          : fetch_parts;
  const Array piece = method(schedule, x, layout, box, cargo);
  return box ? broadcast(converted(schedule, piece, x.dtype(), runtime.device()),
                         stored_box(layout, runtime.rank())->shape)
             : no_piece(layout.ndim(), x.dtype(), runtime.device());
}

Array fetch_index(const World& world, const Operand& index, const Layout& layout) {
  const Runtime::AsControl control(Runtime::of(world));
  return fetch(as_tensor(world, layout.mesh(), index), layout);
}

}  // namespace shardex::detail
