// The stand-in runtime is worth only as much as it catches. Each test breaks one rule.

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstring>
#include <vector>

namespace {

constexpr int threads = 8;
using Numbers = std::array<int, threads>;

class StandIn : public testing::Test {
 protected:
  StandIn() {
    cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking);
    const cudaMemPoolProps properties{cudaMemAllocationTypePinned, {cudaMemLocationTypeDevice, 0}};
    cudaMemPoolCreate(&pool_, &properties);
    data_ = allocate();
  }
  ~StandIn() override {
    cudaMemPoolDestroy(pool_);
    fake::descending = false;
  }

  int* allocate() {
    void* memory = nullptr;
    cudaMallocFromPoolAsync(&memory, sizeof(Numbers), pool_, stream_);
    return static_cast<int*>(memory);
  }
  cudaError_t launch(void (*kernel)(int*), int* argument, dim3 grid = 1, dim3 block = threads) {
    const cudaLaunchConfig_t config{grid, block, stream_};
    return cudaLaunchKernelEx(&config, kernel, argument);
  }
  Numbers read() {
    Numbers numbers{};
    cudaMemcpyAsync(numbers.data(), data_, sizeof numbers, cudaMemcpyDeviceToHost, stream_);
    cudaStreamSynchronize(stream_);
    return numbers;
  }

  cudaStream_t stream_ = nullptr;
  cudaMemPool_t pool_ = nullptr;
  int* data_ = nullptr;
};

void number(int* to) { to[threadIdx.x] = static_cast<int>(threadIdx.x); }

/// Each thread reads what its neighbour on one side wrote.
template <int side, bool barrier>
void neighbour(int* to) {
  __shared__ int shared[threads + 2];
  shared[threadIdx.x + 1] = 0;
  __syncthreads();
  shared[threadIdx.x + 1] = 1;
  if (barrier) __syncthreads();
  to[threadIdx.x] = shared[threadIdx.x + 1 + side];
}

TEST_F(StandIn, AMissingBarrierShowsInOneOfTheTwoOrders) {
  const auto sees_neighbour = [&](void (*kernel)(int*), bool descending) {
    fake::descending = descending;
    launch(kernel, data_);
    return read()[threads / 2] == 1;
  };
  for (const bool descending : {false, true}) {
    EXPECT_TRUE(sees_neighbour(neighbour<1, true>, descending));
    EXPECT_TRUE(sees_neighbour(neighbour<-1, true>, descending));
    EXPECT_EQ(sees_neighbour(neighbour<1, false>, descending), descending);
    EXPECT_EQ(sees_neighbour(neighbour<-1, false>, descending), !descending);
  }
}

TEST_F(StandIn, ABarrierThatSomeThreadsSkipIsCaught) {
  const auto divergent = [](int*) {
    if (threadIdx.x % 2 == 0) __syncthreads();
  };
  EXPECT_DEATH((launch(divergent, data_), read()), "only some threads");
}

TEST_F(StandIn, TheHostCannotTouchDeviceMemory) {
  read();
  const auto touch = [&] {
    (void)std::signal(SIGSEGV, SIG_DFL);  // ASan would report it.
    *static_cast<volatile int*>(data_) = 1;
  };
  EXPECT_EXIT(touch(), testing::KilledBySignal(SIGSEGV), "");
}

TEST_F(StandIn, AMisalignedAccessTraps) {
  if (std::strstr(__VERSION__, "Clang") != nullptr) GTEST_SKIP() << "clang checks no struct's copy";
  const auto misaligned = [](int* to) { *reinterpret_cast<uint4*>(to + 1) = uint4{}; };
  EXPECT_DEATH((launch(misaligned, data_), read()), "");
}

TEST_F(StandIn, FreshAndFreedMemoryHoldPoison) {
  constexpr auto poison = static_cast<int>(0xa5a5a5a5);
  EXPECT_EQ(read()[3], poison);

  static int* stale;
  stale = allocate();
  launch(number, stale);
  cudaFreeAsync(stale, stream_);
  launch([](int* to) { to[threadIdx.x] = stale[threadIdx.x]; }, data_);
  EXPECT_EQ(read()[3], poison);
}

TEST_F(StandIn, PointersOfTheWrongKindAreCaught) {
  Numbers host{};
  EXPECT_DEATH(launch(number, host.data()), "host memory is passed as device memory");
  EXPECT_DEATH(cudaMemcpyAsync(data_, allocate(), 4, cudaMemcpyHostToDevice, stream_),
               "device memory is passed as host memory");
  EXPECT_DEATH(cudaMemsetAsync(data_, 0, sizeof host + 1, stream_), "outside any allocation");
  EXPECT_DEATH(cudaMemcpyAsync(data_ + 1, data_, 8, cudaMemcpyDeviceToDevice, stream_), "overlap");
}

TEST_F(StandIn, UseAfterFreeIsCaught) {
  cudaFreeAsync(data_, stream_);
  EXPECT_DEATH(launch(number, data_), "after it was freed");
  EXPECT_DEATH(cudaFreeAsync(data_, stream_), "not a live allocation");
}

TEST_F(StandIn, AWritePastTheEndIsCaught) {
  launch(number, data_, 1, threads + 1);
  EXPECT_DEATH((cudaFreeAsync(data_, stream_), cudaStreamSynchronize(stream_)), "written outside");
}

TEST_F(StandIn, LaunchLimitsAreEnforced) {
  EXPECT_EQ(launch(number, data_, 0), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(number, data_, dim3(1, 65536)), cudaErrorInvalidConfiguration);
  EXPECT_EQ(launch(number, data_, 1, 1025), cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidConfiguration);
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(StandIn, WorkNeedsItsDeviceToBeCurrent) {
  ASSERT_EQ(cudaSetDevice(1), cudaSuccess);
  EXPECT_EQ(launch([](int*) {}, nullptr), cudaErrorInvalidResourceHandle);
  EXPECT_DEATH(launch(number, data_), "another device");
  cudaSetDevice(0);
}

TEST_F(StandIn, PinnedMemoryIsReadLateAndPageableAtOnce) {
  void* memory = nullptr;
  cudaMallocHost(&memory, sizeof(int));
  auto* pinned = static_cast<int*>(memory);
  int pageable = *pinned = 1;
  cudaMemcpyAsync(data_, &pageable, sizeof(int), cudaMemcpyHostToDevice, stream_);
  cudaMemcpyAsync(data_ + 1, pinned, sizeof(int), cudaMemcpyHostToDevice, stream_);
  pageable = *pinned = 2;
  EXPECT_DEATH((cudaFreeHost(pinned), read()), "freed before its copy");
  EXPECT_EQ(cudaStreamQuery(stream_), cudaErrorNotReady);
  EXPECT_EQ(read()[0], 1);
  EXPECT_EQ(read()[1], 2);
  cudaFreeHost(pinned);
}

TEST_F(StandIn, ACaptureThatBreaksARuleGivesNoGraph) {
  cudaStream_t other = nullptr;
  cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking);
  cudaEvent_t event = nullptr;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  const auto capture = [&](const std::function<void()>& work) {
    cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal);
    work();
    cudaGraph_t graph = nullptr;
    const cudaError_t error = cudaStreamEndCapture(stream_, &graph);
    EXPECT_EQ(cudaGraphDestroy(graph) == cudaSuccess, error == cudaSuccess);
    cudaGetLastError();
    return error;
  };
  const auto link = [&](cudaStream_t first, cudaStream_t second) {
    cudaEventRecord(event, first);
    cudaStreamWaitEvent(second, event, 0);
  };
  const auto fork = [&] {
    link(stream_, other);
    cudaMemsetAsync(data_, 0, 4, other);
  };
  constexpr cudaError_t spoilt = cudaErrorStreamCaptureInvalidated;
  EXPECT_EQ(capture([&] { cudaEventQuery(event); }), spoilt);
  EXPECT_EQ(capture([&] { cudaStreamQuery(stream_); }), spoilt);
  EXPECT_EQ(capture([&] { cudaStreamSynchronize(stream_); }), spoilt);
  EXPECT_EQ(capture([&] { link(other, stream_); }), spoilt);
  EXPECT_EQ(capture(fork), cudaErrorStreamCaptureUnjoined);
  EXPECT_EQ(capture([&] { fork(), link(other, stream_); }), cudaSuccess);
  EXPECT_DEATH(capture([&] { allocate(); }), "in a capture");
  EXPECT_EQ(cudaEventQuery(event), cudaErrorCapturedEvent);
  cudaGetLastError();
  cudaEventDestroy(event);
}

TEST_F(StandIn, BlockingBehindATransferIsCaught) {
  static bool arrived;
  arrived = false;
  fake::enqueue_transfer(stream_, [] { return arrived; });
  EXPECT_DEATH(cudaStreamSynchronize(stream_), "may never end");
  EXPECT_DEATH(read(), "may never end");
  EXPECT_FALSE(fake::advance(stream_));
  arrived = true;
  EXPECT_TRUE(fake::advance(stream_));
}

}  // namespace
