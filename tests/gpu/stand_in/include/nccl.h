// A stand-in for the part of NCCL that Shardex uses.
#pragma once

#include <cuda_runtime.h>

#include <vector>

// NOLINTBEGIN: the names are NCCL's.
extern "C" {

using ncclComm_t = struct ncclComm*;
struct ncclUniqueId {
  char internal[128];
};
enum ncclResult_t {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclInProgress = 7,
};
enum ncclDataType_t { ncclUint8 = 1 };
struct ncclConfig_t {
  unsigned magic;
  int blocking;
};
#define NCCL_CONFIG_INITIALIZER \
  { 0xcafebeef, 1 }

ncclResult_t ncclGetVersion(int* version);
const char* ncclGetErrorString(ncclResult_t result);
const char* ncclGetLastError(ncclComm_t comm);
ncclResult_t ncclGetUniqueId(ncclUniqueId* id);
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config);
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state);
ncclResult_t ncclCommFinalize(ncclComm_t comm);
ncclResult_t ncclCommDestroy(ncclComm_t comm);
ncclResult_t ncclCommAbort(ncclComm_t comm);
ncclResult_t ncclGroupStart();
ncclResult_t ncclGroupEnd();
ncclResult_t ncclSend(const void* data, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream);
ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream);
}
// NOLINTEND

namespace fake {

/// Where a group fails: in `ncclSend` or `ncclRecv`, in `ncclGroupEnd`, on NCCL's thread before it
/// is on the stream, or there, where it either never ends or ends with rubbish.
enum class Fault { none, call, group_end, launch, stall, rubbish };
/// Makes a group of this process fail, after `skipped` good ones.
void fail_group(Fault fault, int skipped = 0);
/// Whether that is still to come.
[[nodiscard]] bool fault_is_pending();
/// Makes the next start fail on this rank only after it has been in progress.
extern bool fails_while_joining;
/// How many groups have been ended.
extern int groups;
/// The sends and receives of this process, until a test clears them.
struct Posted {
  bool sending;
  const void* data;
  std::size_t bytes;
};
extern std::vector<Posted> messages;
/// Those that are neither destroyed nor aborted.
[[nodiscard]] int live_communicators();

}  // namespace fake
