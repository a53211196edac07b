#include "shardex/paddle_placement.h"

#include "tests/support/support.h"

namespace shardex::testing {
namespace {

using paddle::DimsMapping;
using paddle::SliceRule;

TEST(PaddleRule, PassesPaddlesOwnCases) {
  struct Row {
    bool forward;
    Shape axes;
    DimsMapping given, expected;
  };
  const std::vector<Row> rows{{true, {-1}, {-1, 0, 1, -1}, {-1, 0, 1, -1}},
                              {true, {-1}, {-1, -1, 1, 0}, {-1, -1, 1, -1}},
                              {true, {1, 2}, {0, -1, -1, 1}, {0, -1, -1, 1}},
                              {true, {1, 2}, {-1, 1, 0, -1}, {-1, -1, -1, -1}},
                              {true, {0, 1, 2, 3}, {0, 1, -1, -1}, {-1, -1, -1, -1}},
                              {false, {-1}, {-1, -1, 0, 1}, {-1, -1, 0, -1}},
                              {false, {-1}, {-1, 1, 0, -1}, {-1, 1, 0, -1}},
                              {false, {1, 2}, {-1, 1, 0, -1}, {-1, -1, -1, -1}},
                              {false, {1, 2}, {0, -1, -1, 1}, {0, -1, -1, 1}},
                              {false, {0, 1, 2, 3}, {0, 1, -1, -1}, {-1, -1, -1, -1}}};
  const Mesh mesh = parse_mesh("2x4");
  for (const auto& [forward, axes, given, expected] : rows) {
    const SliceRule rule(4, axes);
    const Placements placements = paddle::to_placements(given, mesh);
    const auto [input, output] = forward ? rule.forward(placements) : rule.backward(placements);
    EXPECT_EQ(paddle::to_dims_mapping({mesh, {8, 8, 16, 16}, input}), expected);
    EXPECT_EQ(paddle::to_dims_mapping({mesh, {8, 8, 16, 16}, output}), expected);
  }
}

TEST(PaddleRule, DropsAxesClearsPartialAndMergesGradients) {
  const auto text = [](const SliceRule::Placed& placed) {
    return to_string(placed.input) + " " + to_string(placed.output);
  };
  const SliceRule rule(4, {0, 3}, {0});
  EXPECT_EQ(text(rule.forward(parse_placements("S0,S2,P"))), "R,S2,R R,S1,R");
  EXPECT_EQ(text(rule.backward(parse_placements("S0,S2,P"))), "S1,R,R S0,R,R");
  EXPECT_EQ(text(rule.gradient(parse_placements("S1,R,S3"), parse_placements("S1,S1,S0"))),
            "S1,S2,R S0,S1,R");
  EXPECT_TRUE(refuses([] { SliceRule(2, {0, -2}); }, ErrorKind::value, {"axes[0] and axes[1]"}));
}

TEST(DimsMapping, RefusesWhatItCannotHold) {
  const Mesh mesh = parse_mesh("2x2");
  for (const auto& [placements, why] : {std::pair{"R,P", "dimension 1 is Partial"},
                                        {"Only1,R", "dimension 0 is Only"},
                                        {"S0,S0", "a second time"},
                                        {"S0[1,3],R", "chosen sizes"},
                                        {"S0back[2,2],R", "backwards"}}) {
    const Layout layout(mesh, {4}, parse_placements(placements));
    EXPECT_TRUE(refuses([&] { (void)paddle::to_dims_mapping(layout); }, ErrorKind::value, {why}));
  }
  EXPECT_TRUE(refuses(
      [&] {
        (void)paddle::to_placements({0, 2}, mesh);
      },
      ErrorKind::value, {"entry 1", "-1 to 1"}));
  EXPECT_TRUE(refuses(
      [&] {
        (void)paddle::to_placements({1, -1, 1}, mesh);
      },
      ErrorKind::value, {"entries 0 and 2"}));
}

TEST(DimsMapping, NoRankGetsANegativeSize) {
  const Mesh mesh = parse_mesh("4");
  const Placements first = paddle::to_placements({0}, mesh);
  EXPECT_EQ(Layout(mesh, {5}, first).sizes(0), (Shape{2, 2, 1, 0}));
  EXPECT_EQ(Layout(mesh, {10}, first).sizes(0), (Shape{3, 3, 3, 1}));
}

}  // namespace
}  // namespace shardex::testing
