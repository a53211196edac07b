#include "shardex/proto.h"

#include <gtest/gtest.h>

#include "tests/support/support.h"

namespace shardex::testing {
namespace {

Layout layout_of(std::string_view mesh, const Shape& shape, std::string_view placements) {
  return {parse_mesh(mesh), shape, parse_placements(placements)};
}

TEST(Proto, LayoutsSurviveTheWire) {
  for (const Layout& layout : {
           layout_of("1", {}, "R"),
           layout_of("2x2", {5, 0}, "S0,S1"),
           layout_of("dp=2,tp=2@7,1,0,3", {5}, "S0[0,4,1,0],S0"),
           layout_of("3@0,1,5", {2, std::int64_t{1} << 40}, "S1back"),
           layout_of("2x3x2", {4}, "Pavg,Only2,Pavg"),
           layout_of("2x2@1,0,2,3", {4}, "P,Only0"),
       }) {
    v1::Layout received;
    ASSERT_TRUE(received.ParseFromString(to_proto(layout).SerializeAsString()));
    EXPECT_EQ(from_proto(received), layout);
  }
}

// Stored layouts must mean the same to later versions.
TEST(Proto, FieldNumbersStay) {
  EXPECT_EQ(to_proto(layout_of("2x2", {3, 5}, "S1[1,4],Pmax")).SerializeAsString(),
            "\x0a\x08\x0a\x02\x10\x02\x0a\x02\x10\x02"  // The mesh.
            "\x12\x02\x03\x05"                          // The shape.
            "\x1a\x08\x12\x06\x08\x01\x12\x02\x01\x04"  // The Shard.
            "\x1a\x04\x1a\x02\x08\x02");                // The Partial.
}

TEST(Proto, RefusesMessagesThatAreNoLayout) {
  const auto refused = [](const std::function<void(v1::Layout&)>& spoil, std::string_view cause) {
    v1::Layout message = to_proto(layout_of("2", {4}, "S0"));
    spoil(message);
    return refuses([&] { (void)from_proto(message); }, ErrorKind::value, {cause});
  };
  EXPECT_TRUE(refused([](auto& m) { m.clear_mesh(); }, "0 dimensions"));
  EXPECT_TRUE(refused([](auto& m) { m.mutable_mesh()->add_ranks(3); }, "1 ranks"));
  EXPECT_TRUE(refused([](auto& m) { m.set_shape(0, -1); }, "negative"));
  EXPECT_TRUE(refused([](auto& m) { m.clear_placements(); }, "does not fit"));
  EXPECT_TRUE(refused([](auto& m) { m.mutable_placements(0)->Clear(); }, "no known kind"));
  EXPECT_TRUE(refused(
      [](auto& m) {
        m.mutable_placements(0)->mutable_partial()->set_op(
            static_cast<v1::Placement::Partial::Op>(9));
      },
      "reduction 9"));
}

TEST(Proto, ErrorsKeepTheirKindAndBecomeUtf8) {
  const v1::Reply::Error message =
      to_proto(Error(ErrorKind::file, "load", "é€😀 \xe9 \xc0\x80 \xed\xa0\x80 \xe2\x82"));
  EXPECT_EQ(message.kind(), v1::Reply::Error::FILE);
  EXPECT_EQ(message.message(), "[load] é€😀 ? ?? ??? ??");
}

}  // namespace
}  // namespace shardex::testing
