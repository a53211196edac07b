// A stand-in for the part of the CUDA runtime that Shardex uses; docs/gpu-testing.md says what it
// checks. Its functions have C++ linkage, so they never collide with a real runtime in the same
// program.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <set>
#include <type_traits>
#include <utility>

// NOLINTBEGIN: the names are CUDA's.

#define CUDART_VERSION 13000
#define cudaStreamPerThread reinterpret_cast<cudaStream_t>(2)

#define __host__
#define __device__
#define __global__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static  // Blocks run one at a time.

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorCudartUnloading = 4,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorDeviceUninitialized = 201,
  cudaErrorPeerAccessUnsupported = 217,
  cudaErrorInvalidResourceHandle = 400,
  cudaErrorNotReady = 600,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureInvalidated = 901,
  cudaErrorStreamCaptureUnjoined = 904,
  cudaErrorStreamCaptureIsolation = 905,
  cudaErrorStreamCaptureImplicit = 906,
  cudaErrorCapturedEvent = 907,
};
enum cudaMemcpyKind {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDeviceToDevice = 3,
};
enum cudaDeviceAttr { cudaDevAttrMultiProcessorCount = 16 };
enum cudaMemAllocationType { cudaMemAllocationTypePinned = 1 };
enum cudaMemLocationType { cudaMemLocationTypeDevice = 1 };
enum cudaMemPoolAttr { cudaMemPoolAttrReleaseThreshold = 4 };
enum cudaStreamCaptureMode {
  cudaStreamCaptureModeGlobal = 0,
  cudaStreamCaptureModeThreadLocal = 1,
  cudaStreamCaptureModeRelaxed = 2,
};
enum cudaStreamCaptureStatus {
  cudaStreamCaptureStatusNone = 0,
  cudaStreamCaptureStatusActive = 1,
  cudaStreamCaptureStatusInvalidated = 2,
};
inline constexpr unsigned cudaEnableDefault = 0;
inline constexpr unsigned cudaStreamNonBlocking = 1;
inline constexpr unsigned cudaEventDisableTiming = 2;
inline constexpr unsigned cudaIpcMemLazyEnablePeerAccess = 1;

using cudaStream_t = struct FakeStream*;
using cudaEvent_t = struct FakeEvent*;
using cudaMemPool_t = struct FakePool*;
using cudaGraph_t = struct FakeGraph*;
using cudaGraphExec_t = struct FakeGraphExec*;

struct dim3 {
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned x, y, z;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct cudaDeviceProp {
  char name[256];
  struct {
    char bytes[16];
  } uuid;
};
struct cudaMemPoolProps {
  cudaMemAllocationType allocType;
  struct {
    cudaMemLocationType type;
    int id;
  } location;
};
struct cudaIpcMemHandle_t {
  char reserved[64];
};
struct cudaLaunchConfig_t {
  dim3 gridDim;
  dim3 blockDim;
  cudaStream_t stream;
};

const char* cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned version,
                                             unsigned long long flags);
cudaError_t cudaGetDeviceCount(int* count);
cudaError_t cudaGetDevice(int* device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device);
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device);
cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest);
cudaError_t cudaDeviceSynchronize();

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags);
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamQuery(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream);
cudaError_t cudaEventQuery(cudaEvent_t event);
cudaError_t cudaEventSynchronize(cudaEvent_t event);

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph);
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* exec, cudaGraph_t graph,
                                          unsigned long long flags);
cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec);

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties);
cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool);
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value);
cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t keep);
cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream);
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream);
cudaError_t cudaMallocHost(void** pointer, std::size_t bytes);
cudaError_t cudaFreeHost(void* pointer);
cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream);

cudaError_t cudaMalloc(void** pointer, std::size_t bytes);
cudaError_t cudaFree(void* pointer);
cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer);
cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned flags);
cudaError_t cudaIpcCloseMemHandle(void* pointer);

// What kernels see.

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned bits) {
  return static_cast<unsigned>((std::uint64_t{high} << 32 | low) >> bits % 32);
}
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned picks) {
  const std::uint64_t bytes = std::uint64_t{high} << 32 | low;
  unsigned result = 0;
  for (int k = 0; k < 4; ++k) result |= (bytes >> 8 * (picks >> 4 * k & 7) & 0xff) << 8 * k;
  return result;
}
template <class T>
concept Atomic = std::is_same_v<T, unsigned> || std::is_same_v<T, unsigned long long>;
template <Atomic T>
T atomicAdd(T* at, std::type_identity_t<T> value) {
  return std::exchange(*at, *at + value);
}
template <Atomic T>
T atomicOr(T* at, std::type_identity_t<T> value) {
  return std::exchange(*at, *at | value);
}
template <Atomic T>
T atomicMin(T* at, std::type_identity_t<T> value) {
  return std::exchange(*at, value < *at ? value : *at);
}
template <Atomic T>
T atomicMax(T* at, std::type_identity_t<T> value) {
  return std::exchange(*at, value > *at ? value : *at);
}
template <Atomic T>
T atomicCAS(T* at, std::type_identity_t<T> expected, std::type_identity_t<T> value) {
  return std::exchange(*at, *at == expected ? value : *at);
}

/// What the stand-ins share, and what tests steer them with.
namespace fake {

/// Reports a broken rule that the real thing would punish with a hang or wrong data, and aborts.
[[noreturn]] void violation(const char* rule);
/// A violation unless the bytes lie in one allocation of the current device, not yet freed.
void require_device_memory(const void* pointer, std::size_t bytes);
/// Whether it points into memory from `cudaMallocHost`, which kernels can reach too.
[[nodiscard]] bool is_pinned(const void* pointer);
/// Whether no allocation that the host still has holds this address.
[[nodiscard]] bool is_freed(const void* pointer);
/// Queues `work`, which runs when the host next waits. Only such work can touch device memory.
cudaError_t enqueue(cudaStream_t stream, std::function<void()> work);
/// Queues work that depends on another process, and holds up the stream until it returns true.
cudaError_t enqueue_transfer(cudaStream_t stream, std::function<bool()> poll);
/// Runs the stream as far as it can go. Returns whether it is empty.
bool advance(cudaStream_t stream);
cudaError_t launch(const cudaLaunchConfig_t& config, std::function<void()> thread);
/// Whether blocks and threads run from last to first. SHARDEX_FAKE_ORDER=descending sets it.
extern bool descending;
/// The GPUs that this thread has made current, each of which costs the process a context there.
[[nodiscard]] std::set<int> devices_visited();
/// How many kernels, and copies within a device, have been queued.
extern int launches;
/// How many of CUB's sorts have been queued.
extern int sorts;
/// How often the host has waited for queued work. Waits with nothing queued between count as one.
extern int waits;
/// While it is set, kernels, copies and messages are queued and counted, but touch no memory.
extern bool counts_only;
/// How many there are, from SHARDEX_FAKE_GPUS; -1 is a machine with no driver.
extern std::atomic<int> gpus;
/// Whether this process can map the memory of other GPUs than its current one.
extern bool has_peer_access;
/// How many allocations of other processes are mapped now.
[[nodiscard]] std::size_t open_mappings();
/// A kernel is refused if that number would become this one.
extern int failing_launch;
/// If set, it is called just before that.
extern void (*before_failing)();
/// If set, says which streams ignore `cudaStreamWaitEvent`, to show what a wait is needed for.
extern bool (*ignores_waits)(cudaStream_t stream);

}  // namespace fake

/// Pointers are checked where they are parameters, or a parameter's `visit_pointers` gives them.
template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               Arguments&&... arguments) {
  static_assert((sizeof(Parameters) + ... + 0) <= 4096, "kernel parameters are limited to 4 KiB");
  static_assert((std::is_trivially_copyable_v<Parameters> && ...),
                "parameters are copied as bytes");
  return [&](Parameters... values) {
    [[maybe_unused]] const auto check = []<class T>(const T& value) {
      [[maybe_unused]] void (*require)(const void*) = [](const void* pointer) {
        if (pointer != nullptr && !fake::is_pinned(pointer))
          fake::require_device_memory(pointer, 0);
      };
      if constexpr (std::is_pointer_v<T>) {
        require(value);
      } else if constexpr (requires { value.visit_pointers(require); }) {
        value.visit_pointers(require);
      }
    };
    (check(values), ...);
    return fake::launch(*config, [=] { kernel(values...); });
  }(std::forward<Arguments>(arguments)...);
}

// NOLINTEND
