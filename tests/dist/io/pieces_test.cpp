// Files that are saved with {rank}.
#include "dist/src/io/files/npy.h"
#include "shardex/checkpoint.h"
#include "shardex/files.h"
#include "tests/dist/io/scratch.h"
#include "tests/support/generate.h"

namespace shardex::testing {
namespace {

class Pieces : public InScratchFolder {
 protected:
  static Tensor rows(const Array& whole, int ranks = world().size()) {
    return distribute(world(), whole, Mesh{{"", ranks}}, {Shard(0)});
  }
  [[nodiscard]] Tensor load_as(const std::string& name, std::string_view placements,
                               int ranks = world().size()) const {
    return load(world(), path(name), Mesh{{"", ranks}}, parse_placements(placements));
  }

  const Array whole_ = Array::arange({12, 12});
};

TEST_F(Pieces, GiveTheSavedValueOrAnErrorUnderAnyLayout) {
  Random random(71);
  const auto any_layout = [&](const Shape& shape) {
    return random_layout(random, random_mesh(random, world().size()), shape,
                         random.pick({std::optional<ReduceOp>(), {}, {ReduceOp::sum}}));
  };
  int loaded = 0;
  for (int trial = 0; trial < 16; ++trial) {
    // Older saves leave their pieces behind.
    const std::string name = path(trial % 2 == 0 ? "{rank}.npy" : "{rank}.safetensors");
    const Array whole =
        random_array(random, trial < 8 ? Shape{6, 6} : random_shape(random), DType::int32);
    const Layout saved = any_layout(whole.shape());
    save(distribute(world(), whole, saved.mesh(), saved.placements()), name);
    EXPECT_TRUE(same(collect(load(world(), name, saved.mesh(), saved.placements())), whole));
    for (int other = 0; other < 8; ++other) {
      Placements placements = any_layout(whole.shape()).placements();
      if (placements.size() != saved.mesh().ndim()) continue;
      for (Placement& placement : placements) {
        if (auto* shard = std::get_if<Shard>(&placement)) shard->sizes.clear();
        if (std::holds_alternative<Only>(placement)) placement = Replicate();
      }
      SCOPED_TRACE(::testing::Message() << saved << " loaded as " << to_string(placements));
      try {
        EXPECT_TRUE(same(collect(load(world(), name, saved.mesh(), placements)), whole));
        ++loaded;
      } catch (const Error& error) {
        EXPECT_TRUE(error.kind() == ErrorKind::file || error.kind() == ErrorKind::value);
      }
    }
  }
  EXPECT_GT(loaded, 0);
}

TEST_F(Pieces, AnotherMeshOrLayoutIsRefusedByName) {
  const int size = world().size();
  if (size == 1) GTEST_SKIP() << "one piece is the whole";
  const auto says = [&](const std::string& saved, const std::function<void()>& call) {
    return all_refuse(call, ErrorKind::file, {"saved as " + saved + " on " + std::to_string(size)});
  };
  for (const std::string name : {"{rank}.npy", "{rank}.safetensors"}) {
    save(rows(whole_), path(name));
    EXPECT_TRUE(says("S0", [&] { (void)load_as(name, "S0", size - 1); }));
    for (const char* placements : {"R", "S1", "P", "S0back", "Only0"}) {
      EXPECT_TRUE(says("S0", [&] { (void)load_as(name, placements); })) << placements;
    }
    const Mesh swapped({{"", 2}}, {1, 0});
    EXPECT_TRUE(says("S0", [&] { (void)load(world(), path(name), swapped, {Shard(0)}); }));
    save(rows(whole_)[Slice{.step = -1}], path(name));
    EXPECT_TRUE(says("S0back", [&] { (void)load_as(name, "S0"); }));
    save(distribute(world(), whole_, Mesh{{"", size}}, {Partial()}), path(name));
    EXPECT_TRUE(says("P", [&] { (void)load_as(name, "Pmax"); }));
    EXPECT_TRUE(says("P", [&] { (void)load_as(name, "P", size - 1); }));
    // Fewer replicas are the same value.
    save(distribute(world(), whole_, line_mesh(), {Replicate()}), path(name));
    EXPECT_TRUE(same(collect(load_as(name, "R", 1)), whole_));
  }
  save_checkpoint(world(), {{{"w", rows(whole_)}}}, path("set"), {.sync = false});
  EXPECT_TRUE(says("S0", [&] { (void)load_as("set/rank-{rank}.safetensors", "S0", size - 1); }));
}

TEST_F(Pieces, ThoseOfAnOlderSaveAreRefused) {
  if (world().size() == 1) GTEST_SKIP() << "it takes two pieces to mix";
  const auto is_mixed = [&] {
    return all_refuse([&] { (void)load_as("{rank}", "S0"); }, ErrorKind::file, {"same save"});
  };
  const Array newer = whole_[Slice{.step = -1}];
  save(rows(whole_), path("{rank}"));
  save(rows(newer, world().size() - 1), path("{rank}"));
  EXPECT_TRUE(is_mixed());
  EXPECT_TRUE(same(collect(load_as("{rank}", "S0", world().size() - 1)), newer));

  // As after a job that was killed between its renames.
  save(rows(whole_), path("{rank}"));
  save(rows(newer), path("new{rank}"));
  alone([&] { std::filesystem::rename(path("new1"), path("1")); });
  EXPECT_TRUE(is_mixed());

  // Pieces without a record load, but not beside those that have one.
  const auto write_plain = [&](int rank) {
    std::ofstream(path(std::to_string(rank))) << detail::npy_header(DType::uint8, {1}) << '*';
  };
  alone([&] { write_plain(1); });
  EXPECT_TRUE(is_mixed());
  write_plain(world().rank());
  EXPECT_TRUE(same(collect(load_as("{rank}", "S0")),
                   Array::full({world().size()}, int{'*'}, DType::uint8)));
}

}  // namespace
}  // namespace shardex::testing
