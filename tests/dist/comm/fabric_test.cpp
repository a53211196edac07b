// Worlds without MPI, in one process: through a store, and simulated.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstring>
#include <latch>
#include <map>
#include <mutex>
#include <thread>

#include "dist/src/comm/rendezvous.h"
#include "dist/src/comm/ucx/places.h"
#include "shardex/tensor.h"
#include "tests/support/support.h"

namespace shardex::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::ElementsAre;

class MemoryStore final : public KeyValueStore {
 public:
  void set(const std::string& key, const std::string& value) override {
    const std::lock_guard held(mutex_);
    values_[key] = value;
  }
  std::optional<std::string> get(const std::string& key) override {
    const std::lock_guard held(mutex_);
    return values_.contains(key) ? std::optional(values_[key]) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::map<std::string, std::string> values_;
};

void on_threads(const std::vector<int>& ranks, const std::function<void(int)>& work) {
  std::vector<std::jthread> threads;
  for (const int rank : ranks) threads.emplace_back(work, rank);
}

Tensor rows_of(const World& world) {
  return arange(world, Layout(Mesh{{"x", world.size()}}, {301, 500}, {Shard(0)}));
}

void expect_working(const World& world) {
  EXPECT_TRUE(same(collect(rows_of(world).reshard({Shard(1)})), Array::arange({301, 500})));
}

TEST(Rendezvous, NeverTakesTheKeysOfAnEarlierJob) {
  MemoryStore store;
  // In each job another rank is late, so that the others find only its old key.
  for (int job = 0; job < 4; ++job) {
    const auto text = [&](int rank) { return std::string(rank, '\0') + std::to_string(job); };
    on_threads({0, 1, 2}, [&](int rank) {
      if (rank == job % 3) std::this_thread::sleep_for(20ms);
      EXPECT_THAT(detail::rendezvous_in(store, rank, 3)("test", text(rank), 30),
                  ElementsAre(text(0), text(1), text(2)));
    });
  }
}

TEST(Rendezvous, NamesTheRanksThatNeverCame) {
  MemoryStore store;
  const auto expect_absent = [&](const std::vector<int>& present, std::string_view absent) {
    on_threads(present, [&](int rank) {
      EXPECT_TRUE(refuses([&] { const World world(rank, 4, store, {.timeout = 1.5s}); },
                          ErrorKind::timeout, {"[world] waited 1.5 s for ", absent}));
    });
  };
  expect_absent({1, 2, 3}, "rank 0;");
  on_threads({0, 1, 2, 3}, [&](int rank) { expect_working(World(rank, 4, store)); });
  expect_absent({1, 2, 3}, "rank 0;");
  expect_absent({0, 2}, "ranks 1,3;");
}

TEST(StoreWorld, RefusesRanksAndSizesThatDoNotFit) {
  MemoryStore store;
  for (const auto& [rank, size] : {std::pair(-1, 2), {2, 2}, {0, 0}}) {
    const auto make = [&, rank = rank, size = size] { const World world(rank, size, store); };
    EXPECT_TRUE(refuses(make, ErrorKind::value, {"got rank"}));
  }
  on_threads({0, 1}, [&](int rank) {
    EXPECT_TRUE(refuses([&] { const World world(rank, 2 + rank, store); }, ErrorKind::mismatch,
                        {"the size 2 on rank 0, and 3 on rank 1"}));
  });
  EXPECT_TRUE(refuses([] { const FolderStore folder("/nowhere/store"); }, ErrorKind::file,
                      {"'/nowhere/store'"}));
}

TEST(StoreWorld, ARankThatDropsItsWorldIsNotWaitedFor) {
  MemoryStore store;
  std::latch worked(3);
  on_threads({0, 1, 2}, [&](int rank) {
    const World world(rank, 3, store, {.ranks_per_node = 1});
    EXPECT_EQ(world.fabric(), "UCX");
    expect_working(world);
    worked.arrive_and_wait();
    if (rank == 1) return;
    EXPECT_TRUE(refuses([&] { (void)rows_of(world); }, ErrorKind::other, {"rank 1 is gone"}));
    EXPECT_TRUE(refuses([&] { (void)rows_of(world); }, ErrorKind::other, {"unusable since"}));
  });
}

struct Address {
  const char* name;
  std::uint32_t number;
  int prefix = 24;
};

// The first address is that of the default route.
detail::Place host(int number, const std::vector<Address>& addresses) {
  detail::Place place{};
  place.machine.boot[0] = static_cast<char>('a' + number);
  place.has_default_route = 1;
  for (const Address& address : addresses) {
    auto& entry = place.interfaces.at(place.interface_count++);
    entry = {{}, address.number, ~std::uint32_t{0} << (32 - address.prefix)};
    std::strcpy(entry.name.data(), address.name);
  }
  return place;
}

TEST(Interfaces, ABridgeWithOneAddressEverywhereJoinsNobody) {
  const auto first = host(0, {{"wan", 0x1001}, {"docker0", 0x2001}, {"lan", 0x3001}});
  const std::vector places{first, first,
                           host(1, {{"wan", 0x5001}, {"eth7", 0x3002}, {"docker0", 0x2001}})};
  EXPECT_EQ(detail::interface_towards(places, 1), "lan");
  EXPECT_EQ(detail::interface_towards(places, 2), "eth7");
}

TEST(Interfaces, RoutedHostsUseTheirDefaultRoutes) {
  std::vector places{host(0, {{"eth0", 0x1001, 32}, {"docker0", 0x2001}}),
                     host(1, {{"ens5", 0x1002, 32}, {"docker0", 0x2001}})};
  EXPECT_EQ(detail::interface_towards(places, 0), "eth0");
  EXPECT_EQ(detail::interface_towards(places, 1), "ens5");
  places[1].has_default_route = 0;
  EXPECT_EQ(detail::interface_towards(places, 1), "");
}

TEST(Simulate, HasAsManyWorldsAsTheRanksMake) {
  for (const int ranks : {1, 2, 5}) {
    std::atomic<int> sum = 0;
    simulate(ranks, [&] {
      const World first;
      const World second({.ranks_per_node = 1});
      EXPECT_EQ(first.fabric(), "threads");
      const std::jthread other(expect_working, second);
      expect_working(first);
      sum += first.rank() + 1;
    });
    EXPECT_EQ(sum, ranks * (ranks + 1) / 2);
  }
}

TEST(Simulate, ThrowsTheCauseWithItsRank) {
  const auto one_fails = [] {
    const World world;
    if (world.rank() == 2) throw std::runtime_error("no such thing");
    (void)rows_of(world);
    ADD_FAILURE() << "the call did without rank 2";
  };
  EXPECT_TRUE(refuses([&] { simulate(4, one_fails); }, ErrorKind::other,
                      {"[simulate] no such thing (on rank 2)"}));
  EXPECT_TRUE(refuses([] { simulate(3, [] { (void)rows_of(World())[301]; }); }, ErrorKind::index,
                      {"index 301"}));
  EXPECT_TRUE(refuses([] { simulate(0, [] {}); }, ErrorKind::value, {"got 0 ranks"}));
}

}  // namespace
}  // namespace shardex::testing
