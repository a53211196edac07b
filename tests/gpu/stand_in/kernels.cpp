// Runs kernels: one block at a time, and in it one thread at a time, from barrier to barrier.

#include <boost/context/fiber.hpp>
#include <boost/context/pooled_fixedsize_stack.hpp>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "tests/gpu/stand_in/state.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace fake {
namespace {

using boost::context::fiber;

fiber* scheduler = nullptr;  ///< Where the running thread goes at a barrier.

std::uint64_t volume(dim3 size) { return std::uint64_t{size.x} * size.y * size.z; }

/// The coordinates of the one whose turn is `turn`.
dim3 in_turn(std::uint64_t turn, dim3 size) {
  const std::uint64_t number = descending ? volume(size) - 1 - turn : turn;
  if (number < size.x) return {static_cast<unsigned>(number), 0, 0};
  return {static_cast<unsigned>(number % size.x), static_cast<unsigned>(number / size.x % size.y),
          static_cast<unsigned>(number / size.x / size.y)};
}

// A fiber runs thread after thread until one stops at a barrier, and only then is another made. So
// a kernel without barriers is a plain loop.
void run_block(const std::function<void()>& thread) {
  static auto* stacks = new boost::context::pooled_fixedsize_stack((32 << 10) + 64);
  const std::uint64_t threads = volume(blockDim);
  std::uint64_t started = 0;
  std::uint64_t ended = 0;
  std::vector<fiber> waiting;
  while (started < threads) {
    fiber next(std::allocator_arg, *stacks, [&](fiber&& back) {
      scheduler = &back;
      while (started < threads) {
        threadIdx = in_turn(started++, blockDim);
        thread();
        ++ended;
      }
      return std::move(back);
    });
    next = std::move(next).resume();
    if (next) waiting.push_back(std::move(next));
  }
  while (ended < threads) {
    if (ended > 0) violation("only some threads of a block reach a barrier");
    for (fiber& one : waiting) one = std::move(one).resume();
  }
}

}  // namespace

bool descending = [] {
  const char* order = std::getenv("SHARDEX_FAKE_ORDER");
  return order != nullptr && std::string_view(order) == "descending";
}();

int launches = 0;
int sorts = 0;
bool counts_only = false;
int failing_launch = 0;
void (*before_failing)() = nullptr;

cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread) {
  const dim3 grid = config.gridDim;
  const dim3 block = config.blockDim;
  if (volume(grid) == 0 || grid.x > 0x7fffffff || grid.y > 65535 || grid.z > 65535 ||
      volume(block) == 0 || volume(block) > 1024 || block.z > 64) {
    return refuse(cudaErrorInvalidConfiguration);
  }
  if (++launches == failing_launch) {
    if (before_failing != nullptr) before_failing();
    return refuse(cudaErrorInvalidValue);
  }
  return enqueue(config.stream, [=, thread = std::move(thread)] {
    if (counts_only) return;
    gridDim = grid;
    blockDim = block;
    for (std::uint64_t turn = 0; turn < volume(grid); ++turn) {
      blockIdx = in_turn(turn, grid);
      run_block(thread);
    }
  });
}

}  // namespace fake

void __syncthreads() {  // NOLINT(bugprone-reserved-identifier)
  const dim3 me = threadIdx;
  fake::fiber* back = fake::scheduler;
  *back = std::move(*back).resume();
  fake::scheduler = back;
  threadIdx = me;
}
