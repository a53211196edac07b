#include "dist/src/index/indexing.h"
#include "dist/src/index/mask_routes.h"
#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/geometry.h"
#include "ops/src/array/dtypes.h"
#include "ops/src/array/elementwise.h"
#include "ops/src/index/indexed_copies.h"

namespace shardex {
namespace detail {
namespace {

void add_arranged_write(CollectiveSchedule& schedule, Routes& routes, const WriteMode& mode,
                        const Tensor& target, const Resolved& index, const Value& value) {
  const auto arranged = [&](const BasicView& view) {
    return Value{view_of(value.tensor, view), value.dtype};
  };
  if (index.is_one_mask()) {
    if (const std::optional<BasicView> row = arrange_row(mode, index, value.tensor.shape())) {
      return static_cast<MaskRoutes&>(routes).add_fill(schedule, target, arranged(*row));
    }
  }
  Shape selection;
  for (const Split& split : routes.splits()) selection.push_back(split.length);
  selection = concat(std::move(selection), tail(target.shape(), index.selected_axes));
  routes.add_write(schedule, mode, target,
                   arranged(arrange_value(mode, index, value.tensor.shape(), selection)));
}

void write_collectively(const WriteMode& mode, const Tensor& x, const Index& index,
                        const Operand& value) {
  runtime_of(x).collective(mode.operation, describe("(", x, ")", index, " with ", value), [&] {
    check_writable(mode.operation, memory_of(x));
    write(mode, x, index, value);
  });
}

}  // namespace

Tensor as_value(const WriteMode& mode, const Tensor& target, const Operand& value) {
  return as_tensor(target.world(), target.mesh(), typed_value(mode, value, target.dtype()));
}

void add_write(CollectiveSchedule& schedule, Routes& routes, const WriteMode& mode,
               const Tensor& view, const Resolved& index, const Tensor& value) {
  const ValueStrategy strategy = decide_value(mode, view.spec(), value.spec());
  Value given{strategy.cast_first ? settled(schedule, value) : strided(value, schedule),
              strategy.dtype};
  if (strategy.cast_first) {
    Array& piece = TensorAccess::piece(given.tensor);
    piece = converted(schedule, piece, strategy.dtype, view.device());
  }
  const Tensor target = strategy.reduces_target ? settled(schedule, view) : strided(view, schedule);
  add_arranged_write(schedule, routes, mode, target, index, given);
  if (strategy.reduces_target || is_scattered(view)) add_tensor_copy(schedule, target, view);
}

void add_write(CollectiveSchedule& schedule, const WriteMode& mode, const Tensor& target,
               const Operand& value) {
  const std::unique_ptr<Routes> routes =
      route(target.world(), {Strategy::Method::whole, target.layout(), target.layout()}, {});
  add_write(schedule, *routes, mode, target, resolve(mode.operation, target.shape(), ellipsis),
            as_value(mode, target, value));
}

void write(const WriteMode& mode, const Tensor& view, const Resolved& index, const Operand& value) {
  const World& world = view.world();
  const Tensor source = as_value(mode, view, value);
  const Listed listed = list_selectors(world, view.shape(), index);
  const std::unique_ptr<Routes> routes =
      route(world, decide_write(mode, view.spec(), index, listed.selectors, source.spec()), listed);
  CollectiveSchedule schedule = Runtime::of(world).schedule();
  add_write(schedule, *routes, mode, view, index, source);
  schedule.run();
}

void write(const WriteMode& mode, const Tensor& x, const Index& index, const Operand& value) {
  const Resolved resolved =
      resolve(mode.operation, x.shape(), with_scalars_known(x.world(), index));
  check_value_axes(mode, index, x.ndim(), x.dtype(), value.shape());
  write(mode, selected_view(x, resolved), resolved, value);
}

// A pending sum takes a term as it is. Any other pending value is reduced, changed and stored
// again.
void update(Operator op, const Tensor& x, const Operand& value, bool is_temporary) {
  const std::string_view operation = update_name_of(op);
  runtime_of(x).collective(operation, describe(x, " with ", value), [&] {
    check_writable(operation, memory_of(x));
    refuse_lost_update(op, memory_of(x), is_temporary);
    const DType dtype = check_update(op, x, value);
    const std::optional<Scalar>& number = OperandAccess::number(value);
    CollectiveSchedule schedule = runtime_of(x).schedule();
    if (op == Operator::add && x.layout().pending() == ReduceOp::sum && dtype == x.dtype()) {
      add_write(schedule, {operation, true}, x, number ? as_array(*number).astype(dtype) : value);
      return schedule.run();
    }
    const Tensor target = settled(schedule, x);
    const Operand piece =
        number ? value : fetch(schedule, as_tensor(x.world(), x.mesh(), value), target.layout());
    add_update(schedule, op, target.local(), piece);
    if (x.layout().pending() || is_scattered(x)) add_tensor_copy(schedule, target, x);
    schedule.run();
  });
}

}  // namespace detail

void Tensor::set(const Index& index, const Operand& value) const {
  detail::write_collectively({"set"}, *this, index, value);
}

void Tensor::accumulate(const Index& index, const Operand& value) const {
  detail::write_collectively({"accumulate", true}, *this, index, value);
}

}  // namespace shardex
