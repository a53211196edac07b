// The rules that the stand-in NCCL enforces, and how the transport keeps them. On three ranks
// with a fake GPU each. It starts MPI itself, so that a broken Communicator does not end the job.

#include <nccl.h>

#include <cstdlib>

#include "dist/src/comm/mpi/job.h"
#include "dist/src/exchange/transport/transport.h"
#include "ops/src/array/backend.h"
#include "shardex/transfer.h"
#include "tests/gpu/graph.h"
#include "tests/support/support.h"

namespace shardex::testing {
namespace {

using detail::Packet;

int my_rank() {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  return rank;
}

/// Each rank sends to the next, in a ring.
class Ring : public ::testing::Test {
 protected:
  Ring() { cudaSetDevice(0); }
  ~Ring() override { MPI_Barrier(MPI_COMM_WORLD); }

  [[nodiscard]] Array numbers(int value, std::int64_t count = 4) const {
    return Array::full({count}, value, DType::uint8, device_);
  }

  [[nodiscard]] cudaStream_t stream() const { return static_cast<cudaStream_t>(device_.stream()); }

  const int rank_ = my_rank();
  const int next_ = (rank_ + 1) % 3;
  const int previous_ = (rank_ + 2) % 3;
  Device device_ = Device::cuda(rank_);
};

class StandInNccl : public Ring {
 protected:
  StandInNccl() {
    cudaSetDevice(rank_);
    ncclUniqueId id{};
    ncclGetUniqueId(&id);
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    EXPECT_EQ(ncclCommInitRankConfig(&comm_, 3, id, rank_, &config), ncclInProgress);
    EXPECT_EQ(send(out_), ncclInvalidArgument);
    EXPECT_EQ(settle(), ncclSuccess);
  }
  ~StandInNccl() override { ncclCommAbort(comm_); }

  ncclResult_t send(const Array& a) {
    return ncclSend(a.data(), a.size(), ncclUint8, next_, comm_, stream());
  }
  ncclResult_t receive(const Array& a) {
    return ncclRecv(a.data(), a.size(), ncclUint8, previous_, comm_, stream());
  }
  ncclResult_t settle() {
    ncclResult_t state = ncclInProgress;
    while (state == ncclInProgress) ncclCommGetAsyncError(comm_, &state);
    return state;
  }

  ncclComm_t comm_ = nullptr;
  const Array out_ = numbers(rank_);
  const Array in_ = numbers(99);
};

TEST_F(StandInNccl, WorkQueuedBeforeTheGroupHasSettledOvertakesIt) {
  ncclGroupStart();
  send(out_);
  receive(in_);
  EXPECT_EQ(ncclGroupEnd(), ncclInProgress);
  const Array early = in_.copy();
  EXPECT_EQ(settle(), ncclSuccess);
  EXPECT_TRUE(same(in_.copy(), numbers(previous_)));
  EXPECT_TRUE(same(early, numbers(99)));
}

TEST_F(StandInNccl, ASendOutsideAGroupHoldsUpTheStream) {
  send(out_);
  EXPECT_EQ(settle(), ncclSuccess);
  receive(in_);
  MPI_Barrier(MPI_COMM_WORLD);
  ncclResult_t state = ncclSuccess;
  for (int turn = 0; turn < 100; ++turn) ncclCommGetAsyncError(comm_, &state);
  EXPECT_EQ(state, ncclInProgress);
  EXPECT_EQ(cudaStreamQuery(stream()), cudaErrorNotReady);
}

TEST_F(StandInNccl, HostMemoryIsCaught) {
  EXPECT_DEATH(send(Array::zeros({4}, DType::uint8)), "host memory is passed as device memory");
}

class NcclTransport : public Ring {
 protected:
  void connect(bool shared_gpu = false) {
    EXPECT_EQ(detail::load_nccl(), "");
    transport_ = detail::make_nccl_transport(*communicator_, device_, shared_gpu);
    await_peers();
  }
  /// Comes before a failure on purpose, whose alarm would reach a slow rank in its earlier work.
  static void await_peers() { MPI_Barrier(MPI_COMM_WORLD); }
  ~NcclTransport() override {
    transport_.reset();
    fake::ignores_waits = nullptr;
  }

  /// Takes away the waits of the World's stream, or those of the transport's.
  void ignore_waits(bool of_world) const {
    static cudaStream_t world;
    static bool which;
    world = stream();
    which = of_world;
    fake::ignores_waits = [](cudaStream_t stream) { return (stream == world) == which; };
  }
  /// What work that follows a round sees, if it runs as early as it may.
  Array seen_after_a_round() {
    const Array in = numbers(99);
    device_.synchronize();
    const Array out = numbers(rank_);
    round(0, {out}, {in});
    Array seen = in.copy();
    fake::advance(stream());
    transport_.reset();  // Waits for the round.
    return seen;
  }
  /// Frees what a round sends as early as may be, and waits for the round.
  void send_and_free(const Array& in) {
    round(0, {numbers(rank_)}, {in});
    fake::advance(stream());
    for (int slot : {1, 0}) round(slot, {in}, {spare_});
    device_.synchronize();
  }
  void round(int slot, const std::vector<Array>& out, const std::vector<Array>& in) {
    start(slot, out, in);
    transport_->finish(slot);
  }
  void start(int slot, const std::vector<Array>& out, const std::vector<Array>& in) {
    const auto packets = [](const std::vector<Array>& arrays, int peer) {
      std::vector<Packet> result;
      for (const Array& a : arrays) result.push_back({peer, a.data(), std::size_t(a.size())});
      return result;
    };
    transport_->start(slot, packets(out, next_), packets(in, previous_));
  }

  const Array spare_ = numbers(99);
  std::unique_ptr<detail::Communicator> communicator_ =
      std::make_unique<detail::Communicator>(detail::make_mpi_fabric(), 60);
  std::unique_ptr<detail::Transport> transport_;
};

TEST_F(NcclTransport, RoundsAndTheirPartsArriveInOrder) {
  connect();
  Array held = numbers(rank_);
  for (int turn = 0; turn < 7; ++turn) {
    const Array first = numbers(99);
    const Array second = numbers(99);
    round(turn % 2, {numbers(50), held}, {first, second});
    held = second.copy();
  }
  EXPECT_TRUE(same(held, numbers(previous_)));
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
}

TEST_F(NcclTransport, TheWorldsStreamRunsOnDuringARound) {
  connect();
  const Array out = numbers(rank_);
  start(0, {out}, {spare_});
  const Array packed = out.copy();
  const Array early = spare_.copy();
  EXPECT_TRUE(fake::advance(stream()));
  transport_->finish(0);
  EXPECT_TRUE(same(spare_.copy(), numbers(previous_)));
  EXPECT_TRUE(same(early, numbers(99)));
}

TEST_F(NcclTransport, ARoundFollowsEarlierWorkAndPrecedesLaterWork) {
  connect();
  EXPECT_TRUE(same(seen_after_a_round(), numbers(previous_)));

  connect();
  ignore_waits(true);
  EXPECT_TRUE(same(seen_after_a_round(), numbers(99)));
}

TEST_F(NcclTransport, WithoutTheForkARoundOvertakesThePacking) {
  connect();
  ignore_waits(false);
  const Array out = numbers(50);
  device_.synchronize();
  out.set({}, rank_);
  start(0, {out}, {spare_});
  transport_.reset();
  EXPECT_TRUE(same(spare_, numbers(50)));
}

TEST_F(NcclTransport, MemoryFreedAfterARoundOutlivesIt) {
  connect();
  const Array in = numbers(99);
  send_and_free(in);
  EXPECT_TRUE(same(in, numbers(previous_)));

  await_peers();
  ignore_waits(true);
  EXPECT_TRUE(refuses([&] { send_and_free(in); }, ErrorKind::device, {"was freed"}));
}

TEST_F(NcclTransport, AGraphThatAPeerNeverLaunchesEndsInATimeOut) {
  connect();
  communicator_->set_timeout(1);
  const Graph graph(device_, [&] { round(0, {}, {spare_}); });
  graph.launch();
  EXPECT_TRUE(refuses([&] { device_.synchronize(); }, ErrorKind::timeout, {"waited"}));
  transport_.reset();
  device_.synchronize();  // The abort has freed the stream, although the graph lives.
}

TEST_F(NcclTransport, RanksOnOneGpuMustPoseAsHosts) {
  device_ = Device::cuda(0);
  EXPECT_TRUE(refuses([&] { connect(); }, ErrorKind::device, {"rank 0", "Duplicate GPU"}));
  connect(true);
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_IFNAME"), "lo");
  const Array in = numbers(99);
  round(0, {numbers(rank_)}, {in});
  EXPECT_TRUE(same(in, numbers(previous_)));
  unsetenv("NCCL_HOSTID");
}

TEST_F(NcclTransport, AFailureToStartOnOneRankIsThrownOnAll) {
  setenv("SHARDEX_FAKE_NCCL_FAILS_ON", "1", 1);
  EXPECT_TRUE(refuses([&] { connect(); }, ErrorKind::device, {"rank 1", "failing as asked"}));
  unsetenv("SHARDEX_FAKE_NCCL_FAILS_ON");
  fake::fails_while_joining = rank_ == 2;
  EXPECT_TRUE(refuses([&] { connect(); }, ErrorKind::device, {"[world]", "rank 2", "as asked"}));
  EXPECT_EQ(fake::live_communicators(), 0);
  EXPECT_FALSE(communicator_->broken());
}

TEST_F(NcclTransport, AnErrorInMidTransferEndsTheWaitAndAllLaterOnes) {
  connect();
  const Array in = numbers(99, 5);
  const auto transfer = [&] {
    round(0, {numbers(rank_)}, {in});
    device_.synchronize();
  };
  EXPECT_TRUE(refuses(transfer, ErrorKind::device, {"NCCL failed", "differ in size"}));
  EXPECT_TRUE(refuses([&] { (void)in.to(Device()); }, ErrorKind::other, {"unusable", "NCCL"}));
}

TEST_F(NcclTransport, APeerThatNeverSendsEndsInATimeOut) {
  connect();
  communicator_->set_timeout(2);
  communicator_->set_operation("reshard");
  round(0, {}, {numbers(99)});
  EXPECT_TRUE(refuses([&] { device_.synchronize(); }, ErrorKind::timeout, {"[reshard]"}));
  transport_.reset();
  device_.synchronize();  // The abort has freed the stream.
}

TEST_F(NcclTransport, ARoundThatNobodyWatchesEndsInATimeOut) {
  connect();
  communicator_->set_timeout(1);
  communicator_->set_operation("reshard");
  round(0, {}, {numbers(99)});
  cudaSetDevice(rank_);
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  EXPECT_TRUE(refuses([&] { device_.synchronize(); }, ErrorKind::timeout, {"in reshard", "1 s"}));
}

class RowsToColumns : public ::testing::Test {
 protected:
  ~RowsToColumns() override { MPI_Barrier(MPI_COMM_WORLD); }

  const World world_{MPI_COMM_WORLD, {.device = DeviceKind::cuda}};
  const Mesh mesh_{{"x", 3}};
  const Array whole_ = Array::arange({9, 12}, DType::int32);
  const Tensor to_ = zeros(world_, Layout(mesh_, whole_.shape(), {Shard(1)}), whole_.dtype());
  const Transfer transfer_{distribute(world_, whole_, mesh_, {Shard(0)}), to_};
};

TEST_F(RowsToColumns, OneLaunchPacksForAllPeers) {
  const int before = fake::launches;
  transfer_.run();
  EXPECT_EQ(fake::launches - before, 2);  // The other is this rank's own part.
  EXPECT_TRUE(same(collect(to_), whole_));
}

TEST_F(RowsToColumns, AFailureDuringARoundStillJoinsIt) {
  fake::failing_launch = fake::launches + 2;
  // Otherwise a slow rank hears of another's failure before it comes to its own.
  fake::before_failing = [] { MPI_Barrier(MPI_COMM_WORLD); };
  const Graph graph(world_.device(), [&] {  // A capture ends well only if all of it is joined.
    EXPECT_TRUE(refuses([&] { transfer_.run(); }, ErrorKind::device, {"a kernel launch"}));
  });
}

TEST(World, UsesNcclUnlessRanksShareAGpu) {
  const auto tries_nccl = [](const WorldOptions& options) {
    return static_cast<bool>(refuses([&] { const World world(MPI_COMM_WORLD, options); },
                                     ErrorKind::device, {"NCCL cannot start"}));
  };
  setenv("SHARDEX_FAKE_NCCL_FAILS_ON", "0", 1);
  constexpr DeviceKind cuda = DeviceKind::cuda;
  EXPECT_TRUE(tries_nccl({.device = cuda}));
  EXPECT_FALSE(tries_nccl({.device = cuda, .gpu = 0}));
  EXPECT_FALSE(tries_nccl({.device = cuda, .gpu_transport = GpuTransport::staged}));
  EXPECT_TRUE(tries_nccl({.device = cuda, .gpu = 0, .gpu_transport = GpuTransport::nccl}));
  unsetenv("SHARDEX_FAKE_NCCL_FAILS_ON");
  unsetenv("NCCL_HOSTID");
}

/// The name of the suite makes it run first: a library that has loaded stays.
TEST(LoadNcclDeathTest, SaysWhyItCannot) {
  const std::string good = std::getenv("SHARDEX_NCCL_LIBRARY");
  for (const auto& [path, cause] : {std::pair{"/no/libnccl.so", "SHARDEX_NCCL_LIBRARY"},
                                    {"libm.so.6", "has no ncclGetVersion"}}) {
    setenv("SHARDEX_NCCL_LIBRARY", path, 1);
    EXPECT_NE(detail::load_nccl().find(cause), std::string::npos);
  }
  setenv("SHARDEX_NCCL_LIBRARY", good.c_str(), 1);
}

}  // namespace
}  // namespace shardex::testing

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
