#include "dist/src/communicator.h"

#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> any_broken = false;

bool mpi_finished() {
  int finished = 0;
  MPI_Finalized(&finished);
  return finished != 0;
}

void finish_mpi() {
  if (mpi_finished()) return;
  // Finishing waits for every rank, and after a time-out one may never come.
  if (any_broken) MPI_Abort(MPI_COMM_WORLD, 1);
  MPI_Finalize();
}

// Calls `pause` with the seconds waited, now and then, until `done`.
template <class Done, class Pause>
void poll(Done done, Pause pause) {
  constexpr int burst = 64;
  for (Clock::time_point start;;) {
    for (int attempt = 0; attempt < burst; ++attempt) {
      if (done()) return;
    }
    const Clock::time_point now = Clock::now();
    if (start == Clock::time_point()) start = now;
    pause(std::chrono::duration<double>(now - start).count());
  }
}

// A short wait spins, for latency. A long one leaves the core to others.
void rest(double waited) {
  if (waited > 0.05) std::this_thread::sleep_for(std::chrono::microseconds(waited > 1 ? 500 : 50));
}

// Polls until `done`, or the communicator's deadline.
template <class Done>
void wait_until(Communicator& communicator, Done done) {
  poll(done, [&](double waited) {
    communicator.keep_waiting(waited);
    rest(waited);
  });
}

}  // namespace

void Communicator::start_mpi() {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (mpi_finished()) {
    fail(ErrorKind::other, "world", "MPI has been finalized; expected a World to be made before");
  }
  int started = 0;
  MPI_Initialized(&started);
  if (started != 0) return;
  // Without mpirun, Open MPI would otherwise spawn a daemon that a single rank has no use for.
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  int granted = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted);
  std::atexit(finish_mpi);
}

Communicator::Communicator(MPI_Comm parent, double timeout_seconds) : timeout_(timeout_seconds) {
  int between_groups = 0;
  if (parent != MPI_COMM_NULL) MPI_Comm_test_inter(parent, &between_groups);
  if (parent == MPI_COMM_NULL || between_groups != 0) {
    fail(ErrorKind::value, "world", "got {}; expected an intracommunicator",
         between_groups != 0 ? "an intercommunicator" : "MPI_COMM_NULL");
  }
  MPI_Comm_rank(parent, &rank_);
  MPI_Comm_size(parent, &size_);
  // MPI may still write the handle after a time-out, so it is freed only on success.
  auto* duplicate = new MPI_Comm(MPI_COMM_NULL);
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Comm_idup(parent, duplicate, &request));
  wait({&request, 1});
  comm_ = *duplicate;
  delete duplicate;
  MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN);
}

Communicator::~Communicator() {
  if (!broken() && !mpi_finished()) MPI_Comm_free(&comm_);
}

void Communicator::all_gather(const void* mine, void* all, std::size_t bytes) {
  const int count = static_cast<int>(bytes);
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Iallgather(mine, count, MPI_BYTE, all, count, MPI_BYTE, comm_, &request));
  wait({&request, 1});
}

std::vector<std::int64_t> Communicator::all_to_all(const std::vector<std::int64_t>& values) {
  std::vector<std::int64_t> result(size_);
  MPI_Request request = MPI_REQUEST_NULL;
  check(
      MPI_Ialltoall(values.data(), 1, MPI_INT64_T, result.data(), 1, MPI_INT64_T, comm_, &request));
  wait({&request, 1});
  return result;
}

void Communicator::broadcast(std::string& text, int root, bool patient) {
  check_usable();
  auto size = static_cast<std::int64_t>(text.size());
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Ibcast(&size, 1, MPI_INT64_T, root, comm_, &request));
  if (patient && rank_ != root) {
    poll(
        [&] {
          int done = 0;
          check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
          return done != 0;
        },
        rest);
  }
  wait({&request, 1});
  text.resize(size);
  for (std::int64_t at = 0; at < size; at += INT_MAX) {
    const auto count = static_cast<int>(std::min<std::int64_t>(size - at, INT_MAX));
    check(MPI_Ibcast(text.data() + at, count, MPI_BYTE, root, comm_, &request));
    wait({&request, 1});
  }
}

void Communicator::swap(int peer, const void* sent, void* received, int bytes) {
  std::array<MPI_Request, 2> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  auto& [receive, send] = requests;
  if (received != nullptr)
    check(MPI_Irecv(received, bytes, MPI_BYTE, peer, vote_tag, comm_, &receive));
  if (sent != nullptr) check(MPI_Isend(sent, bytes, MPI_BYTE, peer, vote_tag, comm_, &send));
  wait(requests);
}

void Communicator::wait(const std::atomic<int>& flag, int value) {
  wait_until(*this, [&] { return flag.load(std::memory_order_acquire) == value; });
}

void Communicator::wait(std::span<MPI_Request> requests, MPI_Status* statuses) {
  wait_until(*this, [&] {
    int done = 0;
    check(MPI_Testall(static_cast<int>(requests.size()), requests.data(), &done, statuses));
    return done != 0;
  });
}

void Communicator::keep_waiting(double waited) {
  check_usable();
  if (waited > timeout_) {
    mark_broken(fmt::format("{} timed out", operation_));
    fail(ErrorKind::timeout, operation_,
         "rank {} waited {} s for the others; every rank must make every collective call "
         "(SHARDEX_TIMEOUT sets the limit)",
         rank_, timeout_);
  }
  if (comm_ == MPI_COMM_NULL || mpi_finished()) return;
  int found = 0;
  check(MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm_, &found, MPI_STATUS_IGNORE));
}

void Communicator::check(int code) {
  if (code == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(code, text.data(), &length);
  mark_broken(fmt::format("MPI failed in {}", operation_));
  fail(ErrorKind::other, operation_, "MPI failed on rank {}: {}", rank_, text.data());
}

void Communicator::mark_broken(std::string_view reason) {
  if (!broken()) broken_ = reason;
  any_broken = true;
}

void Communicator::check_usable() const {
  if (broken()) fail(ErrorKind::other, operation_, "the World is unusable since {}", broken_);
  if (mpi_finished()) {
    fail(ErrorKind::other, operation_,
         "MPI has been finalized; expected every call to come before");
  }
}

}  // namespace shardex::detail
