#include "ops/src/cuda/runtime.h"

#include "mesh/src/fail.h"

namespace shardex::detail::cuda {
namespace {

template <class Function>
Function* from_driver(const char* name) {
  void* function = nullptr;
#if CUDART_VERSION >= 13000
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault), name);
#else
  check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault), name);
#endif
  if (function == nullptr) fail(ErrorKind::device, "cuda", "the NVIDIA driver has no {}", name);
  return reinterpret_cast<Function*>(function);
}

/// To the runtime, a thread without a context is on GPU 0. Going back there by `cudaSetDevice`
/// would give every rank of a node a context on that GPU, so we go by the driver's contexts.
struct Contexts {
  int (*get)(void**) = from_driver<int(void**)>("cuCtxGetCurrent");
  int (*set)(void*) = from_driver<int(void*)>("cuCtxSetCurrent");
};

const Contexts& contexts() {
  static const Contexts functions;
  return functions;
}

}  // namespace

void check(cudaError_t error, std::string_view call) {
  if (error == cudaSuccess) return;
  cudaGetLastError();
  fail(error == cudaErrorMemoryAllocation ? ErrorKind::memory : ErrorKind::device, "cuda",
       "{} failed: {}", call, cudaGetErrorString(error));
}

bool is_done(cudaError_t query) {
  if (query == cudaErrorNotReady) {
    cudaGetLastError();
    return false;
  }
  check(query, "work on the GPU");
  return true;
}

CurrentDevice::CurrentDevice(int ordinal) {
  int current = 0;
  check(cudaGetDevice(&current), "cudaGetDevice");
  if (current == ordinal) return;
  void* context = nullptr;
  if (const int error = contexts().get(&context); error != 0) {
    fail(ErrorKind::device, "cuda", "cuCtxGetCurrent failed with the code {}", error);
  }
  check(cudaSetDevice(ordinal), "cudaSetDevice");
  previous_ = context;
}

CurrentDevice::~CurrentDevice() {
  if (previous_) contexts().set(*previous_);
}

}  // namespace shardex::detail::cuda
