// What the calls of a World do when NCCL fails on one rank. Part of the program of nccl_test.cpp.

#include <nccl.h>

#include "dist/src/world/runtime.h"
#include "shardex/tensor.h"
#include "shardex/transfer.h"
#include "tests/support/support.h"

namespace shardex::testing {
namespace {

using fake::Fault;

/// A World that a test may break. It would wait far longer than any test does.
struct Job {
  Job()
      : world(MPI_COMM_WORLD, {.device = DeviceKind::cuda,
                               .timeout = std::chrono::minutes(10),
                               .gpu_staging_bytes = 256}) {
    MPI_Barrier(MPI_COMM_WORLD);  // Or the alarm of a failure may reach a slow rank in here.
  }
  ~Job() { MPI_Barrier(MPI_COMM_WORLD); }

  [[nodiscard]] Tensor spread(const Array& array, int axis) const {
    return distribute(world, array, Mesh{{"x", 3}}, {Shard(axis)});
  }
  /// As a caller would that knows nothing of Shardex's waits.
  void block_in_cuda() const {
    cudaSetDevice(world.device().ordinal());
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    cudaSetDevice(0);
  }

  const World world;
  const Array whole = Array::arange({9, 24}, DType::int32);
  const Tensor rows = spread(whole, 0);
  const Tensor columns = spread(whole, 1);
  const Tensor ids = spread(Array::from(std::vector<std::int64_t>{8, 4, 2, 0, 7, 5, 1, 3, 6}), 0);
};

/// Fails each group of `call` in turn on rank 1, in each way.
void fail_every_group(const std::string& operation, void (*call)(const Job&)) {
  for (const Fault fault :
       {Fault::call, Fault::group_end, Fault::launch, Fault::stall, Fault::rubbish}) {
    for (int skipped = 0;; ++skipped) {
      SCOPED_TRACE(::testing::Message()
                   << "fault " << static_cast<int>(fault) << " after " << skipped);
      const Job job;
      if (job.world.rank() == 1) fake::fail_group(fault, skipped);
      std::optional<Error> error;
      try {
        job.world.together(operation, [&] {
          call(job);
          job.world.device().synchronize();
        });
      } catch (const Error& thrown) {
        error = thrown;
      }
      if (!error) {
        EXPECT_GT(skipped, 1);
        EXPECT_EQ(fake::fault_is_pending(), job.world.rank() == 1);
        fake::fail_group(Fault::none);
        break;
      }
      EXPECT_TRUE(
          refuses([&] { throw Error(*error); }, ErrorKind::device,
                  {"[" + operation + "] NCCL failed on rank 1 in " + operation, "as asked"}));
      EXPECT_EQ(fake::live_communicators(), 0);
      // What is queued runs to its end, on live memory and with positions that are in range.
      job.block_in_cuda();
      EXPECT_TRUE(refuses([&] { (void)collect(job.rows); }, ErrorKind::other, {"unusable"}));
      EXPECT_TRUE(
          refuses([&] { (void)job.rows.local().to(Device()); }, ErrorKind::other, {"unusable"}));
    }
  }
}

TEST(NcclFault, InACopyEndsItOnEveryRank) {
  fail_every_group("shift", [](const Job& job) { job.rows.set({}, job.columns); });
}

TEST(NcclFault, InAReadByPositionsEndsItOnEveryRank) {
  fail_every_group("lookup", [](const Job& job) { (void)job.rows[{job.ids}]; });
}

TEST(NcclFault, InAWriteByPositionsEndsItOnEveryRank) {
  fail_every_group("update", [](const Job& job) { job.rows.accumulate({job.ids}, job.columns); });
}

TEST(NcclFault, ThatComesToLightLaterNamesTheOperationThatItHit) {
  const Job job;
  const Tensor one_round = job.spread(Array::arange({3, 3}, DType::int8), 0);
  if (job.world.rank() == 1) fake::fail_group(Fault::stall);
  const auto calls = [&] {
    const Tensor moved = one_round.reshard({Shard(1)});
    MPI_Barrier(MPI_COMM_WORLD);
    job.world.together("later", [&] { job.world.device().synchronize(); });
  };
  EXPECT_TRUE(refuses(calls, ErrorKind::device, {"[later] NCCL failed on rank 1 in reshard"}));
}

TEST(NcclFault, FreesACallerThatWaitsByOtherMeans) {
  const Job job;
  const Transfer transfer(job.spread(Array::arange({3, 3}, DType::int8), 0),
                          job.spread(Array::zeros({3, 3}, DType::int8), 1));
  if (job.world.rank() == 1) fake::fail_group(Fault::stall);
  transfer.run();
  MPI_Barrier(MPI_COMM_WORLD);
  job.block_in_cuda();
  if (job.world.rank() == 1) {
    EXPECT_EQ(fake::live_communicators(), 0);
  }
  const auto wait = [&] { job.world.together("later", [&] { job.world.device().synchronize(); }); };
  EXPECT_TRUE(refuses(wait, ErrorKind::device, {"in transfer", "as asked"}));
}

TEST(NcclFault, ARankThatNeverArrivesAbortsTheOthersCommunicators) {
  const Job job;
  job.world.device().synchronize();
  detail::Runtime::of(job.world).communicator().set_timeout(2);
  if (job.world.rank() == 2) return;
  EXPECT_TRUE(refuses([&] { (void)job.rows.reshard({Shard(1)}); }, ErrorKind::timeout,
                      {"[reshard]", "rank 2"}));
  EXPECT_EQ(fake::live_communicators(), 0);
}

}  // namespace
}  // namespace shardex::testing
