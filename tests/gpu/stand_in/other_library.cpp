// What a Python test needs to play another GPU library, through ctypes.

#include <cuda_runtime.h>

extern "C" {

void* fake_make_stream() {
  cudaStream_t stream = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  return stream;
}

int fake_fill(cudaStream_t stream, void* to, int value, std::size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, stream);
}

int fake_copy(cudaStream_t stream, const void* from, void* to, std::size_t bytes) {
  return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream);
}

void fake_run(cudaStream_t stream) { fake::advance(stream); }

void fake_ignore_waits(bool ignored) {
  fake::ignores_waits = ignored ? +[](cudaStream_t /*stream*/) { return true; } : nullptr;
}

int fake_waits() { return fake::waits; }
}
