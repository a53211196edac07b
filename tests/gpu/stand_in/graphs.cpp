// Capture and replay. A graph keeps only the order that streams and events gave it.

#include <algorithm>

#include "tests/gpu/stand_in/state.h"

struct FakeGraph {
  struct Node {
    FakeStream::Work work;
    fake::Nodes after;
  };
  std::vector<Node> nodes;
};

struct FakeGraphExec {
  std::shared_ptr<const FakeGraph> graph;
};

namespace fake {

struct Capture {
  FakeGraph graph;
  std::vector<FakeStream*> streams;  ///< The one that began it, and those that have forked.
  bool invalid = false;
};

namespace {

std::weak_ptr<Capture> latest;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

/// Whether every node is one of `last`, or comes before one.
bool all_lead_to(const FakeGraph& graph, Nodes last) {
  for (std::size_t node = graph.nodes.size(); node-- > 0;) {
    if (!last.contains(node)) return false;
    last.insert(graph.nodes[node].after.begin(), graph.nodes[node].after.end());
  }
  return true;
}

/// Of the nodes that may run, the last to be captured runs first, which shows a missing edge.
bool replay(const FakeGraph& graph, std::vector<bool>& done) {
  const auto is_done = [&](std::size_t node) -> bool { return done[node]; };
  for (std::size_t node = done.size(); node-- > 0;) {
    const auto& [work, after] = graph.nodes[node];
    if (done[node] || !std::all_of(after.begin(), after.end(), is_done) || !work.poll()) continue;
    done[node] = true;
    node = done.size();
  }
  return std::find(done.begin(), done.end(), false) == done.end();
}

}  // namespace

cudaError_t invalidate(cudaError_t error) {
  if (const std::shared_ptr<Capture> capture = latest.lock()) capture->invalid = true;
  return refuse(error);
}

cudaError_t check_no_capture() {
  return latest.expired() || is_relaxed() ? cudaSuccess
                                          : invalidate(cudaErrorStreamCaptureUnsupported);
}

cudaError_t check_not_captured(const FakeStream& stream) {
  return stream.capture ? invalidate(cudaErrorStreamCaptureUnsupported) : check_no_capture();
}

bool is_relaxed() { return thread_mode == cudaStreamCaptureModeRelaxed; }

void require_not_captured(cudaStream_t stream) {
  if (resolve(stream).capture) violation("memory is allocated, freed or uploaded in a capture");
}

cudaError_t capture_work(FakeStream& stream, FakeStream::Work work) {
  if (stream.capture->invalid) return refuse(cudaErrorStreamCaptureInvalidated);
  auto& nodes = stream.capture->graph.nodes;
  nodes.push_back({std::move(work), std::exchange(stream.last, {nodes.size()})});
  return cudaSuccess;
}

cudaError_t capture_wait(FakeStream& stream, const FakeEvent& event) {
  if (!event.captured) return invalidate(cudaErrorStreamCaptureIsolation);
  const std::shared_ptr<Capture> capture = event.capture.lock();
  if (!capture) return invalidate(cudaErrorCapturedEvent);
  if (!std::exchange(stream.capture, capture)) capture->streams.push_back(&stream);
  stream.last.insert(event.last.begin(), event.last.end());
  return cudaSuccess;
}

}  // namespace fake

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, fake::thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  const auto held = fake::lock();
  if (stream == nullptr) return fake::refuse(cudaErrorStreamCaptureUnsupported);
  if (!fake::latest.expired())
    fake::violation("two captures at once, which the stand-in cannot do");
  fake::latest = stream->capture = std::make_shared<fake::Capture>();
  stream->capture->streams = {stream};
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const auto held = fake::lock();
  const std::shared_ptr<fake::Capture>& capture = fake::resolve(stream).capture;
  *status = cudaStreamCaptureStatusNone;
  if (capture) {
    *status = capture->invalid ? cudaStreamCaptureStatusInvalidated : cudaStreamCaptureStatusActive;
  }
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto held = fake::lock();
  *graph = nullptr;
  const std::shared_ptr<fake::Capture> capture = fake::resolve(stream).capture;
  if (!capture || capture->streams.front() != stream) return fake::refuse(cudaErrorInvalidValue);
  const bool joined = fake::all_lead_to(capture->graph, stream->last);
  for (FakeStream* member : capture->streams) {
    member->capture = nullptr;
    member->last.clear();
  }
  if (capture->invalid) return fake::refuse(cudaErrorStreamCaptureInvalidated);
  if (!joined) return fake::refuse(cudaErrorStreamCaptureUnjoined);
  *graph = new FakeGraph(std::move(capture->graph));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* exec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  if (graph == nullptr) return fake::refuse(cudaErrorInvalidValue);
  *exec = new FakeGraphExec{std::make_shared<FakeGraph>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t exec, cudaStream_t stream) {
  if (exec == nullptr) return fake::refuse(cudaErrorInvalidValue);
  const auto& nodes = exec->graph->nodes;
  const bool transfer =
      std::any_of(nodes.begin(), nodes.end(), [](const auto& node) { return node.work.transfer; });
  auto poll = [graph = exec->graph, done = std::vector<bool>(nodes.size())]() mutable {
    return fake::replay(*graph, done);
  };
  return fake::push(stream, {std::move(poll), transfer});
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  if (graph == nullptr) return fake::refuse(cudaErrorInvalidValue);
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t exec) {
  if (exec == nullptr) return fake::refuse(cudaErrorInvalidValue);
  delete exec;
  return cudaSuccess;
}
