#pragma once

#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <functional>

#include "ops/src/cuda/runtime.h"
#include "shardex/device.h"

namespace shardex::testing {

/// A CUDA graph of what `work` queues on a device, on the real runtime or the stand-in.
class Graph {
 public:
  Graph(const Device& device, const std::function<void()>& work)
      : ordinal_(device.ordinal()), stream_(static_cast<cudaStream_t>(device.stream())) {
    const detail::cuda::CurrentDevice current(ordinal_);
    EXPECT_EQ(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeThreadLocal), cudaSuccess);
    work();
    cudaGraph_t graph = nullptr;
    EXPECT_EQ(cudaStreamEndCapture(stream_, &graph), cudaSuccess);
    EXPECT_EQ(cudaGraphInstantiateWithFlags(&exec_, graph, 0), cudaSuccess);
    cudaGraphDestroy(graph);
  }
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;
  ~Graph() { cudaGraphExecDestroy(exec_); }

  void launch() const {
    const detail::cuda::CurrentDevice current(ordinal_);
    EXPECT_EQ(cudaGraphLaunch(exec_, stream_), cudaSuccess);
  }

 private:
  int ordinal_;
  cudaStream_t stream_;
  cudaGraphExec_t exec_ = nullptr;
};

}  // namespace shardex::testing
