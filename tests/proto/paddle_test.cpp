#include "shardex/paddle_proto.h"
#include "tests/support/support.h"

namespace shardex::testing {
namespace {

using namespace std::string_literals;

TEST(PaddleProto, HasPaddlesWireFormat) {
  const std::string bytes =
      "\x0a\x09\x08\x02\x10\x00\x10\x01\x1a\x01\x78\x10\x00\x10\xff\xff\xff\xff\xff\xff\xff\xff"
      "\xff\x01\x18\x00\x20\x00\x20\x00\x28\x00"s;
  const Layout layout(parse_mesh("x=2"), {5, 3}, {Shard(0)});
  EXPECT_EQ(paddle::to_dist_attr(layout).SerializeAsString(), bytes);
  paddle::TensorDistAttrProto message;
  ASSERT_TRUE(message.ParseFromString(bytes));
  EXPECT_EQ(paddle::to_layout(message, {5, 3}), layout);
}

TEST(PaddleProto, KeepsTheOrderOfRanksAndNamesDimensions) {
  EXPECT_EQ(to_string(paddle::to_mesh(paddle::to_process_mesh(parse_mesh("2x2@3,1,7,0")))),
            "d0=2,d1=2@3,1,7,0");
}

TEST(PaddleProto, RefusesWhatDoesNotFit) {
  const Layout layout(parse_mesh("x=2"), {4}, {Shard(0)});
  const auto refused = [&](const char* part, const auto& change) {
    paddle::TensorDistAttrProto message = paddle::to_dist_attr(layout);
    change(message, *message.mutable_process_mesh());
    EXPECT_TRUE(refuses([&] { (void)paddle::to_layout(message, {4}); }, ErrorKind::value, {part}));
  };
  refused("no process_mesh", [](auto& attr, auto&) { attr.clear_process_mesh(); });
  refused("one entry for each axis", [](auto& attr, auto&) { attr.add_dims_mapping(-1); });
  refused("no process_ids", [](auto&, auto& mesh) { mesh.clear_process_ids(); });
  refused("process_ids[1] is 4294967297",
          [](auto&, auto& mesh) { mesh.set_process_ids(1, (1LL << 32) + 1); });
  refused("2 dim_names", [](auto&, auto& mesh) { mesh.add_dim_names("y"); });
  EXPECT_TRUE(refuses(
      [&] {
        (void)paddle::to_dist_attr({layout.mesh(), {4}, {Partial()}});
      },
      ErrorKind::value, {"Partial"}));
}

}  // namespace
}  // namespace shardex::testing
