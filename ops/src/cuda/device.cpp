// Finding and choosing GPUs, and sharing one with other streams.

#include "mesh/src/fail.h"
#include "ops/src/cuda/cuda_backend.h"
#include "ops/src/hardware.h"
#include "ops/src/streams.h"

namespace shardex::detail {
namespace {

void require_gpu(int ordinal) {
  int count = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    cudaGetLastError();
    const char* cause = cudaGetErrorString(error);
    if (error == cudaErrorInsufficientDriver) {
      cause = "the NVIDIA driver is missing, or too old for the CUDA that Shardex was built with";
    } else if (error == cudaErrorNoDevice) {
      cause = "the NVIDIA driver finds none, or CUDA_VISIBLE_DEVICES hides them";
    }
    fail(ErrorKind::device, "device", "no GPU can be used: {}", cause);
  }
  if (ordinal < 0 || ordinal >= count) {
    fail(ErrorKind::device, "device", "there is no GPU {}; expected 0 to {}", ordinal, count - 1);
  }
}

cudaDeviceProp properties_of(int ordinal) {
  require_gpu(ordinal);
  cudaDeviceProp properties{};
  cuda::check(cudaGetDeviceProperties(&properties, ordinal), "cudaGetDeviceProperties");
  return properties;
}

}  // namespace

std::shared_ptr<Backend> make_cuda_backend(int ordinal, std::optional<void*> stream) {
  require_gpu(ordinal);
  if (stream == cudaStreamPerThread) {
    fail(ErrorKind::value, "device",
         "got cudaStreamPerThread; expected a stream that is the same for every thread");
  }
  return std::make_shared<cuda::CudaBackend>(ordinal, stream);
}

int cuda_device_count() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess) return count;
  cudaGetLastError();
  return 0;
}

std::string cuda_device_id(int ordinal) {
  const cudaDeviceProp properties = properties_of(ordinal);
  return {properties.uuid.bytes, sizeof properties.uuid.bytes};
}

std::string cuda_device_name(int ordinal) {
  const cudaDeviceProp properties = properties_of(ordinal);
  return properties.name;
}

void cuda_order_before(const Device& device, void* stream) {
  const cuda::CurrentDevice current(device.ordinal());
  cudaEvent_t event = nullptr;
  cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
  cudaError_t error = cudaEventRecord(event, static_cast<cudaStream_t>(device.stream()));
  if (error == cudaSuccess)
    error = cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), event, 0);
  cudaEventDestroy(event);
  cuda::check(error, "making one stream wait for another");
}

void cuda_let_go(const Device& device, std::shared_ptr<void> memory, Users users) noexcept {
  static_cast<cuda::CudaBackend&>(Backend::of(device)).let_go(std::move(memory), users);
}

}  // namespace shardex::detail
