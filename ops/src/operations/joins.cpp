// Operations that fill new memory with copies of their operands.
#include <algorithm>
#include <map>

#include "ops/src/array/dtypes.h"
#include "ops/src/array/elementwise.h"
#include "ops/src/operations/arguments.h"
#include "ops/src/operations/remap.h"

namespace shardex::detail {
namespace {

// Each doubles the copies of a roll.
constexpr std::size_t most_rolled_axes = 12;

// Where the operands of a concatenate or a stack lie in the result.
struct JoinedAxis {
  JoinedAxis(Engine& engine, const Given& given, bool stacks) : stacks(stacks) {
    if (given.operands.empty())
      engine.refuse(ErrorKind::value, "got no arrays; expected one or more");
    const Axes& axes = given.constants.get<Axes>(0);
    flattens = !stacks && !axes.list;
    if (!flattens) axis = axis_in(engine, axes, given[0].ndim() + (stacks ? 1 : 0));
    shape = part_shape(engine, given[0]);
    shape[axis] = 0;
    for (const Variable& operand : given.operands) {
      const SymbolicShape own = part_shape(engine, operand);
      bool fits = flattens || operand.ndim() == given[0].ndim();
      for (int at = 0; fits && at < std::ssize(shape); ++at) {
        fits = at == axis || engine.require(equal(own[at], shape[at]));
      }
      if (!fits) {
        engine.refuse(ErrorKind::value, "array {} has shape {}; expected that of the first, {}{}",
                      places.size(), to_string(operand.shape), to_string(given[0].shape),
                      stacks ? "" : fmt::format(", on all but axis {}", axis));
      }
      places.push_back(window_view(shape, axis, shape[axis], own[axis]));
      shape[axis] = engine.tidy(shape[axis] + own[axis]);
    }
  }

  [[nodiscard]] SymbolicShape part_shape(Engine& engine, const Variable& operand) const {
    if (flattens) return {engine.tidy(size_of(operand.shape))};
    return stacks ? inserting_view(operand.shape, {std::min(axis, operand.ndim())}).shape()
                  : operand.shape;
  }

  bool stacks;
  bool flattens;
  int axis = 0;
  SymbolicShape shape;
  std::vector<SymbolicView> places;
};

template <bool stacks>
Variables run_join(Engine& engine, const Given& given) {
  const JoinedAxis along(engine, given, stacks);
  const std::optional<DType> wanted = given.constants.dtype(1);
  Joining joining{along.shape, wanted.value_or(given[0].dtype), {}};
  for (Variable part : given.operands) {
    if (wanted && !keeps_kind(part.dtype, *wanted)) {
      engine.refuse(ErrorKind::type,
                    "got {} for the dtype {}; expected its kind, or cast with astype",
                    to_string(part.dtype), to_string(*wanted));
    }
    if (along.stacks) part = engine.view(part, inserting_view(part.shape, {along.axis}));
    if (along.flattens) part = Along(engine, part, {}).x;
    if (!wanted) joining.dtype = promote(joining.dtype, part.dtype);
    joining.models.push_back(part);
    joining.copies.push_back({part, along.places[joining.copies.size()]});
  }
  return {engine.join(joining)};
}

template <bool stacks>
Gradients join_gradient(ArrayEngine& engine, const Given& given, const Variables& grads) {
  const JoinedAxis along(engine, given, stacks);
  require_gradient(engine, grads[0], along.shape);
  Gradients result;
  for (const SymbolicView& place : along.places) {
    Variable part = engine.view(grads[0], place);
    if (along.stacks) part = engine.view(part, dropping_view(part.shape, {along.axis}));
    if (along.flattens)
      part = engine.reshape(part, given[result.size()].shape, Sharing::if_strided);
    result.push_back({result.size(), part});
  }
  return result;
}

// For each axis that turns, how many entries go from its end to its start.
std::map<int, Length> turns_of(Engine& engine, const SymbolicShape& shape,
                               const SymbolicShape& shifts, const std::vector<int>& axes) {
  if (shifts.size() != axes.size() && shifts.size() != 1 && axes.size() != 1) {
    engine.refuse(ErrorKind::value, "got {} shifts for {} axes; expected as many, or one of either",
                  shifts.size(), axes.size());
  }
  std::map<int, Length> turns;
  for (std::size_t at = 0; at < (axes.size() == 1 ? shifts.size() : axes.size()); ++at) {
    const int axis = axis_in(engine, axes[at % axes.size()], static_cast<int>(shape.size()));
    const Length period = max(shape[axis], 1);
    const auto wrapped = [&](const Length& n) { return n - floor_div(n, period) * period; };
    turns[axis] = engine.tidy(wrapped(turns[axis] + wrapped(shifts[at % shifts.size()])));
  }
  std::erase_if(turns, [](const auto& turn) { return turn.second == 0; });
  if (turns.size() > most_rolled_axes) {
    engine.refuse(ErrorKind::value, "got shifts for {} axes; expected at most {} in one call",
                  turns.size(), most_rolled_axes);
  }
  return turns;
}

Variable rolled(Engine& engine, const Variable& x, const SymbolicShape& shifts, const Axes& axes) {
  if (!axes.list) {
    // Merging the axes moves nothing, and neither does parting them as they were.
    const Variable line = rolled(engine, Along(engine, x, {}).x, shifts, 0);
    const Variable result = engine.reshape(line, x.shape, Sharing::if_strided);
    return engine.join({x.shape, x.dtype, {x}, true, {{result, whole_view(x.shape)}}});
  }
  std::vector<std::pair<SymbolicView, SymbolicView>> blocks{
      {whole_view(x.shape), whole_view(x.shape)}};
  for (const auto& [axis, turn] : turns_of(engine, x.shape, shifts, *axes.list)) {
    const Length rest = engine.tidy(x.shape[axis] - turn);
    for (auto [from, to] : std::exchange(blocks, {})) {
      from.axes[axis] = {axis, rest, 0};
      to.axes[axis] = {axis, rest, turn};
      blocks.emplace_back(from, to);
      from.axes[axis] = {axis, turn, rest};
      to.axes[axis] = {axis, turn, 0};
      blocks.emplace_back(from, to);
    }
  }
  Joining joining{x.shape, x.dtype, {x}, true};
  for (const auto& [from, to] : blocks) joining.copies.push_back({engine.view(x, from), to});
  return engine.join(joining);
}

Gradients roll_gradient(ArrayEngine& engine, const Given& given, const Variables& grads) {
  require_gradient(engine, grads[0], given[0].shape);
  SymbolicShape shifts = given.constants.lengths(0);
  for (Length& shift : shifts) shift = -shift;
  return {{0, rolled(engine, grads[0], shifts, given.constants.get<Axes>(1))}};
}

// The gradient of a remap of `x`.
Variable unmapped(ArrayEngine& engine, const Variable& x, const std::vector<AxisMap>& maps,
                  const Variable& grad) {
  require_gradient(engine, grad, mapped_shape(x.shape, maps));
  if (maps.empty()) return grad;
  std::vector<int> axes;
  Variables positions;
  for (const AxisMap& map : maps) {
    Shape shape(maps.size(), 1);
    shape[axes.size()] = map.length.number().value();
    positions.push_back(engine.literal(sources_of(map).reshape(shape)));
    axes.push_back(map.axis);
  }
  const std::vector<int> order = with_first(axes, x.ndim());
  std::vector<int> back(order.size());
  for (int at = 0; at < x.ndim(); ++at) back[order[at]] = at;
  const Variable sums = engine.select_grad(transposed(engine, x, order), 0, positions,
                                           transposed(engine, grad, order));
  return transposed(engine, sums, back);
}

struct Padding {
  Padding(Engine& engine, const Given& given) : interior(whole_view(given[0].shape)) {
    const SymbolicShape widths = given.constants.lengths(0);
    const int ndim = given[0].ndim();
    if (widths.size() != 2 && std::ssize(widths) != 2 * std::ptrdiff_t{ndim}) {
      engine.refuse(ErrorKind::value,
                    "got {} widths for shape {}; expected one pair, or one for each axis",
                    widths.size(), to_string(given[0].shape));
    }
    require_lengths(engine, "width", widths);
    constexpr std::array<std::string_view, 5> modes{"edge", "wrap", "reflect", "symmetric",
                                                    "constant"};
    const std::string& name = given.constants.get<std::string>(1);
    const auto* const mode = std::ranges::find(modes, name);
    if (mode == modes.end()) {
      engine.refuse(ErrorKind::value,
                    "got the mode '{:.40}'; expected constant, edge, wrap, reflect or symmetric",
                    name);
    }
    is_constant = name == "constant";
    for (int axis = 0; axis < ndim; ++axis) {
      const Length& length = given[0].shape[axis];
      const Length& before = widths[2 * std::size_t(axis) % widths.size()];
      const Length& after = widths[(2 * std::size_t(axis) + 1) % widths.size()];
      if (before == 0 && after == 0) continue;
      if (!is_constant && !engine.require(length > 0)) {
        engine.refuse(ErrorKind::value, "axis {} is empty; expected the mode constant to extend it",
                      axis);
      }
      interior.axes[axis].start = before;
      maps.push_back({axis, is_constant ? AxisMap::Mode::edge : AxisMap::Mode(mode - modes.begin()),
                      length, engine.tidy(before + length + after), before});
    }
  }

  bool is_constant;
  SymbolicView interior;
  std::vector<AxisMap> maps;
};

// Where borders meet, that of the later axis counts.
Variables run_pad(Engine& engine, const Given& given) {
  const Variable& x = given[0];
  const Padding padding(engine, given);
  if (!padding.is_constant) return {engine.remap(x, padding.maps)};
  const Given spread{invoked("broadcast_to"),
                     {as_dtype(engine, given[1], x.dtype)},
                     {{SymbolicShape{x.ndim(), 2}}}};
  const Variable values = spread.operation.run(engine, spread).front();
  Joining joining{mapped_shape(x.shape, padding.maps), x.dtype, {x}};
  joining.copies.push_back({x, padding.interior});
  SymbolicView border = padding.interior;
  for (const AxisMap& map : padding.maps) {
    const Length end = map.amount + map.source_length;
    for (const int side : {0, 1}) {
      border.axes[map.axis] = {map.axis, side == 0 ? map.amount : map.length - end,
                               side == 0 ? 0 : end};
      if (border.axes[map.axis].length == 0) continue;
      joining.copies.push_back(
          {engine.view(values, {.picks = {{0, map.axis}, {1, side}}}), border});
    }
    border.axes[map.axis] = {map.axis, map.length};
  }
  return {engine.join(joining)};
}

Gradients pad_gradient(ArrayEngine& engine, const Given& given, const Variables& grads) {
  const Padding padding(engine, given);
  if (!padding.is_constant) {
    return {{0, unmapped(engine, engine.stand_in(given[0]), padding.maps, grads[0])}};
  }
  require_gradient(engine, grads[0], mapped_shape(given[0].shape, padding.maps));
  return {{0, engine.view(grads[0], padding.interior)}};
}

// `x` with an axis for each count, and the maps that tile it.
std::pair<Variable, std::vector<AxisMap>> tiling(Engine& engine, const Variable& x,
                                                 const SymbolicShape& counts) {
  require_lengths(engine, "count", counts);
  (void)element_count(Shape(counts.size()));  // Refuses too many axes.
  const int ndim = std::max(x.ndim(), static_cast<int>(counts.size()));
  Variable padded = engine.view(x, SymbolicView::padded(x.shape, ndim));
  std::vector<AxisMap> maps;
  for (int axis = ndim - static_cast<int>(counts.size()); const Length& count : counts) {
    const Length& length = padded.shape[axis];
    if (count != 1)
      maps.push_back({axis, AxisMap::Mode::wrap, length, engine.tidy(length * count), 0});
    ++axis;
  }
  return {std::move(padded), std::move(maps)};
}

// One count for all entries is a map, and one for each is an array of positions.
struct Repetition {
  Repetition(Engine& engine, const Along& along, const Variable& counts) {
    if (is_inexact(counts.dtype)) {
      engine.refuse(ErrorKind::type, "got counts of {}; expected integers",
                    to_string(counts.dtype));
    }
    if (counts.ndim() <= 1 && size_of(counts.shape) == 1) {
      const Length count = engine.integer(counts);
      require_lengths(engine, "count", {count});
      if (count == 1) return;
      maps.push_back({along.axis, AxisMap::Mode::repeat, along.length(),
                      engine.tidy(along.length() * count), count});
    } else if (counts.ndim() == 1 && engine.require(equal(counts.shape[0], along.length()))) {
      positions.push_back(engine.repetitions(counts));
    } else {
      engine.refuse(ErrorKind::value,
                    "got counts of shape {}; expected one, or {}: one for each entry",
                    to_string(counts.shape), to_string(along.length()));
    }
  }

  std::vector<AxisMap> maps;
  Variables positions;
};

Variables run_repeat(Engine& engine, const Given& given) {
  const Along along(engine, given[0], given.constants.get<Axes>(0));
  const auto [maps, positions] = Repetition(engine, along, given[1]);
  return {!positions.empty() ? engine.select(along.x, along.axis, positions)
                             : engine.remap(along.x, maps)};
}

Gradients repeat_gradient(ArrayEngine& engine, const Given& given, const Variables& grads) {
  const Along along(engine, engine.stand_in(given[0]), given.constants.get<Axes>(0));
  const auto [maps, positions] = Repetition(engine, along, given[1]);
  const Variable sums = !positions.empty()
                            ? engine.select_grad(along.x, along.axis, positions, grads[0])
                            : unmapped(engine, along.x, maps, grads[0]);
  return {{0, engine.reshape(sums, given[0].shape, Sharing::if_strided)}};
}

}  // namespace

std::vector<Operation> join_operations() {
  using enum Parameter::Kind;
  const std::array<Parameter, 4> of_join{{{"arrays", operands}, {"axis", axes, "0"}, any_dtype}};
  // clang-format off
  return {
      {.name = "concatenate", .parameters = of_join,
       .run = run_join<false>, .gradient = join_gradient<false>},
      {.name = "stack", .parameters = of_join,
       .run = run_join<true>, .gradient = join_gradient<true>},

      {.name = "roll",
       .parameters = {first_operand, {"shift", lengths}, any_axis},
       .run = [](Engine& engine, const Given& given) -> Variables {
         return {rolled(engine, given[0], given.constants.lengths(0), given.constants.get<Axes>(1))};
       },
       .gradient = roll_gradient},

      {.name = "pad",
       .parameters = {first_operand, {"pad_width", pairs}, {"mode", word, "constant"},
                      {"constant_values", operand, "0"}},
       .run = run_pad,
       .gradient = pad_gradient},

      {.name = "tile",
       .parameters = {first_operand, {"reps", lengths}},
       .run = [](Engine& engine, const Given& given) -> Variables {
         const auto [x, maps] = tiling(engine, given[0], given.constants.lengths(0));
         return {engine.remap(x, maps)};
       },
       .gradient = [](ArrayEngine& engine, const Given& given, const Variables& grads) -> Gradients {
         const auto [x, maps] = tiling(engine, engine.stand_in(given[0]), given.constants.lengths(0));
         return {{0, unmapped(engine, x, maps, grads[0])}};
       }},

      {.name = "repeat",
       .parameters = {first_operand, {"repeats"}, any_axis},
       .run = run_repeat,
       .gradient = repeat_gradient},
  };
  // clang-format on
}

}  // namespace shardex::detail
