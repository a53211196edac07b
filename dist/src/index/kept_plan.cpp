#include "dist/src/index/kept_plan.h"

#include <algorithm>

#include "dist/src/index/slot_routes.h"
#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "ops/src/array/access.h"
#include "ops/src/index/indexed_copies.h"

namespace shardex::detail {
namespace {

constexpr std::string_view planning = "IndexPlan";
// A step's forward and backward passes, in a few dtypes and strides.
constexpr std::size_t most_schedules = 8;

void check_for_capacity(const World& world, const Index& index, std::int64_t capacity) {
  if (capacity < 1)
    fail(ErrorKind::value, planning, "got the capacity {}; expected 1 or more", capacity);
  bool has_positions = false;
  for (const IndexItem& item : index.items()) {
    const auto* array = std::get_if<Operand>(&item.value());
    if (array == nullptr) continue;
    if (array->dtype() == DType::bool_ || array->ndim() == 0) {
      fail(ErrorKind::value, planning,
           "got a capacity and the index {}, whose value would decide the result's shape or "
           "placement; expected arrays of positions with at least one axis",
           to_string(array->spec()));
    }
    const std::optional<Array>& data = OperandAccess::array(*array);
    if (data && data->device() != world.device()) {
      fail(ErrorKind::value, planning,
           "got a capacity and positions on {}; expected them on the World's device, {}, where "
           "each run reads them",
           to_string(data->device()), to_string(world.device()));
    }
    if (data && ArrayAccess::copy_kind(*data) == CopyKind::reshaped) {
      fail(ErrorKind::value, planning,
           "got a capacity and positions from a reshape that had to copy, so a run would not see "
           "changes to their source; expected positions with memory of their own");
    }
    has_positions = true;
  }
  if (!has_positions) {
    fail(ErrorKind::value, planning,
         "got a capacity and the index [{}]; expected an array of positions in it",
         to_string(index));
  }
}

Index outline_of(const Index& index) {
  std::vector<IndexItem> items = index.items();
  for (IndexItem& item : items) {
    if (const auto* array = std::get_if<Operand>(&item.value());
        array != nullptr && array->ndim() > 0) {
      item = Operand(array->spec());
    }
  }
  return Index(std::move(items));
}

}  // namespace

KeptPlan::KeptPlan(const Tensor& x, const Index& index, std::optional<std::int64_t> capacity)
    : world_(x.world()), source_(x.layout()), outline_(outline_of(index)) {
  if (capacity) check_for_capacity(world_, index, *capacity);
  index_ = resolve(planning, x.shape(), with_scalars_known(world_, index));
  const Tensor view = selected_view(x, index_);
  const Listed listed =
      capacity ? Listed{index_.selectors} : list_selectors(world_, view.shape(), index_);
  const auto routes_for = [&](const Strategy& strategy) -> std::shared_ptr<Routes> {
    if (capacity)
      return std::make_shared<SlotRoutes>(world_, strategy, listed.selectors, *capacity);
    std::shared_ptr<Routes> routes = route(world_, strategy, listed);
    routes->keep(view.spec());
    return routes;
  };
  const Strategy read = decide_read(planning, view.layout(), index_, listed.selectors);
  const Strategy write = decide_write_back(read, view.layout(), listed.selectors);
  reads_ = routes_for(read);
  writes_ = write == read ? reads_ : routes_for(write);

  const Layout selection = selection_layout(read.data, read.axes, reads_->splits());
  const std::vector<int> order = index_.to_numpy_order(index_.broadcast_axes(selection.shape()));
  result_ =
      view_of(selection, BasicView::padded(selection.shape(), selection.ndim()).transposed(order));
  for (Selector& selector : index_.selectors) {
    if (capacity) {
      (void)as_tensor(world_, x.mesh(), selector.array);  // Refuses what has no data here.
    } else {
      selector.array = selector.array.spec();
    }
  }
  serial_ = Runtime::of(world_).next_serial();
}

void KeptPlan::describe(Description& description) const {
  description.add("plan ", serial_);
  for (const Selector& selector : index_.selectors) description.add_contents(selector.array);
}

std::int64_t KeptPlan::entries() const {
  std::int64_t count = 1;
  for (const Split& split : reads_->splits()) count *= split.length;
  return count;
}

std::vector<int> KeptPlan::divided_dims() const {
  std::vector<int> dims = dims_placed<Replicate>(source_);
  std::erase_if(dims,
                [&](int dim) { return !std::holds_alternative<Shard>(kinds_of(*result_)[dim]); });
  return dims;
}

void KeptPlan::check_fit(const Tensor& x, const Layout& expected, std::string_view what) const {
  const std::string_view operation = Runtime::of(world_).communicator().operation();
  if (&runtime_of(x) != &Runtime::of(world_)) {
    fail(ErrorKind::value, operation, "{} belongs to another World; expected that of the plan",
         to_string(x.spec()));
  }
  if (x.layout() != expected) {
    fail(ErrorKind::value, operation, "got {} as {}; expected the plan's shape and layout, {}",
         to_string(x.spec()), what, to_string(Spec(x.dtype(), expected)));
  }
}

// Whether a rank finds a schedule is its own affair: recording one sends nothing.
void KeptPlan::run(const Kind& kind, const Tensor& x, const Tensor& other, const Recorder& record) {
  std::vector<Array> operands{memory_of(x), memory_of(other)};
  // The memory of a scattered view does not tell which of its elements the view has.
  const bool is_once = is_scattered(x) || is_scattered(other);
  Runtime& runtime = Runtime::of(world_);
  const bool capturing = runtime.note_capture();
  const auto found = std::ranges::find_if(recorded_, [&](const Recorded& recorded) {
    return !is_once && recorded.kind == kind && recorded.schedule->fits(operands);
  });
  std::list<Recorded> fresh;
  if (found != recorded_.end()) {
    recorded_.splice(recorded_.begin(), recorded_, found);
    found->schedule->bind(operands);
    found->schedule->agree();
  } else {
    fresh.push_back(
        {kind, std::make_unique<CollectiveSchedule>(runtime.communicator(),
                                                    runtime.channel(world_.device()), operands)});
    CollectiveSchedule& schedule = *fresh.front().schedule;
    if (is_once) schedule.note_read(schedule.operand(0));
    record(schedule, with_memory(x, schedule.operand(0)), with_memory(other, schedule.operand(1)));
    fresh.front().schedule->agree();
    if (fresh.front().schedule->reusable() || capturing) recorded_.splice(recorded_.begin(), fresh);
  }
  Recorded& recorded = (fresh.empty() ? recorded_ : fresh).front();
  recorded.captured = recorded.captured || capturing;
  recorded.schedule->replay(operands);
  recorded_.remove_if([idle = std::size_t{0}](const Recorded& other) mutable {
    return !other.captured && ++idle > most_schedules;
  });
}

Tensor KeptPlan::get(const Tensor& x, const Tensor* out) {
  const std::string_view operation = Runtime::of(world_).communicator().operation();
  check_fit(x, source_, "the tensor to read");
  if (out != nullptr) {
    check_fit(*out, *result_, "out");
    check_writable(operation, memory_of(*out));
    if (out->dtype() != x.dtype()) {
      fail(ErrorKind::type, operation, "got out of {}; expected that of the tensor, {}",
           to_string(out->dtype()), to_string(x.dtype()));
    }
  }
  Tensor result = out != nullptr ? *out : empty_tensor(world_, *result_, x.dtype());
  run({reads_.get()}, x, result,
      [&](CollectiveSchedule& schedule, const Tensor& source, const Tensor& to) {
        const Tensor view = strided(view_of(source, index_.view), schedule);
        const Tensor dense = is_scattered(to) ? empty_tensor(world_, *result_, x.dtype()) : to;
        const Tensor rows =
            dense.transpose(index_.to_selection_order(index_.broadcast_axes(result.shape())));
        add_read(schedule, *reads_,
                 with_memory(view, apart_from(schedule, view.local(), rows.local())), rows.local());
        if (is_scattered(to)) add_tensor_copy(schedule, dense, to);
      });
  if (out == nullptr) {
    TensorAccess::piece(result) = ArrayAccess::with_copy_kind(result.local(), CopyKind::selection);
  }
  return result;
}

void KeptPlan::write(const WriteMode& mode, const Tensor& x, const Operand& value, bool own_parts) {
  check_fit(x, source_, "the target");
  check_writable(mode.operation, memory_of(x));
  check_value_axes(mode, outline_, x.ndim(), x.dtype(), value.shape());
  const Tensor source = as_value(mode, x, value);
  Routes& routes = own_parts ? *reads_ : *writes_;
  run({&routes, mode.accumulate, mode.exact, source.layout()}, x, source,
      [&](CollectiveSchedule& schedule, const Tensor& target, const Tensor& given) {
        const Tensor view = view_of(target, index_.view);
        if (!own_parts) return add_write(schedule, routes, mode, view, index_, given);
        const Tensor dense = strided(view, schedule);
        add_write(schedule, routes, mode, narrowed(dense, routes.strategy().data), index_, given);
        if (is_scattered(view)) add_tensor_copy(schedule, dense, view);
      });
}

Tensor KeptPlan::echo(const Tensor& numbers) {
  const Strategy& strategy = writes_->strategy();
  const Tensor winners =
      empty_tensor(world_, leading_layout(strategy.data, strategy.axes), DType::int64);
  Tensor result = empty_tensor(world_, *strategy.parts, DType::int64);
  CollectiveSchedule schedule = Runtime::of(world_).schedule();
  writes_->add_write(schedule, {}, winners, {numbers, DType::int64});
  reads_->add_read(schedule, winners.local(), result.local());
  schedule.run_into_new_memory();
  return result;
}

}  // namespace shardex::detail
