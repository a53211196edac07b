#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <iostream>

#include "check.h"

namespace {

void use_worlds(const sx::World& world) {
  CHECK(world.size() == 4 && world.all_gather({world.rank()}) == Numbers{0, 1, 2, 3});
  CHECK(world.broadcast(std::to_string(world.rank())) == "0");
  const auto one_fails = [&] {
    if (world.rank() == 2) throw std::runtime_error("no");
  };
  CHECK(error_of([&] { world.together("mine", one_fails); }).operation() == "mine");

  MPI_Comm pair = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, world.rank() / 2, 0, &pair);
  for (const auto transport :
       {sx::GpuTransport::automatic, sx::GpuTransport::nccl, sx::GpuTransport::staged}) {
    const sx::World half(pair, sx::WorldOptions{.device = sx::DeviceKind::cpu,
                                                .gpu = {},
                                                .stream = {},
                                                .gpu_transport = transport,
                                                .timeout = std::chrono::seconds(60),
                                                .staging_bytes = 1 << 20,
                                                .ranks_per_node = 1,
                                                .check_level = transport == sx::GpuTransport::staged
                                                                   ? sx::CheckLevel::data
                                                                   : sx::CheckLevel::calls});
    CHECK(half.size() == 2 && half.rank() == world.rank() % 2 && half != world);
  }
  MPI_Comm_free(&pair);
}

std::string scratch_folder(const sx::World& world) {
  std::string path = std::filesystem::temp_directory_path() / "shardex-XXXXXX";
  if (world.rank() == 0) CHECK(mkdtemp(path.data()) != nullptr);
  return world.broadcast(path);
}

}  // namespace

int main() {
  try {
    const sx::World world;
    use_local_values();
    use_inference();
    use_worlds(world);
    use_tensors(world);
    const std::string folder = scratch_folder(world);
    use_files(world, folder);
    if (world.rank() == 0) std::filesystem::remove_all(folder);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    std::_Exit(1);  // Other ranks may be waiting for this one.
  }
}
