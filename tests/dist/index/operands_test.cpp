// Ranks that pass different local arrays, or different tensors of one dtype and layout.
#include "shardex/shardex.h"
#include "tests/dist/allocations.h"
#include "tests/dist/placed.h"

namespace shardex::testing {
namespace {

class Operands : public ::testing::Test {
 protected:
  void SetUp() override {
    if (world().size() == 1) GTEST_SKIP() << "needs two ranks";
  }

  /// All ranks refuse `call` for `array`, and `x` is as it was.
  void differs(const std::string& array, const std::function<void()>& call) {
    EXPECT_TRUE(all_refuse(call, ErrorKind::mismatch,
                           {"the local array " + array + " differs " + ranks, "from_local(ids, "}));
    EXPECT_TRUE(has_value(x, whole));
  }

  const Array whole = Array::arange({7, 3});
  const Tensor x = distribute(world(), whole, line_mesh(), {Shard(0)});
  const bool last = world().rank() == world().size() - 1;
  const std::string ranks = "on rank 0 and rank " + std::to_string(world().size() - 1);
  const Array own = Array::from<int>({0, last ? 2 : 1, 0});
  const Array common = Array::from<int>({0, 1, 0});
};

TEST_F(Operands, OnTheHostAreComparedBeforeAnythingIsWritten) {
  differs("int32[3]", [&] { (void)x[own]; });
  differs("int32[3]", [&] { x.accumulate(own, 1); });
  differs("int32[3]", [&] { x.set(common, own); });
  differs("int32[3]", [&] { x.set(all, own); });
  differs("int32[3]", [&] { (void)(x == own); });
  differs("int32[3]", [&] { (void)get(own, x[{0, Slice{.stop = 2}}]); });
  differs("int32[3]", [&] { (void)distribute(world(), own, line_mesh(), {Shard(0)}); });
  differs("int32[3]", [&] { (void)get_grad(x, own, x[Slice{.stop = 3}]); });
  differs("int32[3]", [&] { (void)get_grad(x, 0, own); });
  differs("int32[3]", [&] { paddle::set_value_in_place(x, {{0}, {2}, {4}}, own); });
  differs("int32[3]", [&] { world().together("job", [&] { x.set(own, 0); }); });
  differs("int32[3, 1]", [&] { (void)gather_nd(x, own.reshape({3, 1})); });
  // As many true elements on every rank, and so the same traffic.
  const Array mask = Array::from<bool>({last, !last, false});
  differs("bool[3]", [&] { (void)x[{all, mask}]; });
  differs("bool[3]", [&] { x.set({all, mask}, 0); });
  differs("bool[3]", [&] { (void)masked_select(x, mask); });
}

TEST_F(Operands, OfDifferentLengthsGetTheSameAdvice) {
  const Array ids = Array::zeros({last ? 1 : 2}, DType::int8);
  EXPECT_TRUE(all_refuse([&] { x.accumulate(ids, 1); }, ErrorKind::mismatch,
                         {"int8[2]", "int8[1]", "from_local(ids, "}));
  // Which works.
  x.accumulate(from_local(world(), ids.to(world().device()), line_mesh(), {Shard(0)}), 1);
  whole.accumulate(0, 2 * world().size() - 1);
  EXPECT_TRUE(has_value(x, whole));
}

TEST_F(Operands, ThatOnlyGiveAShapeMayDiffer) {
  const Tensor grad = set_grad(own, all, own, x[0]).value;
  EXPECT_TRUE(has_value(grad, whole[0]));
}

TEST_F(Operands, MayLieAnywhereWithAnyStrides) {
  const Array row = Array::from<int>({4, 5, 6});
  const Array repeated = Array::wrap(row.data(), {3, 3}, DType::int32, {0, 1});
  const Device device = last ? world().device() : Device();
  const Array value = last ? repeated.transpose().copy().to(device).transpose() : repeated;
  x.set(common.to(last ? Device() : world().device()), value);
  x.set({6, 0}, Array::full({}, 9, DType::int8, device));
  whole.set(common, repeated);
  whole.set({6, 0}, 9);
  EXPECT_TRUE(has_value(x, whole));
}

TEST_F(Operands, OfATransferAreComparedOnEachRun) {
  const Array source = whole.copy().to(world().device());
  const Transfer transfer(source, x);
  transfer.run();
  if (device_kind() == DeviceKind::cpu) {
    EXPECT_EQ(allocations_during([&] { transfer.run(); }), 0);
  }
  if (last) source.set({6, 2}, -1);
  const auto run = [&] {
    transfer.run();
    (void)x[{0, 0}].item();
  };
  EXPECT_TRUE(all_refuse(run, ErrorKind::mismatch, {"int64[7, 3] differs", "transfer of number"}));
}

TEST_F(Operands, TellTensorsOfOneSpecApart) {
  const auto apart = [&](const Tensor& a, const Tensor& b) {
    const Tensor& chosen = last ? a : b;
    const auto refused = [&](const std::function<void()>& call) {
      EXPECT_TRUE(all_refuse(call, ErrorKind::mismatch, {"rank 0 is in", "(tensor "}));
    };
    refused([&] { (void)collect(chosen); });
    refused([&] { chosen[Slice{1}].set(all, 0); });
    refused([&] { a.set(all, chosen); });
    refused([&] { (void)Transfer(chosen, a); });
  };
  apart(x, x.reshard({Shard(0)}));
  const std::vector<Tensor> coordinates = nonzero(x);
  apart(coordinates[0], coordinates[1]);
  const WriteGrad<Tensor> grads = set_grad(x, all, x, x);
  apart(grads.target, grads.value);
  std::vector<Tensor> made;
  world().together("job", [&] { made = {x > 0, x > 1}; });
  apart(made[0], made[1]);
  EXPECT_TRUE(has_value(x, whole));
}

// The last rank fails before the others make a tensor, which they can do without it.
TEST_F(Operands, AreNumberedAlikeAfterAFailure) {
  const auto work = [&] {
    if (last) throw std::runtime_error("early");
    (void)(x == common);
  };
  EXPECT_TRUE(all_refuse([&] { world().together("job", work); }, ErrorKind::other, {"early"}));
  EXPECT_TRUE(has_value(x == common, whole == common));
}

class GpuOperands : public Operands {
 protected:
  void SetUp() override {
    if (device_kind() == DeviceKind::cpu) GTEST_SKIP() << "needs a GPU";
    Operands::SetUp();
  }

  /// `call` has no wait, so it goes through. The first call after a wait is refused in its place.
  void differs_later(const std::function<void()>& call, std::string_view name) {
    call();
    x.set(all, 0);
    gpu.synchronize();
    EXPECT_TRUE(all_refuse([&] { x.set(all, common); }, ErrorKind::mismatch,
                           {"[set]", ranks, "an earlier call", name, "may be wrong"}));
    EXPECT_TRUE(has_value(x, Array::zeros({7, 3}, DType::int64)));
  }

  const Device gpu = world().device();
};

TEST_F(GpuOperands, AreComparedAtTheWaitOfTheirCall) {
  differs("int32[3]", [&] { x.accumulate(own.to(gpu), 1); });
  differs("int32[3]", [&] { x.accumulate(last ? own : own.to(gpu), 1); });
  differs("int32[3]", [&] { x.set(all, own.to(Device::cuda(gpu.ordinal()))); });
  // Rank 0 holds nothing of this one, and so does not wait.
  if (world().size() < 3) return;
  const Tensor part = x.reshard(Mesh({{"x", 2}}, {1, world().size() - 1}), {Shard(0)});
  EXPECT_TRUE(all_refuse([&] { part.accumulate(own.to(gpu), 1); }, ErrorKind::mismatch,
                         {"int32[3] differs on rank 1 and rank"}));
  EXPECT_TRUE(has_value(part, whole));
}

TEST_F(GpuOperands, AreComparedAtALaterWaitOtherwise) {
  differs_later([&] { x.accumulate(all, own.to(gpu)); }, ": accumulate of");
  differs_later([&] { x.accumulate(all, last ? own : own.to(gpu)); }, ": accumulate of");
  differs_later([&] { (void)distribute(world(), own.to(gpu), line_mesh(), {Shard(0)}); },
                ": distribute of int32[3]");
}

TEST_F(GpuOperands, AreComparedThoughRanksWaitAtDifferentTimes) {
  x.set(all, own.to(gpu));
  if (!last) gpu.synchronize();
  x.set(all, common.to(gpu));
  gpu.synchronize();
  // Here the last rank knows less than the others do, but enough.
  EXPECT_TRUE(all_refuse([&] { x.set(all, common.to(last ? gpu : Device())); }, ErrorKind::mismatch,
                         {ranks, "an earlier call"}));
}

TEST_F(GpuOperands, DoNotHoldUpThoseOnTheHost) {
  x.set(all, whole.to(gpu));
  differs("int32[3]", [&] { x.set(all, own); });
}

}  // namespace
}  // namespace shardex::testing
