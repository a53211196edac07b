#include "shardex/shardex.h"
#include "tests/dist/placed.h"

namespace shardex::testing {
namespace {

// After each test, the tensor is as it was and the World still works.
class Failure : public ::testing::Test {
 protected:
  void TearDown() override { EXPECT_TRUE(has_value(x.reshard({Shard(1)}), Array::arange({7, 3}))); }

  static Tensor sharded(const Array& array) {
    return distribute(world(), array, line_mesh(), {Shard(0)});
  }

  Tensor x = arange(world(), Layout(line_mesh(), {7, 3}, {Shard(0)}));
  bool last = world().rank() == world().size() - 1;
};

TEST_F(Failure, APositionThatOneRankSees) {
  const Tensor ids = sharded(Array::from<int>({0, 1, 2, 3, 4, -8}));
  const std::string_view text = "index -8 is out of range for axis 0 of length 7; expected -7 to 6";
  EXPECT_TRUE(all_refuse([&] { (void)x[ids]; }, ErrorKind::index, {"[get]", text}));
  EXPECT_TRUE(all_refuse([&] { x.set(ids, 5); }, ErrorKind::index, {"[set]", text}));
  EXPECT_TRUE(all_refuse([&] { x.accumulate(ids, x[Slice{1}]); }, ErrorKind::index, {text}));
  EXPECT_TRUE(all_refuse([&] { x.set({all, ids}, 5); }, ErrorKind::index, {"axis 1 of length 3"}));
  EXPECT_TRUE(all_refuse([&] { x.set(ids[-1], 5); }, ErrorKind::index, {text}));
}

TEST_F(Failure, ErrorsNameTheCallThatWasMade) {
  const Array a = Array::arange({7, 3});
  const Array ids = Array::from<int>({0, 7});
  const Array coordinates = ids.reshape({2, 1});
  const auto names = [](std::string_view text, const std::function<void()>& call) {
    return all_refuse(call, ErrorKind::index, {text});
  };
  EXPECT_TRUE(names("[gather_nd] index 7", [&] { (void)gather_nd(x, coordinates); }));
  EXPECT_TRUE(names("[gather_nd] index 7", [&] { (void)gather_nd(a, coordinates); }));
  EXPECT_TRUE(names("[set_grad] index 7", [&] { (void)set_grad(x, ids, 1, x); }));
  EXPECT_TRUE(names("[set_grad] index 7", [&] { (void)set_grad(a, ids, 1, a); }));
  if (world().size() == 1) return;
  const auto uneven = [&](const Array& piece, const Box& /*box*/) {
    return last ? Array() : piece;
  };
  EXPECT_TRUE(all_refuse([&] { (void)local_map(x, uneven); }, ErrorKind::value, {"[local_map]"}));
}

TEST_F(Failure, ErrorsOfInnerStepsNameTheOuterCall) {
  const auto names = [](std::string_view text, const std::function<void()>& call) {
    return all_refuse(call, ErrorKind::value, {text});
  };
  const Array a = Array::arange({7, 3});
  const Array wrong = Array::arange({5});
  const Mesh too_large{{"", world().size() + 1}};
  EXPECT_TRUE(
      names("[distribute]", [&] { (void)distribute(world(), a, line_mesh(), {Shard(2)}); }));
  EXPECT_TRUE(names("[zeros]", [&] { (void)zeros(world(), Layout(too_large, {2}), x.dtype()); }));
  EXPECT_TRUE(names("[set_value]", [&] { (void)paddle::set_value(x, {{0}, {0}, {2}}, wrong); }));
  EXPECT_TRUE(names("[set_value]", [&] { (void)paddle::set_value(a, {{0}, {0}, {2}}, wrong); }));
  EXPECT_TRUE(names("[slice_grad]", [&] { (void)paddle::slice_grad(a, {{0}, {0}, {2}}, wrong); }));
  EXPECT_TRUE(names("[transfer]", [&] { (void)Transfer::box(x, {{0, 0}, {1, 1}}, wrong); }));
  EXPECT_TRUE(all_refuse([&] { (void)verify_checkpoint(world(), "absent"); }, ErrorKind::file,
                         {"[verify]"}));
  // Within `together`, each call is the user's own.
  EXPECT_TRUE(
      names("[reshard]", [&] { world().together("mine", [&] { (void)x.reshard({Shard(2)}); }); }));
}

TEST_F(Failure, ReachesRanksThatHaveGoneOnToAnotherCall) {
  const auto work = [&] {
    if (last) (void)x[7];
    (void)roll(x, 1, 0);
  };
  EXPECT_TRUE(
      all_refuse([&] { world().together("mine", work); }, ErrorKind::index, {"[get] index 7"}));
}

TEST_F(Failure, BadIndicesAndValues) {
  const Tensor two = sharded(Array::from<int>({0, 1}));
  EXPECT_TRUE(all_refuse(
      [&] {
        x.set({two, std::vector{0, 1, 2}}, 5);
      },
      ErrorKind::index, {"do not broadcast"}));
  EXPECT_TRUE(all_refuse([&] { x.set(two.astype(DType::float32), 5); }, ErrorKind::index,
                         {"float32[2]", "expected integers"}));
  EXPECT_TRUE(all_refuse([&] { (void)x[two > 0]; }, ErrorKind::index, {"length 2; expected 7"}));
  EXPECT_TRUE(all_refuse([&] { x.set(Slice{.step = 0}, 5); }, ErrorKind::value, {"step 0"}));
  EXPECT_TRUE(all_refuse([&] { x.set(all, two); }, ErrorKind::value,
                         {"length 2 where axis 1 has length 3"}));
  EXPECT_TRUE(all_refuse([&] { x.set(x > 17, two); }, ErrorKind::value, {"selection [3]"}));
  EXPECT_TRUE(
      all_refuse([&] { x.set(all, 1e30); }, ErrorKind::overflow, {"out of range for int64"}));
}

TEST_F(Failure, ASpecInPlaceOfAnIndex) {
  for (const Spec& spec :
       {Spec(DType::int64, Shape{}), Spec(DType::int64, Shape{2}), x[{0, 0}].spec()}) {
    EXPECT_TRUE(all_refuse([&] { (void)x[spec]; }, ErrorKind::type, {"[get]", "has no data"}));
    EXPECT_TRUE(all_refuse([&] { x.set(spec, -1); }, ErrorKind::type, {"[set]", "has no data"}));
  }
}

TEST_F(Failure, BadLayouts) {
  EXPECT_TRUE(all_refuse([&] { (void)x.reshard({Shard(2)}); }, ErrorKind::value, {"axis 2"}));
  EXPECT_TRUE(all_refuse(
      [&] {
        (void)x.reshard({Shard(0), Shard(1)});
      },
      ErrorKind::value, {"does not fit mesh"}));
  EXPECT_TRUE(all_refuse(
      [&] {
        (void)x.reshard(parse_mesh("8x8"), {Shard(0), Shard(1)});
      },
      ErrorKind::value, {"needs 64 ranks"}));
  EXPECT_TRUE(all_refuse([&] { (void)x.reshard({Partial(ReduceOp::avg)}); }, ErrorKind::type,
                         {"Pavg for int64"}));
}

TEST_F(Failure, NoMemoryOnOneRank) {
  Shape sizes(world().size(), 1);
  sizes.back() = std::int64_t{1} << 55;
  const Layout layout(line_mesh(), {sizes.back() + world().size() - 1}, {Shard(0, sizes)});
  EXPECT_TRUE(
      all_refuse([&] { (void)zeros(world(), layout, DType::int8); }, ErrorKind::memory, {}));
}

TEST_F(Failure, TheCallersCodeThrowsOnOneRank) {
  const auto work = [&] {
    if (last) throw std::runtime_error("no such thing");
    x.set(all, 0);
  };
  EXPECT_TRUE(all_refuse([&] { world().together("job", work); }, ErrorKind::other,
                         {"[job] no such thing"}));
  const auto map = [&](const Array& piece, const Box& /*box*/) { return last ? piece[99] : piece; };
  EXPECT_TRUE(all_refuse([&] { (void)local_map(x, map); }, ErrorKind::index, {"index 99"}));
}

TEST_F(Failure, RanksMakeDifferentCalls) {
  if (world().size() == 1) GTEST_SKIP() << "needs two ranks";
  EXPECT_TRUE(all_refuse([&] { x.set(last ? 1 : 2, 0); }, ErrorKind::mismatch, {")[1]", ")[2]"}));
  EXPECT_TRUE(all_refuse([&] { last ? x.set(0, 0) : (void)collect(x); }, ErrorKind::mismatch,
                         {"collect of", "set of"}));
}

// The last rank makes another call than the others, and both are shown.
class Mismatch : public Failure {
 protected:
  void SetUp() override {
    if (world().size() == 1) GTEST_SKIP() << "needs two ranks";
  }

  static void expect(const std::function<void()>& call, std::string_view first,
                     std::string_view other) {
    const std::string rank = "and rank " + std::to_string(world().size() - 1) + " is in";
    EXPECT_TRUE(all_refuse(call, ErrorKind::mismatch, {"rank 0 is in", first, rank, other}));
  }

  int one = last ? 2 : 1;
};

TEST_F(Mismatch, InReadsAndWrites) {
  const Array ids = Array::arange({one});
  expect([&] { (void)x[ids]; }, "[int64[1]]", "[int64[2]]");
  expect([&] { (void)x[{ids[0], Slice{one}}]; }, ", 1:]", ", 2:]");
  expect([&] { (void)(x > one); }, "of 1 < int64", "of 2 < int64");
  expect([&] { x.set(0, one); }, "with 1", "with 2");
  expect([&] { last ? x.set(0, 0) : x.accumulate(0, 0); }, "accumulate of", "set of");
  expect([&] { (void)collect(x[Slice{one}]); }, "int64[6, 3]", "int64[5, 3]");
  expect([&] { (void)paddle::slice(x, {{0}, {one}, {7}}); }, "1:7", "2:7");
}

TEST_F(Mismatch, InReshardsAndNewTensors) {
  expect([&] { (void)x.reshard({Shard(one - 1)}); }, "to S0", "to S1");
  expect([&] { (void)x.astype(last ? DType::int8 : DType::int16); }, "to int16", "to int8");
  expect([&] { (void)sharded(Array::arange({one})); }, "int64[1]", "int64[2]");
  expect([&] { (void)world().all_gather(Shape(one)); }, "1 values", "2 values");
  expect([&] { last ? (void)world().broadcast("") : x.set(0, 0); }, "set of", "broadcast");
}

TEST_F(Mismatch, InTransfers) {
  std::vector<Transfer::Copy> copies(last ? 0 : 1, {x, x});
  expect([&] { (void)Transfer(world(), copies); }, "1 copy", "0 copies");
  Transfer(world(), {}).run();
  // The calls are too long to show whole.
  copies.assign(200, {x[Slice{.stop = 0}], x[Slice{.stop = 0}]});
  copies.push_back({one * 111, x});
  expect([&] { (void)Transfer(world(), copies); }, "111 to", "222 to");
  const Shape grown{x.local().shape()[0] + 2 * std::int64_t{one}, 3};
  const Array padded = Array::empty(grown, x.dtype(), world().device());
  expect([&] { (void)Transfer::halo(x, {one, 0}, padded, {Periodic{}}); }, "[1, 0]", "[2, 0]");
}

TEST_F(Mismatch, InViewsOfOneLayout) {
  const Tensor column = x[{all, one}];
  EXPECT_EQ(column.layout(), (x[{all, 0}].layout()));
  expect([&] { (void)collect(column); }, "(view [:, 1])", "(view [:, 2])");
  expect([&] { (void)collect(x[Slice{.step = -3}].transpose()[one]); },
         "(view [6::-3].transpose(1, 0)[1])", "(view [6::-3].transpose(1, 0)[2])");
  // A difference still shows once its step has given way to a hash.
  Tensor chained = column;
  for (int step = 0; step < 20; ++step) chained = chained[Slice{.step = -1}];
  expect([&] { (void)collect(chained); }, "(view #", "(view #");
  expect([&] { column.set({}, 0); }, "(view ", "(view ");
  expect([&] { x.set({all, 0}, column); }, "(view ", "(view ");
  expect([&] { (void)Transfer(0, column); }, "(view ", "(view ");
  const Tensor ids = zeros(world(), Layout(line_mesh(), {3, 3}), DType::int8);
  expect([&] { (void)x[ids[one]]; }, "(view ", "(view ");
  expect([&] { (void)collect(last ? ids.transpose() : ids); }, "collect", "(view ");
  // Other spellings of one index are the same view.
  EXPECT_TRUE(same(collect(last ? x[ellipsis][{all, -1}] : x[{Slice{0, 9}, 2}]),
                   Array::arange({7, 3})[{all, 2}]));
}

TEST_F(Mismatch, InABadOption) {
  const std::chrono::seconds timeout(last ? -1 : 60);
  EXPECT_TRUE(all_refuse([&] { const World other({.timeout = timeout}); }, ErrorKind::value,
                         {"[world] got the time-out '-1'", "(on rank"}));
}

TEST_F(Mismatch, InContentsAtTheDataLevel) {
  const World checked(
      {.device = device_kind(), .check_level = last ? CheckLevel::data : CheckLevel::calls});
  const Mesh mesh = line_mesh();
  const std::string ranks = "on rank 0 and rank " + std::to_string(world().size() - 1);
  const auto differs = [&](std::string_view what, const std::function<void()>& call) {
    EXPECT_TRUE(all_refuse(call, ErrorKind::mismatch, {what, ranks}));
  };
  const Tensor y = arange(checked, Layout(mesh, {7, 3}, {Shard(0)}));
  for (const Device& device : {Device(), checked.device()}) {
    const Array ids = Array::from<int>({0, one}).to(device);
    const std::string_view what = "the local array int32[2] differs";
    differs(what, [&] { (void)y[{all, ids}]; });
    differs(what, [&] { y.set({0, Slice{1}}, ids); });
    differs(what, [&] { (void)(y[{all, Slice{1}}] == ids); });
    differs(what, [&] { (void)distribute(checked, ids, mesh, {Shard(0)}); });
    differs(what, [&] { save(checked, ids, "/nowhere/ids.npy"); });
  }
  EXPECT_TRUE(same(collect(y), Array::arange({7, 3})));

  // Equal elements pass in any strides, and one that differs shows even past the first megabyte.
  const Array whole = Array::arange({400, 700}, DType::int32, checked.device());
  const Array piece = last ? whole.transpose().copy().transpose() : whole;
  const Tensor replicas = from_local(checked, piece, mesh, {Replicate{}});
  const Transfer copy(replicas[-1], zeros(checked, Layout(mesh, {700}), DType::int32));
  EXPECT_TRUE(same(collect(replicas), whole));
  if (last) piece.set({-1, -1}, 0);
  differs("the replicas of int32[400, 700] R", [&] { (void)collect(replicas); });
  differs("the replicas of int32[700] R", [&] { copy.run(); });
  EXPECT_TRUE(same(collect(replicas[0]), whole[0]));

  // Pieces differ along the dimensions that do not replicate, and some ranks hold none.
  if (world().size() < 4) return;
  for (const Placement& first : Placements{Shard(0), Partial(), Only(1)}) {
    const Tensor grid = arange(checked, Layout(parse_mesh("2x2"), {4}, {first, Replicate{}}));
    EXPECT_TRUE(same(collect(grid), Array::arange({4})));
    if (world().rank() == 3) grid.local().set(0, 9);
    EXPECT_TRUE(
        all_refuse([&] { (void)collect(grid); }, ErrorKind::mismatch, {"on rank 2 and rank 3"}));
  }
}

}  // namespace
}  // namespace shardex::testing
