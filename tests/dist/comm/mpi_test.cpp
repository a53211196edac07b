// Time-outs, and living beside the caller's own use of MPI.
#include <gtest/gtest.h>

#include <chrono>
#include <thread>

#include "dist/src/exchange/exchange.h"
#include "dist/src/world/runtime.h"
#include "shardex/tensor.h"
#include "tests/support/support.h"

namespace {
thread_local MPI_Comm latest_split = MPI_COMM_NULL;
}

// Shows the tests a World's private communicator.
extern "C" int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm* newcomm) {
  const int code = PMPI_Comm_split(comm, color, key, newcomm);
  latest_split = *newcomm;
  return code;
}

namespace shardex::testing {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Unlike MPI_Barrier, it leaves the cores to the ranks that are still at work.
void meet() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; done == 0; std::this_thread::sleep_for(2ms)) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
}

Tensor rows(const World& world) {
  return arange(world, Layout(Mesh{{"x", world.size()}}, {20, 3}, {Shard(0)}));
}

// Making a World takes long on a busy machine, so a short time-out is set only afterwards.
void shorten_timeout(const World& world, double seconds) {
  detail::Runtime::of(world).communicator().set_timeout(seconds);
}

int rank_in(MPI_Comm communicator) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  return rank;
}

TEST(TimeOut, NamesTheOperationAndTheRanksThatNeverCame) {
  const World world;
  const int rank = world.rank();
  const Tensor x = rows(world);
  // The deadline of rank 2 is far off, as it would be had it come later. It is not taken for
  // absent.
  shorten_timeout(world, rank == 2 ? 10 : 2);
  const Clock::time_point start = Clock::now();
  meet();
  const bool absent = rank == 1 || rank == 6;
  if (!absent) {
    EXPECT_TRUE(refuses([&] { x.set(all, -1); }, ErrorKind::timeout,
                        {"[set] waited", " s for ranks 1,6;", "SHARDEX_TIMEOUT"}));
    EXPECT_GE(Clock::now() - start, 2s);
    EXPECT_TRUE(refuses([&] { (void)collect(x); }, ErrorKind::other,
                        {"[collect]", "unusable since set timed out"}));
  }
  meet();
  // One that comes at last is told at once, and its votes land in memory that is still there.
  if (rank == 1) {
    EXPECT_TRUE(refuses([&] { x.set(all, -1); }, ErrorKind::timeout, {" s for rank 6;"}));
  }
  meet();
  if (rank == 6) {
    EXPECT_TRUE(refuses([&] { x.set(all, -1); }, ErrorKind::timeout,
                        {"another rank waited", "perhaps this one"}));
  }
  meet();
  const Box box = *x.box();
  const Slice own{box.offset[0], box.offset[0] + box.shape[0]};
  EXPECT_TRUE(same(x.local(), Array::arange({20, 3})[own]));
}

TEST(TimeOut, InABroadcast) {
  const World world;
  shorten_timeout(world, 1);
  meet();
  if (world.rank() != 0) {
    EXPECT_TRUE(refuses([&] { (void)world.broadcast(""); }, ErrorKind::timeout,
                        {"[broadcast]", " s for rank 0;"}));
  }
  meet();
}

TEST(TimeOut, InATransferLeavesItsMemoryToMpi) {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank < 2 ? 0 : MPI_UNDEFINED, rank, &pair);
  if (pair == MPI_COMM_NULL) return meet();
  const World world(pair, {.ranks_per_node = 1});
  detail::Runtime& runtime = detail::Runtime::of(world);
  std::weak_ptr<void> watched;
  {
    const auto memory = std::make_shared<std::vector<char>>(1 << 20);
    watched = memory;
    const Array array = Array::wrap(memory->data(), {1 << 20}, DType::uint8, {}, {}, memory);
    detail::Exchange exchange(runtime.communicator(), runtime.channel(Device()));
    exchange.swap(1 - rank, {array[Slice{.stop = 1 << 19}]}, {array[Slice{1 << 19}]});
    runtime.collective("test", "", [&] {
      detail::Exchange::prepare(runtime.communicator(), std::array{&exchange});
    });
    if (rank == 0) {
      shorten_timeout(world, 1);
      EXPECT_TRUE(refuses([&] { exchange.replay(); }, ErrorKind::timeout, {"for rank 1;"}));
    }
  }
  EXPECT_EQ(watched.expired(), rank == 1);
  meet();
  MPI_Comm_free(&pair);
}

int handled_errors = 0;

void count_error(MPI_Comm* /*communicator*/, int* /*code*/, ...) { ++handled_errors; }

TEST(CallersMpi, KeepsItsMessagesAndItsErrorHandler) {
  // These hints would be wrong for Shardex's own messages.
  MPI_Info hints = MPI_INFO_NULL;
  MPI_Info_create(&hints);
  MPI_Info_set(hints, "mpi_assert_allow_overtaking", "true");
  MPI_Comm parent = MPI_COMM_NULL;
  MPI_Comm_dup_with_info(MPI_COMM_WORLD, hints, &parent);
  MPI_Info_free(&hints);
  MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
  MPI_Comm_create_errhandler(count_error, &handler);
  MPI_Comm_set_errhandler(parent, handler);

  // Even ranks listen for anything, and odd ones are sent a message with each tag that we use.
  const int rank = rank_in(parent);
  const bool listens = rank % 2 == 0;
  const std::array<int, 3> sent{10, 11, 12};
  std::array<MPI_Request, 3> sends{MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  MPI_Request wildcard = MPI_REQUEST_NULL;
  int heard = 0;
  if (listens) {
    MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, parent, &wildcard);
    for (int tag = 0; tag < 3; ++tag) {
      MPI_Issend(&sent.at(tag), 1, MPI_INT, rank + 1, tag, parent, &sends.at(tag));
    }
  }
  {
    const World world(parent, {.ranks_per_node = 1});
    const Tensor x = rows(world);
    EXPECT_TRUE(same(collect(x[x > 6]), Array::arange({60})[Slice{7}]));
    EXPECT_TRUE(refuses([&] { x.set(rank, 0); }, ErrorKind::mismatch, {}));
    EXPECT_EQ(world.broadcast(std::string(1000, 'a' + rank)), std::string(1000, 'a'));

    MPI_Comm_get_info(latest_split, &hints);
    std::array<char, 8> value{};
    int is_set = 0;
    MPI_Info_get(hints, "mpi_assert_allow_overtaking", value.size() - 1, value.data(), &is_set);
    EXPECT_STRNE(value.data(), "true");
    MPI_Info_free(&hints);
  }
  if (listens) {
    int done = 0;
    MPI_Test(&wildcard, &done, MPI_STATUS_IGNORE);
    EXPECT_EQ(done, 0);
    MPI_Testany(3, sends.data(), &heard, &done, MPI_STATUS_IGNORE);
    EXPECT_EQ(done, 0);
  }
  meet();
  if (listens) {
    MPI_Waitall(3, sends.data(), MPI_STATUSES_IGNORE);
    MPI_Wait(&wildcard, MPI_STATUS_IGNORE);
    EXPECT_EQ(heard, rank + 1);
  } else {
    for (int tag = 0; tag < 3; ++tag) {
      MPI_Recv(&heard, 1, MPI_INT, rank - 1, tag, parent, MPI_STATUS_IGNORE);
      EXPECT_EQ(heard, sent.at(tag));
    }
    MPI_Send(&rank, 1, MPI_INT, rank - 1, 7, parent);
  }

  EXPECT_EQ(handled_errors, 0);
  MPI_Send(&rank, 1, MPI_INT, 1000, 0, parent);
  EXPECT_EQ(handled_errors, 1);
  MPI_Errhandler_free(&handler);
  MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
  EXPECT_EQ(handler, MPI_ERRORS_ARE_FATAL);
  MPI_Comm_free(&parent);
}

TEST(CallersMpi, MustGiveAnIntracommunicator) {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm between = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &between);
  EXPECT_TRUE(refuses([&] { const World world(between); }, ErrorKind::value, {"an intercomm"}));
  EXPECT_TRUE(refuses([&] { const World world(MPI_COMM_NULL); }, ErrorKind::value, {"COMM_NULL"}));
  MPI_Comm_free(&between);
  MPI_Comm_free(&half);
}

// MPI_THREAD_SERIALIZED allows no two calls of MPI at once, which Shardex has to see to.
TEST(CallersMpi, MayHaveAThreadForEachWorld) {
  const auto work = [](const World& world) {
    const Tensor x = rows(world);
    for (int turn = 0; turn < 20; ++turn) EXPECT_TRUE(same(collect(x), Array::arange({20, 3})));
  };
  const World first({.ranks_per_node = 1});
  const World second({.ranks_per_node = 1});
  const std::jthread other(work, second);
  work(first);
}

TEST(CallersMpi, MayMakeWorldsOnSeveralThreadsAtOnce) {
  std::array<MPI_Comm, 2> parents{};
  for (MPI_Comm& parent : parents) MPI_Comm_dup(MPI_COMM_WORLD, &parent);
  const auto work = [](MPI_Comm parent) {
    for (int turn = 0; turn < 5; ++turn) {
      EXPECT_TRUE(same(collect(rows(World(parent))), Array::arange({20, 3})));
    }
  };
  {
    const std::jthread other(work, parents[1]);
    work(parents[0]);
  }
  for (MPI_Comm& parent : parents) MPI_Comm_free(&parent);
}

}  // namespace
}  // namespace shardex::testing

// MPI is started here, since Shardex aborts a job of its own at exit after a time-out.
int main(int argc, char** argv) {
  int granted = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &granted);
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
