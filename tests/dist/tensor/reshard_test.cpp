#include "shardex/plan.h"
#include "tests/dist/placed.h"

namespace shardex::testing {
namespace {

TEST(Reshard, MovesExactlyWhatRanksLack) {
  Random random(20);
  for (int trial = 0; trial < trials(450) && !any_failure(); ++trial) {
    const Array whole = random_array(random, random_shape(random), dtype_for(trial));
    const Mesh mesh = random_mesh(random, world().size());
    const Tensor x = placed(random, whole, mesh);
    const Layout to = random_layout(
        random, random.chance(0.7) ? mesh : random_mesh(random, world().size()), whole.shape(),
        random.pick<std::optional<ReduceOp>>({{}, {}, {}, ReduceOp::sum, ReduceOp::max}));
    SCOPED_TRACE(::testing::Message() << x << " to " << to);
    std::optional<Tensor> y;
    const BytesSent moved = bytes_moved([&] { y = x.reshard(to.mesh(), to.placements()); });
    EXPECT_EQ(y->layout(), to);
    EXPECT_TRUE(y->local().is_contiguous());
    EXPECT_TRUE(has_value(*y, whole));
    EXPECT_EQ(moved.data, lacking(x.layout(), to) * item_size(whole.dtype()));
    EXPECT_EQ(moved.control, 0);
  }
}

TEST(Reshard, FoldsInCoordinateOrderOnEveryReplica) {
  // The ranks stand in reverse, and these terms round differently in any other order.
  const int ranks = world().size();
  std::vector<int> reverse(ranks);
  for (int rank = 0; rank < ranks; ++rank) reverse[rank] = ranks - 1 - rank;
  const Mesh mesh({{"x", ranks}}, reverse);
  const auto terms = [](int coordinate) {
    Random random(coordinate);
    std::vector<float> values(1000);
    for (float& value : values) value = static_cast<float>(random.between(-9999, 9999)) / 777;
    return values;
  };
  const std::vector<std::pair<ReduceOp, float (*)(float, float)>> folds{
      {ReduceOp::sum, [](float a, float b) { return a + b; }},
      {ReduceOp::avg, [](float a, float b) { return a + b; }},
      {ReduceOp::prod, [](float a, float b) { return a * b; }},
      {ReduceOp::max, [](float a, float b) { return std::max(a, b); }},
      {ReduceOp::min, [](float a, float b) { return std::min(a, b); }}};
  for (const auto& [op, fold] : folds) {
    std::vector<float> expected = terms(0);
    for (int coordinate = 1; coordinate < ranks; ++coordinate) {
      std::transform(expected.begin(), expected.end(), terms(coordinate).begin(), expected.begin(),
                     fold);
    }
    for (float& value : expected) value /= op == ReduceOp::avg ? static_cast<float>(ranks) : 1;
    const Array own = Array::from(terms(ranks - 1 - world().rank())).to(world().device());
    const Tensor x = from_local(world(), own, mesh, {Partial(op)});
    EXPECT_TRUE(has_value(x.reshard({Shard(0)}), Array::from(expected))) << to_string(op);
    std::optional<Tensor> y;
    EXPECT_EQ(bytes_moved([&] { y = x.reshard({Replicate{}}); }).data, 2 * (ranks - 1) * 4000);
    EXPECT_TRUE(has_value(*y, Array::from(expected))) << to_string(op);
  }
}

TEST(Reshard, WrapsIntegerSums) {
  const Array own = Array::full({500}, 100, DType::int8, world().device());
  const auto sum = static_cast<std::int8_t>(100 * world().size());
  EXPECT_TRUE(has_value(from_local(world(), own, line_mesh(), {Partial()}),
                        Array::full({500}, sum, DType::int8)));
}

TEST(Reshard, ThroughAPendingReductionChangesNoBit) {
  const Array whole = Array::from<float>({-3, 3, -0.0F, 0.1F, 3e38F});
  const Tensor x = distribute(world(), whole, line_mesh(), {Replicate{}});
  for (const char* placement : {"P", "Pprod", "Pmax", "Pmin", "Pavg"}) {
    EXPECT_TRUE(has_value(x.reshard(parse_placements(placement)), whole));
  }
}

TEST(Reshard, CarriesLargeMessagesWithTheDefaultStaging) {
  if (on_slow_gpu()) GTEST_SKIP() << "too large to emulate";
  const World roomy({.device = device_kind()});
  const Shape shape{1031, 1543};
  const Tensor x = arange(roomy, Layout(line_mesh(), shape, {Shard(0)}), DType::int32);
  const Index flip{Slice{.step = -1}, Slice{.start = 1, .step = 2}};
  EXPECT_TRUE(same(collect(x[flip].reshard({Shard(1)})), Array::arange(shape, DType::int32)[flip]));
}

}  // namespace
}  // namespace shardex::testing
