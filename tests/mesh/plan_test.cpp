#include "shardex/plan.h"

#include <map>
#include <set>

#include "mesh/src/relayed_plan.h"
#include "mesh/src/routing.h"
#include "tests/support/generate.h"

namespace shardex::testing {
namespace {

Layout parsed_layout(const char* mesh, const Shape& shape, const char* placements) {
  return {parse_mesh(mesh), shape, parse_placements(placements)};
}

std::string plan_text(const char* mesh, const Shape& shape, const char* from, const char* to,
                      int rank) {
  return to_string(plan(parsed_layout(mesh, shape, from), parsed_layout(mesh, shape, to), rank));
}

std::int64_t total_sent(const Layout& from, const Layout& to, int ranks) {
  std::int64_t total = 0;
  for (int rank = 0; rank < ranks; ++rank) total += plan(from, to, rank).elements_sent();
  return total;
}

TEST(Plan, MovesOnlyWhatIsLacking) {
  EXPECT_EQ(plan_text("2", {4, 6}, "S0", "S1", 0),
            "send [0:2, 3:6] to 1\n"
            "keep [0:2, 0:3]\n"
            "receive [2:4, 0:3] from 1\n");
  EXPECT_EQ(plan_text("4", {9}, "S0[2,3,3,1]", "S0", 1),
            "send [2:3] to 0\n"
            "keep [3:5]\n"
            "receive [5:6] from 2\n");
  EXPECT_EQ(plan_text("2", {4}, "R", "S0", 1), "keep [2:4]\n");
}

TEST(Plan, FoldsEachElementOnceAndThenShares) {
  EXPECT_EQ(plan_text("2", {4}, "Pmax", "R", 1),
            "send [0:2] to 0\n"
            "max [2:4] from 0, 1\n"
            "then send [2:4] to 0\n"
            "then receive [0:2] from 0\n");
  // Each element needs one term fetched, and then reaches three more ranks.
  EXPECT_EQ(total_sent(parsed_layout("2x2", {8}, "P,S0"), parsed_layout("2x2", {8}, "R,R"), 4),
            8 * 4);
}

TEST(Plan, StoresAValueOnceWhereItAlreadyIs) {
  EXPECT_EQ(plan_text("2", {4}, "S0", "P", 1), "keep [2:4]\nidentity in [0:2]\n");
  EXPECT_EQ(plan_text("2", {4}, "R", "Pprod", 1), "identity in [0:4]\n");
  EXPECT_EQ(plan_text("2", {4}, "R", "Pmin", 1), "keep [0:4]\n");
  EXPECT_EQ(plan_text("2x2", {4}, "P,S0", "P,R", 2),
            "send [0:2] to 3\nkeep [0:2]\nreceive [2:4] from 3\n");
}

TEST(Plan, SendsABroadcastAxisOnceToThoseWhoNeedIt) {
  const Layout from = parsed_layout("3", {1, 4}, "Only0");
  const Layout to = parsed_layout("3", {5, 4}, "S0[0,5,0]");
  EXPECT_EQ(to_string(plan(from, to, 0)), "send [0:1, 0:4] to 1\n");
  EXPECT_EQ(to_string(plan(from, to, 2)), "");
}

TEST(Plan, PrefersItsNodeAndSpreadsTheLoad) {
  const Layout from = parsed_layout("4", {6}, "R");
  const Layout to = parsed_layout("4@4,5,6,7", {6}, "R");
  for (int rank = 0; rank < 4; ++rank) EXPECT_EQ(plan(from, to, rank).elements_sent(), 6);
  const std::vector nodes{0, 0, 1, 1, 1, 1, 0, 2};
  EXPECT_EQ(to_string(plan(from, to, 4, nodes)), "receive [0:6] from 2\n");
  EXPECT_EQ(to_string(plan(from, to, 5, nodes)), "receive [0:6] from 3\n");
  EXPECT_EQ(to_string(plan(from, to, 6, nodes)), "receive [0:6] from 0\n");
  EXPECT_EQ(to_string(plan(from, to, 7, nodes)), "receive [0:6] from 3\n");
}

TEST(Plan, OneRankFetchesForItsNode) {
  const std::vector nodes{0, 0, 2, 2};
  const Layout from = parsed_layout("4", {8}, "S0");
  const Layout to = parsed_layout("4", {8}, "R");
  EXPECT_EQ(to_string(plan(from, to, 0, nodes)),
            "send [0:2] to 1\nsend [0:2] to 2\nkeep [0:2]\nreceive [2:4] from 1\n"
            "receive [4:6] from 2\nthen send [4:6] to 1\nthen receive [6:8] from 1\n");
}

TEST(Plan, RanksOfANodeShareTheFetchingOfALargeBox) {
  const std::vector nodes{0, 1, 1, 1};
  const Layout from = parsed_layout("1", {301, 1000}, "R");
  const Layout to = parsed_layout("3@1,2,3", {301, 1000}, "R");
  EXPECT_EQ(
      to_string(plan(from, to, 0, nodes)),
      "send [0:101, 0:1000] to 1\nsend [101:201, 0:1000] to 2\nsend [201:301, 0:1000] to 3\n");
}

TEST(Plan, RefusesShapesThatDiffer) {
  EXPECT_TRUE(
      refuses([] { (void)plan(parsed_layout("2", {4}, "R"), parsed_layout("2", {5}, "R"), 0); },
              ErrorKind::value, {"[4] to [5]"}));
}

std::int64_t common_elements(const Box& a, const Box& b) {
  std::int64_t count = 1;
  for (std::size_t axis = 0; axis < a.shape.size(); ++axis) {
    const std::int64_t stop =
        std::min(a.offset[axis] + a.shape[axis], b.offset[axis] + b.shape[axis]);
    count *= std::max<std::int64_t>(stop - std::max(a.offset[axis], b.offset[axis]), 0);
  }
  return count;
}

// The boxes of all ranks' plans, by step, sender and receiver.
using Messages = std::map<std::tuple<int, int, int>, std::vector<Box>>;

// Checks that both ends agree, that each piece is filled once, and that a rank passes on only what
// it has by then.
Messages checked_messages(const Layout& from, const Layout& to, const std::vector<int>& nodes,
                          bool relayed) {
  Messages sent;
  Messages received;
  for (int rank = 0; rank < std::ssize(nodes); ++rank) {
    const detail::RelayedPlan part = relayed ? detail::relayed_plan(from, to, rank, nodes)
                                             : detail::RelayedPlan{plan(from, to, rank, nodes), {}};
    std::vector<Box> filled;
    const auto present = [&](const Box& box) {
      std::int64_t count = 0;
      for (const Box& other : filled) count += common_elements(box, other);
      return count;
    };
    for (int number = 0; const Plan::Step* step : {&part.move, &part.share, &part.relay}) {
      for (const auto& [peer, box] : step->sends) {
        EXPECT_TRUE(number == 0 || present(box) == element_count(Box(box).shape));
        sent[{number, rank, peer}].push_back(box);
      }
      for (const auto& [peers, box] : step->receives) {
        EXPECT_EQ(present(box), 0);
        filled.push_back(box);
        for (const int peer : peers) {
          if (peer != rank) received[{number, peer, rank}].push_back(box);
        }
      }
      ++number;
    }
    filled.insert(filled.end(), part.identity.begin(), part.identity.end());
    std::int64_t kept = 0;
    for (const Box& needed : to.boxes(rank)) {
      EXPECT_EQ(present(needed), element_count(needed.shape));
      for (const Box& held : from.boxes(rank)) kept += common_elements(needed, held);
    }
    EXPECT_EQ(present({Shape(to.ndim()), to.shape()}), count_held(to, rank));
    if (from.pending() || to.pending()) continue;
    EXPECT_EQ(part.elements_received(), count_held(to, rank) - kept);
  }
  EXPECT_EQ(sent, received);
  return sent;
}

// Terms of a reduction, which the first step carries, are different data for the same elements.
void expect_to_enter_nodes_once(const Messages& messages, const std::vector<int>& nodes,
                                const Layout& from) {
  std::map<int, std::vector<Box>> entered;
  for (int rank = 0; rank < std::ssize(nodes) && !from.pending(); ++rank) {
    for (const Box& held : from.boxes(rank)) entered[nodes[rank]].push_back(held);
  }
  for (const auto& [route, boxes] : messages) {
    const auto [step, sender, receiver] = route;
    if (nodes[sender] == nodes[receiver] || (from.pending() && step == 0)) continue;
    for (const Box& box : boxes) {
      std::vector<Box>& there = entered[nodes[receiver]];
      for (const Box& other : there) EXPECT_EQ(common_elements(box, other), 0);
      there.push_back(box);
    }
  }
}

TEST(Plan, BothEndsAgreeAndTrafficIsTheLeast) {
  constexpr int ranks = 8;
  Random random(2);
  for (int trial = 0; trial < 1500 && !HasFailure(); ++trial) {
    Shape shape = random_shape(random);
    // Large enough for the ranks of a node to divide what they fetch.
    const bool large = trial % 3 == 0;
    if (large) shape = {random.between(1, 900), random.between(1, 9000)};
    const Mesh mesh = random_mesh(random, ranks);
    const auto op = [&]() -> std::optional<ReduceOp> {
      return trial % 2 == 0 ? std::nullopt
                            : std::optional(random.pick({ReduceOp::sum, ReduceOp::max}));
    };
    const Layout from = random_layout(random, mesh, shape, op());
    const Layout to =
        random_layout(random, random.chance(0.5) ? mesh : random_mesh(random, ranks), shape, op());
    if (large && (from.segmented() || to.segmented())) continue;  // Too many boxes to compare.
    std::vector<int> nodes(ranks);
    for (int& node : nodes) node = static_cast<int>(random.between(0, 2));
    SCOPED_TRACE(to_string(from) + " to " + to_string(to));

    const Messages sent = checked_messages(from, to, nodes, true);
    // Terms that stay apart are different data too.
    if (!from.pending() || from.pending() != to.pending()) {
      expect_to_enter_nodes_once(sent, nodes, from);
    }
    const Messages in_two_steps = checked_messages(from, to, nodes, false);
    EXPECT_TRUE(from.pending() || in_two_steps == sent);
    if (from.segmented() || to.segmented()) continue;

    std::multiset<std::tuple<int, int, Shape, Shape>> planned, walked;
    for (const auto& [route, boxes] : sent) {
      for (const Box& box : boxes) {
        planned.emplace(std::get<1>(route), std::get<2>(route), box.offset, box.shape);
      }
    }
    detail::for_each_message(from, to, nodes, [&](int sender, int receiver, const Box& box) {
      if (sender != receiver) walked.emplace(sender, receiver, box.offset, box.shape);
    });
    ASSERT_EQ(walked, planned);
  }
}

}  // namespace
}  // namespace shardex::testing
