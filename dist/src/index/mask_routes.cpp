#include "dist/src/index/mask_routes.h"

#include <numeric>

#include "dist/src/index/mask_runs.h"
#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "ops/src/array/pieces.h"
#include "ops/src/array/views.h"
#include "ops/src/index/local_read.h"

namespace shardex::detail {
namespace {

Array rows_like(const Array& array, int axes, std::int64_t count, DType dtype) {
  return Array::empty(concat({count}, tail(array.shape(), axes)), dtype, array.device());
}

// For each element of a box of the mask, the number among the peers of the rank that holds it.
Array holders_in(const Box& box, const Strategy& strategy, DType dtype, const Device& device) {
  const Mesh& mesh = strategy.index.mesh();
  const std::vector<Split>& splits = splits_of(strategy.index);
  Shape varying = box.shape;
  for (std::size_t axis = 0; axis < splits.size(); ++axis) {
    if (!splits[axis].sharded()) varying[axis] = std::min<std::int64_t>(varying[axis], 1);
  }
  const Array holders = Array::zeros(varying, dtype, device);
  for (int axis = 0; axis < std::ssize(splits); ++axis) {
    const Split& split = splits[axis];
    if (!split.sharded() || holders.size() == 0) continue;
    const Stripes owners = sliced(split.owners(), box.offset[axis], 1, box.shape[axis]);
    Shape line(splits.size(), 1);
    line[axis] = box.shape[axis];
    const Array shares = Array::empty(line, dtype);
    for (int owner = 0; owner < split.intervals(); ++owner) {
      const int share = coordinate_on(mesh, strategy.peer_dims, offset_of(mesh, split.dims, owner));
      for_each_stretch(owners, owner, [&](std::int64_t start, std::int64_t length) {
        if (dtype == DType::uint8) {
          std::fill_n(static_cast<std::uint8_t*>(shares.data()) + start, length, share);
        } else {
          std::fill_n(static_cast<std::int32_t*>(shares.data()) + start, length, share);
        }
      });
    }
    Backend::of(device).binary(BinaryOp::add, holders, broadcast(shares.to(device), varying),
                               holders);
  }
  return contiguous(broadcast(holders, box.shape));
}

// Those along `axis` of the true elements in the piece of `rank`.
void list_coordinates(const CountedMask& mask, const Layout& layout, int rank, int axis,
                      const Array& to) {
  const Box box = *stored_box(layout, rank);
  if (!splits_of(layout)[axis].segmented()) {
    return Backend::of(to).coordinates(mask, axis, box.offset[axis], to);
  }
  const Array entries = position_list(to.size(), to.device());
  Backend::of(to).coordinates(mask, axis, 0, entries);
  const Array all = coordinates_in(layout, rank, axis, 1, to.device());
  add_reordering(Schedule::immediate(), restride(all, 0, {box.shape[axis]}, {1}), entries, to);
}

}  // namespace

MaskRoutes::MaskRoutes(const World& world, Strategy strategy, Operand mask)
    : Routes(world, std::move(strategy)),
      given_(std::move(mask)),
      piece_(fetch_index(world, *given_, this->strategy().index)) {}

void MaskRoutes::start_count() {
  if (holds() && !started_) started_ = Backend::of(piece_).start_count(piece_);
}

const Split& MaskRoutes::counts() {
  if (counts_) return *counts_;
  start_count();
  if (started_) own_ = started_->get();
  const Mesh& mesh = strategy().data.mesh();
  const std::vector<int>& dims = strategy().peer_dims;
  const Shape counts = runtime().gather_counts(own_ ? own_->count : -1);
  std::vector<int> first_holder(span_of(mesh, dims), -1);
  Shape sizes(first_holder.size());
  for (int position = 0; position < mesh.size(); ++position) {
    const int holder = mesh.ranks()[position];
    if (counts[holder] < 0) continue;
    const int coordinate = coordinate_on(mesh, dims, position);
    if (first_holder[coordinate] < 0) first_holder[coordinate] = holder;
    sizes[coordinate] = counts[first_holder[coordinate]];
    if (counts[holder] != sizes[coordinate]) {
      fail(ErrorKind::mismatch, operation(),
           "one part of the mask selects {} elements on rank {} and {} on rank {}; expected the "
           "same mask on every rank",
           sizes[coordinate], first_holder[coordinate], counts[holder], holder);
    }
  }
  return counts_.emplace(strategy().counted(std::move(sizes)));
}

std::vector<Split> MaskRoutes::splits() { return {strategy().read_split(counts())}; }

void MaskRoutes::keep(const Spec& /*view*/) {
  piece_ = broadcast(unbroadcast(piece_).copy(), piece_.shape());
  const Split split = splits()[0];
  if (strategy().interleaved) (void)delivery(split);
  given_.reset();
}

const std::vector<RowRun>& MaskRoutes::own_runs() {
  if (!own_runs_) own_runs_ = locate_runs(runtime(), peers(), strategy().index, own_);
  return *own_runs_;
}

const Delivery& MaskRoutes::delivery(const Split& split) {
  if (!delivery_ || delivery_->split != split) {
    delivery_ = strategy().slabs ? delivery_by_sources(split) : delivery_by_runs(split);
  }
  return *delivery_;
}

Delivery MaskRoutes::delivery_by_runs(const Split& split) {
  const std::vector<int> ranks = peers();
  Delivery result{split};
  for (const int peer : ranks) result.legs.push_back({peer});
  std::vector<RunList> lists(ranks.size());
  for (RowRun run : own_runs()) {
    while (run.length > 0) {
      const int interval = split.interval_at(run.to);
      const std::int64_t length = std::min(run.length, split.edge(interval + 1) - run.to);
      result.legs[split.flip(interval)].selected += length;
      lists[split.flip(interval)].push_back({run.to - split.edge(interval), length});
      run = {run.from + length, run.to + length, run.length - length};
    }
  }
  lists = swap_runs(runtime(), ranks, lists);
  std::vector<RowRun> runs;
  std::int64_t arrived = 0;
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    for (const auto& [start, length] : lists[at]) {
      runs.push_back({std::exchange(arrived, arrived + length), start, length});
      result.legs[at].arrived += length;
    }
  }
  result.runs.emplace(runs, device());
  return result;
}

// The slabs may have come from other replicas than the piece.
void MaskRoutes::check_count(std::int64_t count, std::int64_t expected) const {
  if (count == expected) return;
  fail(ErrorKind::mismatch, operation(),
       "the copies of the mask select different elements; expected the same mask on every rank");
}

// Who holds each selected row is itself a read through the mask, in a layout whose runs are long.
Array MaskRoutes::sources_of_rows(const Split& split) {
  const Runtime::AsControl control(runtime());
  const Layout& slabs = *strategy().slabs;
  Strategy long_runs = decide_mask(slabs, slabs.ndim());
  long_runs.slabs.reset();
  MaskRoutes routes(world(), std::move(long_runs), *given_);
  check_count(routes.counts().length, split.length);
  const DType dtype = split.intervals() <= 256 ? DType::uint8 : DType::int32;
  const std::optional<int> position = holder_position(slabs, rank());
  Array sources =
      Array::empty({position ? split.held_at(slabs.mesh(), *position).size : 0}, dtype, device());
  CollectiveSchedule schedule = runtime().schedule();
  routes.add_selection(
      schedule, sources,
      [&](const CountedMask& mask, const Array& rows) {
        add_compaction(Schedule::immediate(),
                       holders_in(*slabs.box(rank()), strategy(), dtype, device()), mask, rows);
      },
      split);
  schedule.run_into_new_memory();
  return sources;
}

Delivery MaskRoutes::delivery_by_sources(const Split& split) {
  const std::vector<int> ranks = peers();
  Delivery result{split};
  const Array sources = sources_of_rows(split);
  Shape arrived;
  if (holds()) {
    result.interleaving = Backend::of(sources).interleaving(sources, std::ssize(ranks));
    arrived = result.interleaving->counts;
  }
  const Shape selected = runtime().swap_counts(ranks, arrived);
  for (std::size_t at = 0; at < ranks.size(); ++at) {
    result.legs.push_back({ranks[at], selected[at], arrived[at]});
  }
  if (holds()) check_count(std::reduce(selected.begin(), selected.end()), own_->count);
  return result;
}

void MaskRoutes::add_delivery(CollectiveSchedule& schedule, const Split& split,
                              const Array& selected, const Array& part, bool backwards) {
  const Delivery& routes = delivery(split);
  const Array arrived = Array::empty(part.shape(), part.dtype(), device());
  const auto add_ordering = [&](const Array& from, const Array& to) {
    if (!holds()) return;
    Backend& backend = Backend::of(to);
    if (routes.runs) {
      schedule.add(
          [&backend, runs = backwards ? routes.runs->reversed() : *routes.runs](
              const Array& source, const Array& rows) { backend.copy_runs(source, rows, runs); },
          from, to);
    } else {
      schedule.add([&backend, order = *routes.interleaving, backwards](
                       const Array& source,
                       const Array& rows) { backend.interleave(source, order, rows, backwards); },
                   from, to);
    }
  };
  if (backwards) add_ordering(part, arrived);
  Exchange& exchange = schedule.add_exchange();
  std::int64_t before = 0;  // The selected rows for earlier intervals, whatever their ranks.
  Shape firsts(routes.legs.size());
  for (int interval = 0; interval < std::ssize(firsts); ++interval) {
    const int at = split.flip(interval);
    firsts[at] = std::exchange(before, before + routes.legs[at].selected);
  }
  for (std::int64_t at = 0, done = 0; const Delivery::Leg& leg : routes.legs) {
    const Rows own{narrow(selected, 0, firsts[at++], leg.selected)};
    const Rows other{narrow(arrived, 0, std::exchange(done, done + leg.arrived), leg.arrived)};
    exchange.swap(leg.peer, backwards ? other : own, backwards ? own : other);
  }
  if (!backwards) add_ordering(arrived, part);
}

void MaskRoutes::add_selection(CollectiveSchedule& schedule, const Array& result,
                               const std::function<void(const CountedMask&, const Array&)>& select,
                               const Split& split) {
  const bool moves = split != counts() || strategy().interleaved;
  const Array rows = moves && own_ ? rows_like(result, 1, own_->count, result.dtype()) : result;
  if (own_) select(*own_, rows);
  if (moves) add_delivery(schedule, split, rows, result, false);
}

void MaskRoutes::add_read(CollectiveSchedule& schedule, const Array& piece, const Array& result) {
  add_selection(
      schedule, result,
      [&](const CountedMask& mask, const Array& rows) {
        add_compaction(schedule, piece, mask, rows);
      },
      splits()[0]);
}

void MaskRoutes::add_fill(CollectiveSchedule& schedule, const Tensor& target,
                          const Value& row) const {
  const Array value = row.fetch(schedule, target.layout(), target.local());
  if (holds()) detail::add_fill(schedule, target.local(), piece_, value);
}

// Of all the selected rows, which this rank has, those of its own part of the mask.
void MaskRoutes::add_own_rows(CollectiveSchedule& schedule, const Array& all, const Array& rows) {
  if (!strategy().slabs) {
    const RunTable runs = RunTable(own_runs(), device()).reversed();
    if (!holds()) return;
    return schedule.add(
        [runs](const Array& from, const Array& to) { Backend::of(to).copy_runs(from, to, runs); },
        all, rows);
  }
  const Split split = splits()[0];
  const Layout whole = with_splits(strategy().index, {Split{split.length}});
  const Tensor parts =
      TensorAccess::make(world(), with_splits(whole, {split}), sources_of_rows(split));
  const Array sources = fetch_index(world(), parts, whole);
  if (!holds()) return;
  const Mesh& mesh = whole.mesh();
  const int own = coordinate_on(mesh, strategy().peer_dims, *mesh.position(rank()));
  const CountedMask mine = Backend::of(sources).count(sources == own);
  check_count(mine.count, own_->count);
  add_compaction(schedule, all, mine, rows);
}

void MaskRoutes::add_write(CollectiveSchedule& schedule, const WriteMode& mode,
                           const Tensor& target, const Value& value) {
  const Array& piece = target.local();
  const auto value_under = [&](Split split) {
    const Layout layout = selection_layout(target.layout(), strategy().axes, {std::move(split)});
    return value.fetch(schedule, layout, piece);
  };
  const std::optional<Split> cut = strategy().value_split(value.tensor.spec(), counts().length);
  Array rows;
  if (!cut) {
    rows = value_under(counts());
  } else {
    rows = holds() ? rows_like(piece, strategy().axes, own_->count, value.dtype) : Array();
    const bool is_kept = !given_;
    if (!cut->sharded() && !(is_kept && strategy().slabs)) {
      add_own_rows(schedule, value_under(*cut), rows);
    } else {
      const Split split = is_kept ? splits()[0] : *cut;
      add_delivery(schedule, split, rows, value_under(split), true);
    }
  }
  if (holds()) add_masked_write(schedule, mode, piece, *own_, rows);
}

std::function<std::vector<Tensor>()> start_nonzero(const Tensor& mask) {
  const Resolved index = resolve("nonzero", mask.shape(), mask);
  const auto routes = std::make_shared<MaskRoutes>(
      mask.world(), decide_read("nonzero", mask.layout(), index, index.selectors), mask);
  routes->start_count();
  return [routes, world = mask.world()] {
    const Layout& data = routes->strategy().data;
    const Split split = routes->splits()[0];
    CollectiveSchedule schedule = Runtime::of(world).schedule();
    std::vector<Tensor> coordinates;
    for (int axis = 0; axis < data.ndim(); ++axis) {
      const Tensor& result = coordinates.emplace_back(
          empty_tensor(world, selection_layout(data, data.ndim(), {split}), DType::int64));
      routes->add_selection(
          schedule, result.local(),
          [&](const CountedMask& own, const Array& rows) {
            list_coordinates(own, data, world.rank(), axis, rows);
          },
          split);
    }
    schedule.run_into_new_memory();
    return coordinates;
  };
}

}  // namespace shardex::detail
