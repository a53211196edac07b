// Heat diffusion in a program that has its own MPI communicator and column-major buffers. Rows wrap
// around, and the side walls stay at 0. Runs on any number of ranks, and compares with one rank.
#include <mpi.h>
#include <shardex/shardex.h>

#include <array>
#include <iostream>
#include <vector>

namespace sx = shardex;

namespace {

constexpr std::int64_t rows = 13, columns = 10;
constexpr int steps = 6;

// The program's own grid: `height` by `width` cells inside one layer of ghost cells.
struct Grid {
  std::int64_t height;
  std::int64_t width;
  std::vector<double> cells = std::vector<double>((height + 2) * (width + 2));

  double& at(std::int64_t row, std::int64_t column) {
    return cells[(column + 1) * (height + 2) + row + 1];
  }

  void diffuse() {
    Grid old = *this;
    for (std::int64_t j = 0; j < width; ++j) {
      for (std::int64_t i = 0; i < height; ++i) {
        at(i, j) = (old.at(i - 1, j) + old.at(i + 1, j) + old.at(i, j - 1) + old.at(i, j + 1)) / 4;
      }
    }
  }

  sx::Array padded() {
    return sx::Array::wrap(cells.data(), {height + 2, width + 2}, sx::DType::float64,
                           {1, height + 2});
  }
  sx::Array interior() { return padded()[{sx::Slice{1, -1}, sx::Slice{1, -1}}]; }
};

sx::Array on_one_rank(const sx::Array& start) {
  Grid grid{rows, columns};
  grid.interior().set({}, start);
  for (int step = 0; step < steps; ++step) {
    for (std::int64_t j = 0; j < columns; ++j) {
      grid.at(-1, j) = grid.at(rows - 1, j);
      grid.at(rows, j) = grid.at(0, j);
    }
    grid.diffuse();
  }
  return grid.interior().copy();
}

bool run(MPI_Comm communicator) {
  const sx::World world(communicator);
  std::array<int, 2> sides{};
  MPI_Dims_create(world.size(), 2, sides.data());
  const sx::Mesh mesh({{"y", sides[0]}, {"x", sides[1]}});
  const sx::Placements blocks{sx::Shard(0), sx::Shard(1)};
  const sx::Shape own = sx::Layout(mesh, {rows, columns}, blocks).box(world.rank())->shape;

  Grid grid{own[0], own[1]};
  const sx::Tensor heat = sx::from_local(world, grid.interior(), mesh, blocks);
  const sx::Array start = sx::Array::arange({rows, columns}, sx::DType::float64);
  heat.set({}, start);

  const sx::Transfer halo =
      sx::Transfer::halo(heat, {1, 1}, grid.padded(), {sx::Periodic{}, sx::Fixed{0}});
  for (int step = 0; step < steps; ++step) {
    halo.run();
    grid.diffuse();
  }
  if (world.rank() == 0) {
    std::cout << heat << "\nRank 0 sent " << world.bytes_sent().data / steps << " bytes a step.\n";
  }
  return sx::identical(sx::collect(heat), on_one_rank(start));
}

}  // namespace

int main(int argc, char** argv) {
  int granted = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &granted);  // Kernels then use threads.
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm backwards = MPI_COMM_NULL;  // Any communicator will do.
  MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &backwards);
  bool right = false;
  try {
    right = run(backwards);
    if (!right) std::cerr << "The grids differ.\n";
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
  MPI_Comm_free(&backwards);
  MPI_Finalize();
  return right ? 0 : 1;
}
