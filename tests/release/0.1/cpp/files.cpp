#include "check.h"

namespace {

using Kind = sx::CheckpointInfo::Kind;

void one_tensor(const sx::Tensor& x, const std::string& folder) {
  const sx::World& world = x.world();
  const sx::Placements rows{sx::Shard(0)};
  sx::save(x, folder + "/x.{rank}.npy");
  CHECK(values(sx::load(world, folder + "/x.{rank}.npy", x.mesh(), rows)) == values(x));
  sx::save(world, sx::collect(x), folder + "/x.npy", {});
  CHECK(sx::info(folder + "/x.npy").shape() == x.shape());
  CHECK(sx::checkpoint_info(folder + "/x.npy").kind == Kind::npy);

  const std::string path = folder + "/x.safetensors";
  sx::save(x, path, sx::SaveOptions{.tensor = "x"});
  const sx::LoadOptions last{.dtype = sx::DType::int32, .tensor = "x", .index = -1};
  CHECK(values(sx::load(world, path, last)) == Numbers{4, 5});
  CHECK(values(sx::load(world, path, x.mesh(), rows, last)) == Numbers{4, 5});
  CHECK(sx::info(path, last).shape() == sx::Shape{2});

  const sx::Error missing = error_of([&] { (void)sx::load(world, folder + "/none.npy"); });
  CHECK(missing.kind() == sx::ErrorKind::file);
  CHECK(missing.code() == std::errc::no_such_file_or_directory);
}

void checkpoints(const sx::Tensor& x, const std::string& folder) {
  const sx::World& world = x.world();
  const sx::Metadata metadata{{"step", "7"}};
  const sx::TensorSet set{.tensors = {{"w", x}, {"x8", x.astype(sx::DType::uint8)}},
                          .metadata = metadata,
                          .stored_as = {{"x8", "F8_E4M3"}}};
  const std::string model = folder + "/model.safetensors";
  sx::save_checkpoint(world, set, model, {});
  CHECK(sx::checkpoint_info(model).kind == Kind::safetensors);

  bool written = false;
  const sx::CheckpointOptions options{.memory = 128 << 20,
                                      .verify = true,
                                      .sync = false,
                                      .dry_run = false,
                                      .progress = [&](const sx::Progress& progress) {
                                        if (progress.pass == sx::Progress::Pass::verifying) return;
                                        written = progress.pass == sx::Progress::Pass::writing &&
                                                  progress.bytes_done == progress.bytes_total;
                                      }};
  const sx::SplitOptions split{.ranks = 2, .rules = R"([{"match": "w", "axis": 0}])", .config = {}};
  const sx::CheckpointInfo cut = sx::split_checkpoint(world, model, folder + "/2", split, options);
  CHECK(written && cut.kind == Kind::split && cut.metadata.at("step") == "7");
  const sx::CheckpointInfo::File& file = cut.files.at(1);
  CHECK(file.name == "rank-1.safetensors" && file.bytes > 0);
  const sx::TensorInfo& w = cut.tensors.at(0);
  CHECK(w.name == "w" && w.dtype == "int32" && w.shape == x.shape() && w.bytes == 24);
  CHECK(w.layouts.at(0).sizes(0) == sx::Shape{2, 1});
  CHECK(sx::verify_checkpoint(world, folder + "/2", options).tensors.size() == 2);

  const sx::MergeOptions merge{.file_size = 24};
  CHECK(sx::merge_checkpoint(world, folder + "/2", folder + "/1", merge, options).kind ==
        Kind::indexed);
  const auto as_x = [&](const sx::TensorInfo&) { return std::optional(x.layout()); };
  const sx::TensorSet loaded = sx::load_checkpoint(world, folder + "/1", as_x, options);
  CHECK(values(loaded.tensors.at("w")) == values(x) && loaded.stored_as == set.stored_as);
  CHECK(sx::shipped_rules().contains("gpt2") && sx::shipped_rules().contains("llama"));
}

}  // namespace

void use_files(const sx::World& world, const std::string& folder) {
  const sx::Layout layout(sx::parse_mesh("4"), {3, 2}, {sx::Shard(0)});
  const sx::Tensor x = sx::arange(world, layout, sx::DType::int32);
  one_tensor(x, folder);
  checkpoints(x, folder);
}
