#include "shardex/transfer.h"

#include "shardex/plan.h"
#include "tests/dist/allocations.h"
#include "tests/dist/placed.h"

namespace shardex::testing {
namespace {

TEST(Transfer, MovesManyTensorsBetweenAnyMeshesWithTheFewestBytes) {
  Random random(60);
  for (int trial = 0; trial < trials(60) && !any_failure(); ++trial) {
    std::vector<Transfer::Copy> copies;
    std::vector<Tensor> sources;
    std::int64_t bytes = 0;
    for (std::int64_t count = random.between(1, 6); count > 0; --count) {
      const Array whole =
          random_array(random, random_shape(random), random.pick(detail::all_dtypes));
      const Tensor from = placed(random, whole, random_mesh(random, world().size()));
      const Tensor to = placed(random, whole, random_mesh(random, world().size()));
      copies.push_back({from, to});
      sources.push_back(from);
      bytes += lacking(from.layout(), to.layout()) * item_size(whole.dtype());
    }
    const Transfer transfer(world(), copies);
    for (int run = 0; run < 2; ++run) {
      std::vector<Array> values;
      for (const Tensor& from : sources) {
        values.push_back(random_array(random, from.shape(), from.dtype()));
        from.set({}, values.back());
      }
      const BytesSent moved = bytes_moved([&] { transfer.run(); });
      EXPECT_EQ(moved.data, bytes);
      EXPECT_EQ(moved.control, 0);
      for (std::size_t at = 0; at < copies.size(); ++at) {
        EXPECT_TRUE(has_value(copies[at].to, values[at])) << "from " << sources[at];
      }
    }
  }
}

TEST(Transfer, ReadsEverySourceBeforeItWrites) {
  const Array whole = Array::arange({301, 5}, DType::int16);
  const Tensor x = distribute(world(), whole, line_mesh(), {Shard(0)});
  const Tensor y = distribute(world(), whole[{Slice{.step = -1}}], line_mesh(), {Shard(1)});
  const Array expected_x = whole.copy();
  const Array expected_y = whole[{Slice{.step = -1}}].copy();
  const Index later{Slice{.start = 1}};
  const Index earlier{Slice{.stop = -1}};
  const Transfer transfer(world(), {{x[earlier], x[later]}, {y[{0}], x[{0}]}, {x, y}});
  for (int run = 0; run < 3; ++run) {
    const Array old_x = expected_x.copy();
    expected_x.set(later, old_x[earlier]);
    expected_x.set({0}, expected_y[{0}]);
    expected_y.set({}, old_x);
    transfer.run();
    EXPECT_TRUE(has_value(x, expected_x));
    EXPECT_TRUE(has_value(y, expected_y));
  }
}

// The targets lie before, after, between and around the sources, in no order.
TEST(Transfer, ShufflesRowsAndColumnsOfOneTensor) {
  Random random(63);
  for (int trial = 0; trial < trials(10) && !any_failure(); ++trial) {
    const Array before = Array::arange({12, 12}, DType::int16);
    const Array expected = before.copy();
    const Tensor x = distribute(world(), before, line_mesh(), {Shard(trial % 2)});
    std::vector<Transfer::Copy> copies;
    const auto add = [&](const Index& from, const Index& to) {
      copies.push_back({x[from], x[to]});
      expected.set(to, before[from]);
    };
    add({random.between(0, 11), Slice{2, 9}}, {Slice{2, 9}, 11});
    for (std::int64_t step = 0; step < 12; ++step) {
      if (random.chance(0.3)) continue;
      add({random.between(0, 11), Slice{1, 12}}, {step * 5 % 12, Slice{0, 11}});
    }
    Transfer(world(), copies).run();
    EXPECT_TRUE(has_value(x, expected));
  }
}

TEST(Transfer, RanksMayDifferInTheirOptions) {
  if (device_kind() == DeviceKind::cuda) GTEST_SKIP() << "a GPU would set aside gigabytes";
  const Shape staging{INT64_MAX, std::int64_t{1} << 50, 5000, 1, 1 << 20};
  const int rank = world().rank();
  const World mixed({.staging_bytes = staging[rank % 5], .ranks_per_node = rank < 4 ? 4 : 1});
  const Array whole = Array::arange({41, 37}, DType::float64);
  const Tensor x = distribute(mixed, whole, line_mesh(), {Shard(0)});
  const Tensor terms = x.reshard({Partial()});
  const Tensor y = zeros(mixed, Layout(line_mesh(), x.shape(), {Shard(1)}), x.dtype());
  Transfer(mixed, {{x, y}, {terms[{Slice{.step = -1}}], x}}).run();
  EXPECT_TRUE(same(collect(y), whole));
  EXPECT_TRUE(same(collect(x), whole[{Slice{.step = -1}}]));
}

TEST(Transfer, TakesLocalArraysAndNumbersWithoutSending) {
  const Tensor x = zeros(world(), Layout(line_mesh(), {2, 7}, {Shard(1)}), DType::float32);
  const Array row = Array::zeros({7}, DType::float32, world().device());
  const Transfer transfer(world(), {{row, x[{0}]}, {2.5, x[{1}]}});
  row.set({}, 4);
  EXPECT_EQ(bytes_moved([&] { transfer.run(); }).data, 0);
  EXPECT_TRUE(has_value(x[{0}], Array::full({7}, 4, DType::float32)));
  EXPECT_TRUE(has_value(x[{1}], Array::full({7}, 2.5, DType::float32)));
}

TEST(Transfer, AllocatesNothingWhenItRuns) {
  if (device_kind() == DeviceKind::cuda) GTEST_SKIP() << "the GPU's runtime allocates for itself";
  const auto tensor = [](const Placement& placement) {
    return arange(world(), Layout(line_mesh(), {70, 90}, {placement}), DType::float32);
  };
  const Tensor x = tensor(Shard(0));
  const Transfer transfer(world(), {{x[{Slice{.step = -1}}], tensor(Shard(1))},
                                    {tensor(Partial()), tensor(Replicate{})},
                                    {tensor(Shard(1)), tensor(Partial())},
                                    {x[{Slice{.stop = -1}}], x[{Slice{.start = 1}}]}});
  EXPECT_EQ(allocations_during([&] { transfer.run(); }), 0);
  EXPECT_GT(allocations_during([&] { (void)x.reshard({Shard(1)}); }), 0);
}

TEST(Transfer, RefusesWhatIsNoPlainCopy) {
  const Layout layout(line_mesh(), {4, 3}, {Shard(0)});
  const Tensor x = zeros(world(), layout, DType::float32);
  EXPECT_TRUE(all_refuse(
      [&] {
        (void)Transfer(world(), {{x, x}, {x[{0}], x}});
      },
      ErrorKind::value, {"[transfer]", "copy 1", "[3]", "one shape and dtype"}));
  EXPECT_TRUE(all_refuse([&] { (void)Transfer(zeros(world(), layout, DType::int8), x); },
                         ErrorKind::type, {"int8", "float32"}));
  if (world().size() == 1) return;
  const Transfer first(x, x);
  const Transfer second(x, x);
  EXPECT_TRUE(all_refuse([&] { (world().rank() == 0 ? first : second).run(); }, ErrorKind::mismatch,
                         {"[transfer]", "number"}));
}

// What a box holds, element by element, where `before` stands for memory that is left alone.
Array naive_box(const Array& whole, const Box& box, const Edges& edges, int before) {
  const std::vector<int> values = whole.to_vector<int>();
  std::vector<int> result;
  for (std::int64_t number = 0; number < element_count(box.shape); ++number) {
    const Shape at = coordinates_of(number, box.shape);
    std::optional<int> outside;
    std::int64_t source = 0;
    for (int axis = 0; axis < whole.ndim(); ++axis) {
      const std::int64_t length = whole.shape()[axis];
      std::int64_t position = box.offset[axis] + at[axis];
      if (const auto* fixed = std::get_if<Fixed>(&edges[axis])) {
        if (position < 0 || position >= length) outside = fixed->value.value_or(before).as<int>();
      } else {
        position = (position % length + length) % length;
      }
      source = source * length + position;
    }
    result.push_back(outside ? *outside : values[source]);
  }
  return Array::from(result).reshape(box.shape).astype(whole.dtype());
}

Edges random_edges(Random& random, const Shape& shape) {
  Edges edges;
  for (const std::int64_t length : shape) {
    edges.emplace_back(Fixed{random.between(61, 99)});
    if (random.chance(0.3)) edges.back() = Fixed{};
    if (random.chance(0.5) && length > 0) edges.back() = Periodic{};
  }
  return edges;
}

TEST(ReadBox, GivesEachRankItsOwnBox) {
  Random random(61);
  for (int trial = 0; trial < trials(80) && !any_failure(); ++trial) {
    const Array whole =
        random_array(random, random_shape(random), random.pick({DType::int8, DType::float64}));
    const Tensor x = placed(random, whole, random_mesh(random, world().size()));
    const Edges edges = random_edges(random, whole.shape());
    const bool inside = random.chance(0.5);
    Box own;
    std::int64_t bytes = 0;
    for (int rank = 0; rank < world().size(); ++rank) {
      Box box;
      for (const std::int64_t length : whole.shape()) {
        box.offset.push_back(inside ? random.between(0, length / 2) : random.between(-5, length));
        box.shape.push_back(random.between(0, inside ? length - box.offset.back() : 6));
      }
      if (rank == world().rank()) own = box;
      if (!inside) continue;
      for (const std::int64_t number :
           part_of(Array::arange(whole.shape()), box).to_vector<std::int64_t>()) {
        bytes += holds(x.layout(), rank, number) ? 0 : item_size(x.dtype());
      }
    }
    SCOPED_TRACE(::testing::Message() << own << " of " << x);
    Array got;
    const BytesSent moved = bytes_moved([&] { got = read_box(x, own, inside ? Edges() : edges); });
    EXPECT_TRUE(same(got, naive_box(whole, own, edges, 0)));
    if (inside && !x.layout().pending()) {
      EXPECT_EQ(moved.data, bytes);
    }
  }
}

TEST(Halo, FillsTheCallersPaddedMemoryOnEveryRun) {
  Random random(62);
  for (int trial = 0; trial < trials(50) && !any_failure(); ++trial) {
    const Shape shape = random_shape(random, 1);
    const Layout layout = random_layout(random, random_mesh(random, world().size()), shape);
    const Edges edges = random_edges(random, shape);
    Shape widths;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) widths.push_back(random.between(0, 2));
    if (layout.segmented()) {
      const Tensor x = zeros(world(), layout, DType::int32);
      EXPECT_TRUE(all_refuse([&] { (void)Transfer::halo(x, widths, x.local(), edges); },
                             ErrorKind::value, {"[halo]", "segment"}));
      continue;
    }
    std::optional<Box> grown = layout.box(world().rank());
    Array padded;
    Array middle;
    if (grown) {
      const Box piece{widths, grown->shape};
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        grown->offset[axis] -= widths[axis];
        grown->shape[axis] += 2 * widths[axis];
      }
      const Shape reversed(grown->shape.rbegin(), grown->shape.rend());
      padded = Array::full(reversed, 100, DType::int32, world().device()).transpose();
      middle = part_of(padded, piece);
    }
    const Tensor x = from_local(world(), middle, layout.mesh(), layout.placements());
    if (layout.pending() && element_count(shape) > 0) {
      EXPECT_TRUE(all_refuse([&] { (void)Transfer::halo(x, widths, padded, edges); },
                             ErrorKind::value, {"[halo]", "this rank's term"}));
      if (grown) padded = padded.copy();
    }
    const Transfer halo = Transfer::halo(x, widths, padded, edges);
    for (int run = 0; run < 2; ++run) {
      const Array whole = random_array(random, shape, DType::int32);
      x.set({}, whole);
      halo.run();
      if (grown) {
        EXPECT_TRUE(same(padded, naive_box(whole, *grown, edges, 100))) << x;
      }
    }
  }
}

TEST(Halo, MovesOnlyTheHalo) {
  const int ranks = world().size();
  const Tensor x = arange(world(), Layout(line_mesh(), {std::int64_t{4} * ranks, 9}, {Shard(0)}));
  const Array padded = Array::empty({6, 9}, DType::int64, world().device());
  const auto bytes = [&](const Edges& edges) {
    return bytes_moved([&] { Transfer::halo(x, {1, 0}, padded, edges).run(); }).data;
  };
  EXPECT_EQ(bytes({Fixed{0}}), 2 * (ranks - 1) * 9 * 8);
  EXPECT_EQ(bytes({Periodic{}}), ranks == 1 ? 0 : 2 * ranks * 9 * 8);
}

TEST(ReadBox, RefusesABadBoxOfOneRankOnAll) {
  const Tensor x = zeros(world(), Layout(line_mesh(), {4, 0}, {Shard(0)}), DType::uint8);
  const Box none{{0, 0}, {0, 0}};
  const auto read = [&](const Box& box, const Edges& edges = {}) {
    return [=] { (void)read_box(x, world().rank() == world().size() - 1 ? box : none, edges); };
  };
  EXPECT_TRUE(all_refuse(read({{3, 0}, {2, 1}}), ErrorKind::index,
                         {"[read_box]", "[3:5, 0:1]", "axis 0 of length 4"}));
  EXPECT_TRUE(all_refuse(read({{0, 0}, {1, 1}}, {Periodic{}}), ErrorKind::index, {"empty axis"}));
  EXPECT_TRUE(all_refuse(read({{0}, {1}}), ErrorKind::value, {"expected 2 offsets"}));
  EXPECT_TRUE(all_refuse(read({{INT64_MAX, 0}, {1, 1}}, {Fixed{}}), ErrorKind::value, {"2^61"}));
  EXPECT_TRUE(all_refuse(read(none, Edges(3)), ErrorKind::value, {"3 edges"}));
  EXPECT_TRUE(all_refuse(
      [&] {
        (void)Transfer::halo(x, {1, -1}, x.local(), {Fixed{}});
      },
      ErrorKind::value, {"[halo]", "[1, -1]"}));
  EXPECT_TRUE(all_refuse(
      [&] {
        (void)Transfer::halo(x, {1, 1}, x.local(), {Fixed{}});
      },
      ErrorKind::value, {"[halo]", "for box [-1:"}));
}

TEST(Transfer, CanBeBoundToOtherMemory) {
  Random random(170);
  for (int trial = 0; trial < trials(60) && !any_failure(); ++trial) {
    const Shape shape = random_shape(random);
    const Mesh mesh = random_mesh(random, world().size());
    const Layout from = placed(random, Array::zeros(shape, DType::int32), mesh).layout();
    const Layout to = random_layout(random, mesh, shape);
    const Tensor first = zeros(world(), to, DType::int32);
    const Transfer transfer(zeros(world(), from, DType::int32), first);
    for (int time = 0; time < 3; ++time) {
      const Array whole = random_array(random, shape, DType::int32);
      // The pieces of `placed` have other strides.
      const Tensor source =
          time == 1 ? placed(whole, from) : placed(whole, from).reshard(from.placements());
      const Tensor target = zeros(world(), to, DType::int32);
      transfer.bind(source, target);
      transfer.run();
      EXPECT_TRUE(has_value(target, whole)) << source << " to " << target;
    }
    EXPECT_TRUE(has_value(first, Array::zeros(shape, DType::int32)));
  }
}

TEST(Transfer, FollowsMemoryThatComesToOverlap) {
  const Layout layout(line_mesh(), {11}, {Shard(0)});
  const Slice back{.step = -1};
  const Tensor x = arange(world(), layout);
  const Transfer transfer(arange(world(), layout)[back], arange(world(), layout));
  transfer.bind(x[back], x);
  transfer.run();
  EXPECT_TRUE(has_value(x, Array::arange({11})[back]));
  EXPECT_TRUE(all_refuse([&] { transfer.bind(x[back].astype(DType::int8), x.astype(DType::int8)); },
                         ErrorKind::value, {"[bind]", "source of copy 0", "int8", "as it was"}));
  EXPECT_TRUE(all_refuse([&] { transfer.bind({}); }, ErrorKind::value, {"0 copies; expected 1"}));
  transfer.run();
  EXPECT_TRUE(has_value(x, Array::arange({11})));
}

TEST(Transfer, AHaloCanBeBoundToOtherMemory) {
  const std::int64_t length = 3 * std::int64_t{world().size()};
  const Layout layout(line_mesh(), {length}, {Shard(0)});
  const auto memory = [] { return Array::zeros({5}, DType::int64, world().device()); };
  const Transfer halo =
      Transfer::halo(zeros(world(), layout, DType::int64), {1}, memory(), {Periodic{}});
  const Array padded = memory();
  halo.bind(arange(world(), layout), padded);
  halo.run();
  Shape expected;
  for (int at = -1; at < 4; ++at) expected.push_back((3 * world().rank() + at + length) % length);
  EXPECT_EQ(padded.to_vector<std::int64_t>(), expected);
}

}  // namespace
}  // namespace shardex::testing
