#include "shardex/layout.h"

#include "tests/support/generate.h"

namespace shardex::testing {
namespace {

Layout layout_of(const char* mesh, const Shape& shape, const char* placements) {
  return {parse_mesh(mesh), shape, parse_placements(placements)};
}

TEST(Mesh, PrintsWhatItParses) {
  for (const char* text : {"4", "2x2", "1x2x3", "dp=2,tp=4", "tp=2@4,5", "2x2@3,1,2,0", "x=1"}) {
    EXPECT_EQ(to_string(parse_mesh(text)), text);
  }
  EXPECT_EQ(parse_mesh(" 2 X 3 "), parse_mesh("2x3"));
  EXPECT_EQ(parse_mesh("dp = 2, tp = 2 @ 0, 1, 2, 3"), Mesh({{"dp", 2}, {"tp", 2}}));
}

TEST(Mesh, PlacesRanksInRowMajorOrder) {
  const Mesh mesh = parse_mesh("2x3@9,4,7,0,2,5");
  EXPECT_EQ(mesh.coordinates(7), (std::vector{0, 2}));
  EXPECT_EQ(mesh.coordinates(2), (std::vector{1, 1}));
  EXPECT_EQ(mesh.coordinates(3), std::nullopt);
  EXPECT_TRUE(parse_mesh("a=2,b=3").same_grid(parse_mesh("2x3")));
  EXPECT_FALSE(mesh.same_grid(parse_mesh("2x3")));
}

TEST(Mesh, RefusesBadText) {
  const std::vector<std::pair<const char*, const char*>> cases{{"", "expected a number"},
                                                               {"2x", "at the end"},
                                                               {"0", "from 1 to"},
                                                               {"2x2y", "at 'y'"},
                                                               {"dp=2,dp=2", "'dp'"},
                                                               {"dp=2,2", "name all or none"},
                                                               {"2@1", "1 ranks for a grid of 2"},
                                                               {"2@1,1", "rank 1 is repeated"},
                                                               {"99999x99999", "at most"}};
  for (const auto& entry : cases) {
    EXPECT_TRUE(refuses([&] { (void)parse_mesh(entry.first); }, ErrorKind::value, {entry.second}));
  }
}

TEST(Placements, AreTakenAsPeopleTypeThem) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {" s0 , r ", "S0,R"},
      {"Shard(0), Replicate()", "S0,R"},
      {"[Shard(dim=1), Partial()]", "S1,P"},
      {"(Shard(dim=0),)", "S0"},
      {"S(1),PARTIAL(max)", "S1,Pmax"},
      {"Partial('sum'), psum", "P,P"},
      {"only(2), ONLY 0", "Only2,Only0"},
      {"S0[3, 0, 5]", "S0[3,0,5]"},
      {"Shard(0, [3, 0, 5])", "S0[3,0,5]"},
      {"shard(0) backward [1, 2]", "S0back[1,2]"},
      {"S-1", "S-1"}};
  for (const auto& [typed, printed] : cases) EXPECT_EQ(to_string(parse_placements(typed)), printed);
  for (const char* text : {"", "X", "S", "S0,", "S0[1,", "S0[-1]", "Pmedian", "R R", "[R"}) {
    EXPECT_TRUE(refuses([&] { (void)parse_placements(text); }, ErrorKind::value, {"cannot read"}))
        << text;
  }
}

TEST(Layout, SplitsByTheNestedCeilingRule) {
  EXPECT_EQ(layout_of("4", {5}, "S0").sizes(0), (Shape{2, 2, 1, 0}));
  EXPECT_EQ(layout_of("4", {10}, "S0").sizes(0), (Shape{3, 3, 3, 1}));
  EXPECT_EQ(layout_of("2x2", {5}, "S0,S0").sizes(0), (Shape{2, 1, 1, 1}));
  EXPECT_EQ(layout_of("2", {3'000'000'001, 2}, "S-2").sizes(0),
            (Shape{1'500'000'001, 1'500'000'000}));
}

TEST(Layout, GivesEachRankItsBox) {
  const Layout layout = layout_of("2x2", {5, 4}, "S0back[1,4],Only1");
  EXPECT_EQ(layout.box(0), std::nullopt);
  EXPECT_EQ(layout.box(1), (Box{{4, 0}, {1, 4}}));
  EXPECT_EQ(layout.box(3), (Box{{0, 0}, {4, 4}}));
  EXPECT_EQ(layout.box(4), std::nullopt);
  EXPECT_EQ(to_string(layout), "[5, 4] S0back[1,4],Only1 on 2x2");
  EXPECT_EQ(to_string(layout_of("2", {5}, "S0[3,2]")), "[5] S0 on 2");
}

TEST(Layout, RefusesPlacementsThatDoNotFit) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"S0", "got 1 placement(s); expected 2"},
      {"S2,R", "axis 2 is out of range for shape [4, 6]; expected -2 to 1"},
      {"P,Pmax", "mixes sum and max"},
      {"R,Only3", "expected 0 to 2"},
      {"S0[1,2],R", "2 sizes of 0 or more that add up to 4"},
      {"S0[2,2],S0", "expected 6 sizes"},
      {"S0[9223372036854775807,9223372036854775807],R", "add up to 4"},
      {"S0,S0[1,1,2]", "on an inner Shard"}};
  for (const auto& entry : cases) {
    EXPECT_TRUE(refuses(
        [&] {
          (void)layout_of("2x3", {4, 6}, entry.first);
        },
        ErrorKind::value, {"[layout]", entry.second}));
  }
  EXPECT_TRUE(refuses([] { (void)layout_of("2", {-1}, "R"); }, ErrorKind::value, {"negative"}));
  EXPECT_TRUE(refuses(
      [] {
        (void)layout_of("2", {1LL << 40, 1LL << 40}, "R");
      },
      ErrorKind::value, {"too large"}));
}

TEST(Layout, ParsesBackAndTilesTheTensor) {
  Random random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const Mesh mesh = random_mesh(random, 12);
    const Layout layout = random_layout(random, mesh, random_shape(random), ReduceOp::min);
    SCOPED_TRACE(to_string(layout));
    EXPECT_EQ(Layout(parse_mesh(to_string(mesh)), layout.shape(),
                     parse_placements(to_string(layout.placements()))),
              layout);
    int copies = 1;
    for (int dim = 0; dim < mesh.ndim(); ++dim) {
      const Placement placement = layout.placements()[dim];
      if (std::holds_alternative<Replicate>(placement) ||
          std::holds_alternative<Partial>(placement)) {
        copies *= mesh.dims()[dim].size;
      }
    }
    for (std::int64_t number = 0; number < element_count(layout.shape()); ++number) {
      int holders = 0;
      for (int rank = 0; rank < 12; ++rank) holders += holds(layout, rank, number) ? 1 : 0;
      ASSERT_EQ(holders, copies);
    }
  }
}

}  // namespace
}  // namespace shardex::testing
