#include "shardex/grad.h"
#include "shardex/select.h"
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

TEST_F(Failure, RanksPassDifferentPlainArrays) {
  if (world().size() == 1) GTEST_SKIP() << "needs two ranks";
  const Array ids = Array::full({12}, last ? 0 : 6, DType::int32);
  EXPECT_TRUE(all_refuse([&] { (void)x[ids]; }, ErrorKind::mismatch, {"the same on every rank"}));
  const Array mask = Array::from<bool>({true, last, false});
  EXPECT_TRUE(all_refuse([&] { (void)x[{all, mask}]; }, ErrorKind::mismatch, {"the same mask"}));
}

}  // namespace
}  // namespace shardex::testing
