#include "shardex/index_plan.h"

#include "ops/src/array/access.h"
#include "ops/src/array/warnings.h"
#include "tests/dist/placed.h"

namespace shardex::testing {
namespace {

// Overwrites every array of an index.
void spoil(const std::vector<Operand>& operands) {
  for (const Operand& operand : operands) {
    const Array piece = *detail::OperandAccess::array(operand);
    if (piece.size() > 0) piece.set(ellipsis, 0);
  }
}

Tensor in_rows(const Array& whole) { return distribute(world(), whole, line_mesh(), {Shard(0)}); }

// A random tensor and index, and a plan for them whose index is then overwritten.
struct Planned {
  Planned(Random& random, IndexStyle style, DType dtype)
      : whole(random_array(random, random_shape(random), dtype)),
        mesh(random_mesh(random, world().size())),
        x(placed(random, whole, mesh)),
        items(random_items(random, whole.shape(), style)),
        local(make_index(items)),
        index(make_index(items,
                         [&](const Array& array) {
                           return operands.emplace_back(placed_anyhow(random, array.copy(), mesh));
                         })),
        read(x[index]),
        read_moves(bytes_moved([&] { (void)x[index]; }).data),
        plan(x, index),
        text(::testing::PrintToString(x) + " [" + to_string(index) + "]") {
    spoil(operands);
  }

  Array whole;
  Mesh mesh;
  Tensor x;
  Items items;
  Index local;
  std::vector<Operand> operands;
  Index index;
  Tensor read;
  std::int64_t read_moves;
  IndexPlan plan;
  std::string text;
};

void check_plans(IndexStyle style, int count) {
  const detail::HeldWarnings of_complex_values;
  Random random(150 + static_cast<int>(style));
  for (int trial = 0; trial < trials(count) && !any_failure(); ++trial) {
    const Planned made(random, style, dtype_for(trial));
    const IndexPlan& plan = made.plan;
    SCOPED_TRACE(::testing::Message() << trial << ": " << made.text);
    EXPECT_EQ(plan.result_layout(), made.read.layout());
    const Shape shape =
        random.chance(0.7) ? made.read.shape() : random_broadcast(random, made.read.shape());
    const bool like_result = shape == made.read.shape() && random.chance(0.5);
    const DType given = random.chance(0.75) ? made.x.dtype() : random.pick(detail::all_dtypes);
    // The second time, all is alike but the memory. The third time, the dtype differs too.
    for (int time = 0; time < 3; ++time) {
      Random same_layouts(trial);
      const DType dtype = time < 2 ? made.x.dtype() : DType::int32;
      const Array whole = random_array(random, made.whole.shape(), dtype);
      const Array value = random_array(random, shape, time < 2 ? given : dtype, 5);
      const Tensor x = placed(whole, made.x.layout());
      const Operand operand = like_result && !made.read.layout().pending()
                                  ? placed(value, plan.result_layout())
                                  : placed_anyhow(same_layouts, value, made.mesh);
      SCOPED_TRACE(::testing::Message() << "time " << time << " with " << to_string(operand));
      std::optional<Tensor> y;
      const BytesSent read = bytes_moved([&] { y = plan.get(x); });
      EXPECT_TRUE(has_value(*y, whole[made.local].copy()));
      EXPECT_EQ(read.control, 0);
      EXPECT_TRUE(time == 2 || read.data == made.read_moves) << read.data;

      EXPECT_EQ(bytes_moved([&] { plan.accumulate(x, operand); }).control, 0);
      whole.accumulate(made.local, value);
      EXPECT_TRUE(has_value(x, whole));
      const Tensor out = zeros(world(), plan.result_layout(), dtype);
      plan.get(x, out);
      EXPECT_TRUE(has_value(out, whole[made.local].copy()));
      EXPECT_EQ(bytes_moved([&] { plan.set(x, operand); }).control, 0);
      whole.set(made.local, value);
      EXPECT_TRUE(has_value(x, whole));
    }
  }
}

TEST(IndexPlan, BasicIndicesMatchOneRank) { check_plans(IndexStyle::basic, 40); }
TEST(IndexPlan, MasksMatchOneRank) { check_plans(IndexStyle::leading_mask, 90); }
TEST(IndexPlan, AnyIndexMatchesOneRank) { check_plans(IndexStyle::any, 300); }

TEST(IndexPlan, GradientsMatchOneRank) {
  Random random(154);
  for (int trial = 0; trial < trials(200) && !any_failure(); ++trial) {
    const DType dtype = random.pick({DType::float32, DType::bfloat16, DType::float64});
    const Planned made(random, trial % 4 == 0 ? IndexStyle::leading_mask : IndexStyle::any, dtype);
    if (made.x.layout().pending()) continue;
    SCOPED_TRACE(::testing::Message() << trial << ": " << made.text);
    const GradOptions options{.allow_partial = random.chance(0.5)};
    const Array of_result = random_array(random, made.read.shape(), dtype, 3);
    const Operand grad = random.chance(0.6) ? placed(of_result, made.plan.result_layout())
                                            : placed_anyhow(random, of_result, made.mesh);
    std::optional<Tensor> got;
    EXPECT_EQ(bytes_moved([&] { got = made.plan.get_grad(grad, options); }).control, 0);
    EXPECT_TRUE(has_value(*got, get_grad(made.whole, made.local, of_result)));
    EXPECT_TRUE(options.allow_partial || got->layout() == made.x.layout());

    const Array of_x = random_array(random, made.whole.shape(), dtype, 3);
    const Tensor upstream = placed(of_x, random_layout(random, made.mesh, of_x.shape()));
    const Array value = Array::zeros(random_broadcast(random, made.read.shape()), dtype);
    for (const bool adds : {false, true}) {
      std::optional<WriteGrad<Tensor>> both;
      const BytesSent moved = bytes_moved([&] {
        both = adds ? made.plan.accumulate_grad(value, upstream, options)
                    : made.plan.set_grad(value, upstream, options);
      });
      EXPECT_EQ(moved.control, 0);
      const WriteGrad<Array> single = adds ? accumulate_grad(made.whole, made.local, value, of_x)
                                           : set_grad(made.whole, made.local, value, of_x);
      EXPECT_TRUE(has_value(both->target, single.target));
      EXPECT_TRUE(has_value(both->value, single.value));
    }
  }
}

TEST(IndexPlan, AReplicatedTableKeepsAPendingGradient) {
  const Array ids = Array::from<int>({4, 0, 4, 2, 1, 4, 3});
  const Tensor table =
      distribute(world(), Array::zeros({5, 2}, DType::float32), line_mesh(), {Replicate{}});
  const IndexPlan plan(table, in_rows(ids));
  const Array rows = Array::arange({7, 2}, DType::float32);
  std::optional<Tensor> got;
  const BytesSent moved =
      bytes_moved([&] { got = plan.get_grad(in_rows(rows), {.allow_partial = true}); });
  EXPECT_EQ(moved.data + moved.control, 0);
  EXPECT_EQ(to_string(got->layout().placements()), "P");
  EXPECT_TRUE(has_value(*got, get_grad(collect(table).to(Device()), ids, rows)));
}

TEST(IndexPlan, ALaterRunTakesMemoryOnlyForItsResult) {
  const Array whole = Array::arange({40, 6}, DType::float32);
  const Array ids = Array::from<int>({39, 0, 7, 7, 21, 0, 33, -1, 12});
  const Array dense = Array::arange({200, 6}, DType::float32);
  const std::pair<Tensor, Index> cases[] = {
      {in_rows(whole), in_rows(ids)},
      {in_rows(whole), {ids[{all, new_axis}], std::vector{1, 5, 1}}},
      {distribute(world(), whole, line_mesh(), {Shard(1)}), whole > 17},
      {distribute(world(), dense, line_mesh(), {Shard(1)}), dense > 17}};
  for (const auto& [x, index] : cases) {
    const IndexPlan plan(x, index);
    std::int64_t bytes = 0;
    for (int time = 0; time < 2; ++time) {
      const Tensor other = x.reshard(x.layout().placements());
      const Tensor out = zeros(world(), plan.result_layout(), x.dtype());
      const Tensor halves = out.astype(DType::float16);
      bytes = array_bytes_during([&] {
        plan.get(other, out);
        plan.set(other, halves);
        plan.accumulate(other, out);
      });
    }
    EXPECT_EQ(bytes, 0) << x << " [" << index << "]";
  }
}

TEST(IndexPlan, ActsAsIfTheValueWereCopiedFirst) {
  const Array whole = Array::arange({9, 2});
  const Array order = Array::from<int>({8, 3, 0, 1, 7, 2, 6, 5, 4});
  const Tensor x = in_rows(whole);
  const IndexPlan plan(x, in_rows(order));
  for (const Tensor& value : {in_rows(whole), x, in_rows(whole), x[Slice{.step = -1}]}) {
    const Array given = collect(value).to(Device());
    plan.set(x, value);
    whole.set(order, given);
    EXPECT_TRUE(has_value(x, whole));
  }
  plan.get(x, x);
  EXPECT_TRUE(has_value(x, whole[order]));
}

TEST(IndexPlan, RefusesWhatDoesNotFit) {
  const Tensor x = in_rows(Array::arange({9, 2}));
  const IndexPlan plan(x, std::vector{1, 8, 3});
  const Tensor by_columns = x.reshard({Shard(1)});
  const Tensor result = plan.get(x);
  EXPECT_TRUE(all_refuse([&] { (void)plan.get(by_columns); }, ErrorKind::value,
                         {"[get]", "int64[9, 2]", "S1", "expected the plan's shape and layout"}));
  EXPECT_TRUE(all_refuse([&] { plan.set(x[Slice{1}], 0); }, ErrorKind::value, {"[set]", "[8, 2]"}));
  EXPECT_TRUE(all_refuse([&] { plan.get(x, x); }, ErrorKind::value, {"as out", "[3, 2]"}));
  EXPECT_TRUE(all_refuse([&] { plan.get(x, result.astype(DType::int8)); }, ErrorKind::type,
                         {"int8", "int64"}));
  EXPECT_TRUE(all_refuse([&] { plan.accumulate(x, x); }, ErrorKind::value, {"does not fit"}));
  EXPECT_TRUE(all_refuse([&] { (void)plan.get_grad(x); }, ErrorKind::value, {"gradient"}));
  EXPECT_TRUE(all_refuse(
      [&] {
        IndexPlan(x, in_rows(Array::from<int>({1, 9})));
      },
      ErrorKind::index, {"[IndexPlan]", "index 9"}));
  if (world().size() > 1) {
    const IndexPlan other(x, std::vector{1, 8, 4});
    EXPECT_TRUE(all_refuse([&] { (void)(world().rank() == 0 ? plan : other).get(x); },
                           ErrorKind::mismatch, {"plan"}));
  }
  EXPECT_TRUE(has_value(x, Array::arange({9, 2})));
}

TEST(Capacity, RunsFollowTheIndex) {
  Random random(155);
  for (int trial = 0; trial < trials(120) && !any_failure(); ++trial) {
    const DType dtype = trial % 3 == 0 ? DType::bfloat16 : dtype_for(trial);
    const int axes = static_cast<int>(random.between(1, 2));
    Shape shape = random_shape(random, axes);
    for (int axis = 0; axis < axes; ++axis) shape[axis] += 1;
    const Array whole = random_array(random, shape, dtype);
    const Mesh mesh = random_mesh(random, world().size());
    const Tensor x = placed(random, whole, mesh);
    const Shape entries = random.pick<Shape>({{0}, {7}, {12}, {3, 4}, {1, 5}});
    std::vector<Tensor> arrays;
    for (int axis = 0; axis < axes; ++axis) {
      arrays.push_back(zeros(world(), random_layout(random, mesh, entries), DType::int32));
    }
    const IndexPlan plan(x, arrays, {.capacity = 12});
    SCOPED_TRACE(::testing::Message() << trial << ": " << x << " [" << Index(arrays) << "]");
    for (int time = 0; time < 2; ++time) {
      std::vector<Array> local;
      for (int axis = 0; axis < axes; ++axis) {
        local.push_back(random_array(random, entries, DType::int32, 2 * shape[axis] - 1));
        local.back().accumulate(ellipsis, -shape[axis]);
        arrays[axis].set(ellipsis, local.back());
      }
      EXPECT_TRUE(has_value(plan.get(x), whole[local]));
      const Array value = random_array(random, plan.result_layout().shape(), dtype, 5);
      plan.accumulate(x, placed_anyhow(random, value, mesh));
      whole.accumulate(local, value);
      EXPECT_TRUE(has_value(x, whole));
      plan.set(x, placed_anyhow(random, value, mesh));
      whole.set(local, value);
      EXPECT_TRUE(has_value(x, whole));
      if (dtype != DType::bfloat16 || x.layout().pending()) continue;
      EXPECT_TRUE(has_value(plan.get_grad(value), get_grad(whole, local, value)));
      EXPECT_TRUE(
          has_value(plan.set_grad(value, x).value, set_grad(whole, local, value, whole).value));
    }
  }
}

TEST(Capacity, ABadIndexIsReportedAndWritesNothing) {
  const std::int64_t ranks = world().size();
  const Array whole = Array::arange({2 * ranks, 3});
  const Tensor x = in_rows(whole);
  const Tensor ids = zeros(world(), Layout(line_mesh(), {3 * ranks}, {Shard(0)}), DType::int64);
  const IndexPlan plan(x, ids, {.capacity = 2});
  const auto waited = [&](const std::function<void()>& run) {
    return [&, run] {
      run();
      world().device().synchronize();
    };
  };
  const auto writes = {waited([&] { plan.set(x, -1); }), waited([&] { plan.accumulate(x, 1); }),
                       waited([&] { (void)plan.get(x); })};
  for (const auto& write : writes) {
    EXPECT_TRUE(all_refuse(write, ErrorKind::value,
                           {"3 positions on rank 0", "rows of rank 0", "capacity, 2"}));
  }
  ids.set(all, -1);
  EXPECT_TRUE(all_refuse(waited([&] { plan.set(x, -1); }), ErrorKind::value,
                         {"rows of rank " + std::to_string(ranks - 1)}));
  ids.set(all, 0);
  const IndexPlan roomy(x, ids, {.capacity = 3});
  for (const std::int64_t bad : {2 * ranks, -2 * ranks - 1, INT64_MIN, INT64_MAX}) {
    ids.set(-1, bad);
    EXPECT_TRUE(all_refuse(waited([&] { roomy.set(x, -1); }), ErrorKind::index,
                           {"index " + std::to_string(bad), "out of range for axis 0"}));
  }
  EXPECT_TRUE(has_value(x, whole));
  ids.set(-1, -1);
  roomy.set(x, -1);
  whole.set(std::vector{0, -1}, -1);
  EXPECT_TRUE(has_value(x, whole));
}

TEST(Capacity, IsOnlyForArraysOfPositions) {
  const Tensor x = in_rows(Array::arange({4}));
  const auto refused = [&](const Index& index, std::int64_t capacity, std::string_view part) {
    return all_refuse([&] { IndexPlan(x, index, {capacity}); }, ErrorKind::value,
                      {"[IndexPlan]", part});
  };
  EXPECT_TRUE(refused(x, 0, "expected 1 or more"));
  EXPECT_TRUE(refused(x > 1, 4, "expected arrays of positions"));
  EXPECT_TRUE(refused(x[1], 4, "at least one axis"));
  EXPECT_TRUE(refused(Slice{1}, 4, "expected an array of positions"));
}

}  // namespace
}  // namespace shardex::testing
