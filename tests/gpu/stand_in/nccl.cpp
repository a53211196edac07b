// A stand-in for NCCL's non-blocking communicators, over MPI_COMM_WORLD.
//
// A group reaches the stream only when the communicator is polled after ncclGroupEnd, and holds
// the stream up until its peers have matched every part. A real GPU would get there while the host
// does other things; this one cannot, so the communicator stays in progress until the stream has
// come to the group and handed its messages to MPI. What arrives is stored when the host next
// waits. A captured group runs with each launch of its graph, and until the last such graph is
// destroyed the communicator cannot end. An abort ends its groups, and leaves rubbish where they
// were to receive.

#include <mpi.h>
#include <nccl.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tests/gpu/stand_in/state.h"

namespace {

struct Member {
  int rank;
  int world_rank;
  std::size_t host;
  int gpu;
};

/// What a unique id holds. The three tags from `tag` on are for joining, the list, and data.
struct Meeting {
  int root;
  int tag;
};

struct Message {
  bool sending;
  void* data;
  std::size_t bytes;
  int peer;
  std::size_t announced = bytes;  ///< The sender's size, which travels ahead of the data.
  std::vector<char> buffer = {};
  MPI_Request requests[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
};

struct Group {
  cudaStream_t stream = nullptr;
  std::deque<Message> messages;
  fake::Fault fault = fake::Fault::none;
  bool queued = false;
  bool posted = false;
};

std::string last_error;
fake::Fault next_fault = fake::Fault::none;
int groups_before_fault = 0;
std::atomic<int> communicators = 0;

bool complete(MPI_Request& request) {
  int done = 0;
  MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  return done != 0;
}

ncclResult_t refuse(ncclResult_t result, std::string why) {
  const auto held = fake::lock();
  last_error = std::move(why);
  return result;
}

ncclResult_t fail_as_asked() { return refuse(ncclSystemError, "failing as asked"); }

/// Returns true, for a group that has ended.
bool leave_rubbish(const Group& group) {
  if (fake::ignores_waits != nullptr) return true;  // That test frees early on purpose.
  for (const Message& message : group.messages) {
    fake::require_not_yet_freed(message.data, message.bytes);
    if (!message.sending) std::memset(message.data, 0x5a, message.bytes);
  }
  return true;
}

}  // namespace

// Never freed, so that late use is seen, and so that MPI keeps the buffers of aborted messages.
struct ncclComm {
  enum class Stage { joining, ready, finalizing, finalized, gone };

  void join() {
    if (std::exchange(fake::fails_while_joining, false)) error = fail_as_asked();
    if (error != ncclSuccess) return;
    if (me.rank == 0 && joining.empty()) {
      joining.resize(members.size());
      for (std::size_t k = 0; k < members.size(); ++k) {
        MPI_Irecv(&members[k], sizeof me, MPI_BYTE, MPI_ANY_SOURCE, meeting.tag, MPI_COMM_WORLD,
                  &joining[k]);
      }
    }
    const int bytes = static_cast<int>(members.size() * sizeof me);
    if (joining.empty()) {
      MPI_Irecv(members.data(), bytes, MPI_BYTE, meeting.root, meeting.tag + 1, MPI_COMM_WORLD,
                &joining.emplace_back());
    }
    if (!std::all_of(joining.begin(), joining.end(), complete)) return;
    std::sort(members.begin(), members.end(),
              [](const Member& a, const Member& b) { return a.rank < b.rank; });
    stage = Stage::ready;
    for (const Member& a : members) {
      if (me.rank == 0 && a.rank != 0) tell(members.data(), bytes, a.world_rank, meeting.tag + 1);
      for (const Member& b : members) {
        if (a.rank < b.rank && a.host == b.host && a.gpu == b.gpu) {
          error = refuse(ncclInvalidUsage, "Duplicate GPU detected");
        }
      }
    }
  }

  static void tell(const void* data, int bytes, int world_rank, int tag) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Isend(data, bytes, MPI_BYTE, world_rank, tag, MPI_COMM_WORLD, &request);
    MPI_Request_free(&request);  // NOLINT(clang-analyzer-optin.mpi.MPI-Checker)
  }

  /// The stream's work for a group. Returns whether it has ended.
  bool transfer(Group& group) {
    if (stage == Stage::gone) return leave_rubbish(group);
    if (!std::exchange(group.posted, true)) {
      for (Message& message : group.messages) post(message);
      return false;
    }
    if (group.fault != fake::Fault::none) {
      error = fail_as_asked();
      return group.fault == fake::Fault::rubbish && leave_rubbish(group);
    }
    for (Message& message : group.messages) {
      if (error != ncclSuccess || !complete(message.requests[0])) return false;
      if (message.announced != message.bytes) {
        error = refuse(ncclInvalidUsage, "a send and its receive differ in size");
        return false;
      }
      if (message.sending && std::memcmp(message.data, message.buffer.data(), message.bytes) != 0) {
        error = refuse(ncclInvalidUsage, "memory changed or was freed while it was being sent");
        return false;
      }
      if (!complete(message.requests[1])) return false;
    }
    for (const Message& message : group.messages) {
      if (!message.sending) std::memcpy(message.data, message.buffer.data(), message.bytes);
    }
    return true;
  }

  /// Puts the latest group on its stream.
  cudaError_t queue() {
    Group& group = groups.back();
    cudaStream_t stream = group.stream;
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    cudaStreamIsCapturing(stream, &status);
    if (status == cudaStreamCaptureStatusNone) {
      return fake::enqueue_transfer(stream, [&] {
        const bool ended = transfer(group);
        if (ended && stage != Stage::gone && error == ncclSuccess) groups.pop_front();
        return ended;
      });
    }
    Group& kept = captured.emplace_back(std::move(group));
    groups.pop_back();
    return fake::enqueue_transfer(stream, [&, held = graphs] {
      const bool ended = transfer(kept);
      kept.posted = !ended;
      return ended;
    });
  }

  [[nodiscard]] bool in_graphs() const { return graphs.use_count() > 1; }

  void post(Message& message) const {
    message.buffer.resize(message.bytes);
    if (message.sending) std::memcpy(message.buffer.data(), message.data, message.bytes);
    const auto start = [&](void* data, std::size_t bytes, MPI_Request* request) {
      const int count = static_cast<int>(bytes);
      const int peer = members[message.peer].world_rank;
      if (message.sending) {
        MPI_Issend(data, count, MPI_BYTE, peer, meeting.tag + 2, MPI_COMM_WORLD, request);
      } else {
        MPI_Irecv(data, count, MPI_BYTE, peer, meeting.tag + 2, MPI_COMM_WORLD, request);
      }
    };
    start(&message.announced, sizeof message.announced, &message.requests[0]);
    start(message.buffer.data(), message.bytes, &message.requests[1]);
  }

  ncclResult_t poll() {
    if (stage == Stage::joining) join();
    if (!groups.empty() && !groups.back().posted && error == ncclSuccess) {
      Group& group = groups.back();
      if (group.fault == fake::Fault::launch) {
        error = fail_as_asked();
      } else if (std::exchange(group.queued, true)) {
        fake::advance(group.stream);
      } else if (queue() != cudaSuccess) {
        error = refuse(ncclUnhandledCudaError, "the stream does not take the group");
      }
    }
    if (stage == Stage::finalizing) {
      if (!groups.empty()) {
        fake::advance(groups.front().stream);
      } else if (!in_graphs()) {
        stage = Stage::finalized;
      }
    }
    return state();
  }

  [[nodiscard]] ncclResult_t state() const {
    if (error != ncclSuccess) return error;
    return busy() ? ncclInProgress : ncclSuccess;
  }

  [[nodiscard]] bool busy() const {
    return stage == Stage::joining || stage == Stage::finalizing ||
           (!groups.empty() && !groups.back().posted);
  }

  void require_alive() const {
    if (stage == Stage::gone) fake::violation("a communicator is used after its end");
  }

  Meeting meeting{};
  Member me{};
  std::vector<Member> members;
  std::vector<MPI_Request> joining;
  std::atomic<Stage> stage = Stage::joining;
  ncclResult_t error = ncclSuccess;
  std::deque<Group> groups;  ///< Ended, and not yet complete.
  std::deque<Group> captured;
  std::shared_ptr<int> graphs = std::make_shared<int>();  ///< Each captured node has a share.
  std::thread::id maker = std::this_thread::get_id();
};

namespace {

int group_depth = 0;
ncclComm_t group_comm = nullptr;
Group open_group;

ncclResult_t add(const Message& message, ncclComm_t comm, cudaStream_t stream) {
  const auto held = fake::lock();
  comm->require_alive();
  if (comm->error != ncclSuccess) return comm->error;
  if (comm->stage != ncclComm::Stage::ready || comm->busy()) {
    return refuse(ncclInvalidArgument, "the communicator is used before it is ready");
  }
  if (open_group.fault == fake::Fault::call) return fail_as_asked();
  if (message.peer < 0 || message.peer >= std::ssize(comm->members)) {
    return refuse(ncclInvalidArgument, "there is no such peer");
  }
  if (fake::current_device() != comm->me.gpu) fake::violation("NCCL is called on another device");
  fake::require_device_memory(message.data, message.bytes);
  if (group_comm != nullptr && (group_comm != comm || open_group.stream != stream)) {
    fake::violation("a group mixes communicators or streams, which the stand-in cannot do");
  }
  ncclGroupStart();
  group_comm = comm;
  open_group.stream = stream;
  fake::messages.push_back({message.sending, message.data, message.bytes});
  open_group.messages.push_back(
      {message.sending, message.data, fake::counts_only ? 1 : message.bytes, message.peer});
  return ncclGroupEnd();
}

}  // namespace

bool fake::fails_while_joining = false;
int fake::groups = 0;
std::vector<fake::Posted> fake::messages;

void fake::fail_group(Fault fault, int skipped) {
  next_fault = fault;
  groups_before_fault = skipped;
}

bool fake::fault_is_pending() { return next_fault != Fault::none; }

int fake::live_communicators() { return communicators; }

ncclResult_t ncclGetVersion(int* version) {
  *version = 22809;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclInvalidUsage ? "invalid usage" : "error";
}

// NCCL's text is in a buffer that stays. Ours is replaced by each poll of a failing group, on the
// thread that waits, so another thread that asks gets a copy.
const char* ncclGetLastError(ncclComm_t /*comm*/) {
  const auto held = fake::lock();
  thread_local std::string copy;
  return (copy = last_error).c_str();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  static int made = 0;
  Meeting meeting{};
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &meeting.root);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  meeting.tag = 10000 + 3 * (made++ * size + meeting.root);
  std::memcpy(id->internal, &meeting, sizeof meeting);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  if (config->magic != 0xcafebeef) return refuse(ncclInvalidArgument, "an uninitialised config");
  if (config->blocking != 0) fake::violation("a blocking communicator cannot be aborted safely");
  if (rank == fake::setting("SHARDEX_FAKE_NCCL_FAILS_ON", -1)) return fail_as_asked();
  ++communicators;
  // NCCL reads this once in a process, so a late change helps nothing. Here each start reads it,
  // which lets one test program try both ways.
  const char* host = std::getenv("NCCL_HOSTID");
  static auto& all = *new std::deque<ncclComm>;  // Reachable, so that none counts as a leak.
  ncclComm& made = *(*comm = &all.emplace_back());
  std::memcpy(&made.meeting, id.internal, sizeof made.meeting);
  made.me = {rank, 0, std::hash<std::string>()(host != nullptr ? host : ""),
             fake::current_device()};
  MPI_Comm_rank(MPI_COMM_WORLD, &made.me.world_rank);
  made.members.resize(ranks);
  ncclComm::tell(&made.me, sizeof made.me, made.meeting.root, made.meeting.tag);
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  const auto held = fake::lock();
  comm->require_alive();
  if (group_depth > 0) fake::violation("a communicator is used while a group is being made");
  *state = fake::is_relaxed() ? comm->state() : comm->poll();
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  const auto held = fake::lock();
  comm->require_alive();
  if (comm->busy()) return refuse(ncclInvalidArgument, "the communicator is in progress");
  comm->stage = ncclComm::Stage::finalizing;
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  if (comm->stage != ncclComm::Stage::finalized) {
    fake::violation("destroying a communicator that is not finalized may block");
  }
  return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  const auto held = fake::lock();
  comm->require_alive();
  comm->stage = ncclComm::Stage::gone;
  --communicators;
  if (comm->in_graphs() && std::this_thread::get_id() == comm->maker) {
    fake::violation("ending a communicator blocks until its graphs are destroyed");
  }
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  const auto held = fake::lock();
  if (group_depth++ == 0 && groups_before_fault-- <= 0) {
    groups_before_fault = 0;
    open_group.fault = std::exchange(next_fault, fake::Fault::none);
  }
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const auto held = fake::lock();
  if (group_depth == 0) return refuse(ncclInvalidUsage, "no group is open");
  if (--group_depth > 0) return ncclSuccess;
  ncclComm_t comm = std::exchange(group_comm, nullptr);
  Group group = std::exchange(open_group, {});
  if (comm == nullptr) return ncclSuccess;
  if (group.fault == fake::Fault::group_end) return comm->error = fail_as_asked();
  ++fake::groups;
  comm->groups.push_back(std::move(group));
  return ncclInProgress;
}

ncclResult_t ncclSend(const void* data, std::size_t count, ncclDataType_t /*type*/, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add({true, const_cast<void*>(data), count, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t /*type*/, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add({false, data, count, peer}, comm, stream);
}
