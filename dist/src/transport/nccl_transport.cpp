// GPU memory over NCCL. Its operations have no time-out and a failed one never ends, so the
// communicator is non-blocking and every wait polls: for the deadline, and for NCCL's errors.

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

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
      for (cudaEvent_t event : round_ends_) {
        if (event != nullptr) cudaEventDestroy(event);
      }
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
      for (cudaEvent_t& event : round_ends_) {
        cuda::check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreate");
      }
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = 0;
      return nccl().comm_init_rank_config(&comm_, communicator_.size(), id, communicator_.rank(),
                                          &config);
    });
    Backend::of(device_).watchdog = [this](double waited) { watch(waited); };
    watching_ = true;
  }

  /// Nothing to wait for: a round is on the stream that all other work is on.
  void finish(int /*slot*/) override {}

 private:
  void post(int slot, std::span<const Segment> sends, std::span<const Segment> receives) override {
    if (sends.empty() && receives.empty()) return;
    abort_on_error([&] {
      communicator_.check_usable();
      const cuda::CurrentDevice current(device_.ordinal());
      // A host that ran far ahead would fill the GPU's queue, and then block in a launch.
      wait_for(round_ends_[slot]);

      auto* stream = static_cast<cudaStream_t>(device_.stream());
      check(nccl().group_start());
      ncclResult_t result = ncclSuccess;
      for (const Segment& part : sends) {
        if (failed(result)) break;
        result = nccl().send(part.data, part.bytes, ncclUint8, part.peer, comm_, stream);
      }
      for (const Segment& part : receives) {
        if (failed(result)) break;
        result = nccl().recv(part.data, part.bytes, ncclUint8, part.peer, comm_, stream);
      }
      const ncclResult_t ended = nccl().group_end();
      check(failed(result) ? result : ended);
      settle();  // Until then the round is not on the stream, and later work could overtake it.
      cuda::check(cudaEventRecord(round_ends_[slot], stream), "cudaEventRecord");
    });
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
  void watch(double waited) {
    if (comm_ == nullptr) communicator_.check_usable();  // What an abort left must not be read.
    abort_on_error([&] {
      for (cudaEvent_t event : round_ends_) has_ended(event, waited);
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
    if (comm_ != nullptr) nccl().comm_abort(std::exchange(comm_, nullptr));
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
  std::array<cudaEvent_t, slots> round_ends_{};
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
