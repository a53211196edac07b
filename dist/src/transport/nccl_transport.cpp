// GPU memory over NCCL. Its operations have no time-out and a failed one never ends, so the
// communicator is non-blocking and every wait polls: for the deadline, and for NCCL's errors.
//
// Rounds run on a stream of their own, beside the packing and unpacking on the World's. `post`
// forks from the World's stream and `finish` joins it again, so memory that is freed on that stream
// after `finish` outlives the round, and a capture of that stream takes in the rounds.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <future>
#include <thread>

#include "dist/src/transport/nccl_library.h"
#include "dist/src/transport/transport.h"
#include "mesh/src/fail.h"
#include "ops/src/backend.h"
#include "ops/src/cuda/runtime.h"

namespace shardex::detail {
namespace {

bool failed(ncclResult_t result) { return result != ncclSuccess && result != ncclInProgress; }

/// NCCL refuses two ranks on one GPU of one host. Told that they are on different hosts, it
/// connects them by sockets. It reads these settings once in a process.
void pose_as_own_host(Communicator& communicator) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  setenv("NCCL_HOSTID", fmt::format("{}-{}", host.data(), getpid()).c_str(), 1);
  const auto hosts = communicator.all_gather(host);
  if (std::count(hosts.begin(), hosts.end(), host) == communicator.size()) {
    setenv("NCCL_SOCKET_IFNAME", "lo", 0);
    setenv("NCCL_IB_DISABLE", "1", 0);
  }
}

class NcclTransport final : public Transport {
 public:
  NcclTransport(Communicator& communicator, Device device)
      : communicator_(communicator), device_(std::move(device)) {}

  ~NcclTransport() override {
    if (watching_) Backend::of(device_).watchdog = nullptr;
    try {
      const cuda::CurrentDevice current(device_.ordinal());
      close();
      for_each_event([](cudaEvent_t event) {
        if (event != nullptr) cudaEventDestroy(event);
      });
      if (stream_ != nullptr) cudaStreamDestroy(stream_);
    } catch (const Error&) {
      // The CUDA runtime has shut down, and has taken all of this with it.
    }
  }

  /// Collective.
  void connect() {
    ncclUniqueId id{};
    agree([&] { return communicator_.rank() == 0 ? nccl().get_unique_id(&id) : ncclSuccess; });
    id = communicator_.all_gather(id).front();

    agree([&] {
      // At a lower priority a round would wait for every block of a copy that was launched first.
      int lowest = 0;
      int highest = 0;
      cuda::check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "a query of priorities");
      cuda::check(cudaStreamCreateWithPriority(&stream_, cudaStreamNonBlocking, highest),
                  "cudaStreamCreate");
      for_each_event([](cudaEvent_t& event) {
        cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
      });
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      return nccl().comm_init_rank_config(&comm_, communicator_.size(), id, communicator_.rank(),
                                          &config);
    });
    Backend::of(device_).watchdog = [this](double waited) { watch(waited); };
    watching_ = true;
  }

  [[nodiscard]] bool capturable() const override { return true; }

  /// Only queues, and does nothing for a slot with no round.
  void finish(int slot) override {
    cudaEvent_t end = std::exchange(unjoined_[slot], nullptr);
    if (end == nullptr) return;
    abort_on_error([&] {
      const cuda::CurrentDevice current(device_.ordinal());
      cuda::check(cudaStreamWaitEvent(world_stream(), end, 0), "cudaStreamWaitEvent");
    });
  }

 private:
  void post(int slot, std::span<const Segment> sends, std::span<const Segment> receives) override {
    if (sends.empty() && receives.empty()) return;
    const cuda::CurrentDevice current(device_.ordinal());
    try {
      abort_on_error([&] {
        communicator_.check_usable();
        const bool capturing = Backend::of(device_).capturing();
        in_graphs_ = in_graphs_ || capturing;
        // A host that ran far ahead would fill the GPU's queue, and then block in a launch.
        if (!capturing) wait_for(round_ends_[slot]);

        cuda::check(link(world_stream(), stream_), "a fork of the stream");
        queue(sends, receives);
        cudaEvent_t end = (capturing ? captured_ends_ : round_ends_)[slot];
        cuda::check(cudaEventRecord(end, stream_), "cudaEventRecord");
        unjoined_[slot] = end;
      });
    } catch (const Error&) {
      // What is left of the round must end before its memory is freed.
      if (link(stream_, world_stream()) != cudaSuccess) cudaGetLastError();
      throw;
    }
  }

  void queue(std::span<const Segment> sends, std::span<const Segment> receives) {
    check(nccl().group_start());
    ncclResult_t result = ncclSuccess;
    for (const Segment& part : sends) {
      if (failed(result)) break;
      result = nccl().send(part.data, part.bytes, ncclUint8, part.peer, comm_, stream_);
    }
    for (const Segment& part : receives) {
      if (failed(result)) break;
      result = nccl().recv(part.data, part.bytes, ncclUint8, part.peer, comm_, stream_);
    }
    const ncclResult_t ended = nccl().group_end();
    check(failed(result) ? result : ended);
    settle();  // Until then the round is not on the stream, and later work could overtake it.
  }

  [[nodiscard]] cudaStream_t world_stream() const {
    return static_cast<cudaStream_t>(device_.stream());
  }

  /// Later work on `second` follows what is on `first` now.
  cudaError_t link(cudaStream_t first, cudaStream_t second) {
    const cudaError_t error = cudaEventRecord(link_, first);
    return error != cudaSuccess ? error : cudaStreamWaitEvent(second, link_, 0);
  }

  template <class Visit>
  void for_each_event(Visit visit) {
    visit(link_);
    for (cudaEvent_t& event : round_ends_) visit(event);
    for (cudaEvent_t& event : captured_ends_) visit(event);
  }

  /// Takes one step of starting up, and waits until it has worked on all ranks or failed on one.
  template <class Step>
  void agree(Step step) {
    ncclResult_t result = ncclSuccess;
    std::string problem;
    try {
      const cuda::CurrentDevice current(device_.ordinal());
      result = step();
    } catch (const Error& error) {
      result = ncclUnhandledCudaError;
      problem = error.message();
    }
    cuda::poll_until([&](double waited) {
      if (!failed(result) && comm_ != nullptr) result = state();
      const std::vector<ncclResult_t> all = communicator_.all_gather(result);
      if (const auto first = std::find_if(all.begin(), all.end(), failed); first != all.end()) {
        const int rank = static_cast<int>(first - all.begin());
        if (problem.empty()) problem = describe(result);
        communicator_.broadcast(problem, rank);
        fail(ErrorKind::device, communicator_.operation(),
             "NCCL cannot start on rank {}: {}; SHARDEX_GPU_TRANSPORT=staged does without it", rank,
             problem);
      }
      if (std::count(all.begin(), all.end(), ncclInProgress) == 0) return true;
      communicator_.keep_waiting(waited);
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      return false;
    });
  }

  [[nodiscard]] ncclResult_t state() const {
    ncclResult_t state = ncclSuccess;
    const ncclResult_t asked = nccl().comm_get_async_error(comm_, &state);
    return failed(asked) ? asked : state;
  }

  [[nodiscard]] std::string describe(ncclResult_t result) const {
    const std::string_view detail = nccl().get_last_error(comm_);
    const char* summary = nccl().get_error_string(result);
    return detail.empty() ? summary : fmt::format("{} ({})", summary, detail);
  }

  ncclResult_t check(ncclResult_t result) const {
    if (failed(result)) {
      fail(ErrorKind::device, communicator_.operation(), "NCCL failed on rank {}: {}",
           communicator_.rank(), describe(result));
    }
    return result;
  }

  /// Waits for NCCL's own threads.
  void settle() {
    cuda::poll_until([&](double waited) {
      if (check(state()) == ncclSuccess) return true;
      communicator_.keep_waiting(waited);
      return false;
    });
  }

  /// One turn of a wait for the end of a round.
  bool has_ended(cudaEvent_t round_end, double waited) {
    const bool ended = cuda::is_done(cudaEventQuery(round_end));
    check(state());
    if (!ended) {
      communicator_.check_usable();
      communicator_.keep_waiting(waited);
    }
    return ended;
  }

  void wait_for(cudaEvent_t round_end) {
    cuda::poll_until([&](double waited) { return has_ended(round_end, waited); });
  }

  /// The backend's watchdog. With no round under way, a wait may take as long as it likes.
  /// Launches of a graph are not seen here, so after a capture every wait may be for a round.
  void watch(double waited) {
    if (comm_ == nullptr) communicator_.check_usable();  // What an abort left must not be read.
    abort_on_error([&] {
      for (cudaEvent_t event : round_ends_) has_ended(event, waited);
      if (in_graphs_) communicator_.keep_waiting(waited);
    });
  }

  template <class Work>
  void abort_on_error(Work work) {
    try {
      work();
    } catch (const Error& error) {
      abort();
      if (!communicator_.broken()) communicator_.mark_broken(error.message());
      throw;
    }
  }

  /// Ends NCCL's kernels, which lets the stream move again.
  void abort() {
    ncclComm_t comm = std::exchange(comm_, nullptr);
    if (comm == nullptr) return;
    if (in_graphs_) {
      // The call returns only once the caller has destroyed every graph that holds a round.
      std::packaged_task<ncclResult_t(ncclComm_t)> task(nccl().comm_abort);
      const std::future<ncclResult_t> ended = task.get_future();
      std::thread(std::move(task), comm).detach();
      ended.wait_for(std::chrono::seconds(5));
    } else {
      nccl().comm_abort(comm);
    }
  }

  /// Lets what was sent arrive, if the other ranks can still be waited for.
  void close() {
    int mpi_finished = 0;
    MPI_Finalized(&mpi_finished);
    if (!watching_ || mpi_finished != 0 || communicator_.broken()) return abort();
    try {
      abort_on_error([&] {
        for (cudaEvent_t event : round_ends_) wait_for(event);
        check(nccl().comm_finalize(comm_));
        settle();
        nccl().comm_destroy(std::exchange(comm_, nullptr));
      });
    } catch (const Error&) {
      // The Communicator is broken now, which ends the job at exit.
    }
  }

  Communicator& communicator_;
  Device device_;
  ncclComm_t comm_ = nullptr;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t link_ = nullptr;
  std::array<cudaEvent_t, slots> round_ends_{};
  /// Apart from `round_ends_`, since an event that was captured cannot be queried.
  std::array<cudaEvent_t, slots> captured_ends_{};
  /// One of those for each round that is started and not finished.
  std::array<cudaEvent_t, slots> unjoined_{};
  bool in_graphs_ = false;
  bool watching_ = false;
};

}  // namespace

std::unique_ptr<Transport> make_nccl_transport(Communicator& communicator, const Device& device,
                                               bool shared_gpu) {
  if (shared_gpu) pose_as_own_host(communicator);
  auto transport = std::make_unique<NcclTransport>(communicator, device);
  transport->connect();
  return transport;
}

}  // namespace shardex::detail
