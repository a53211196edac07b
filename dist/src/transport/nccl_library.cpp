#include "dist/src/transport/nccl_library.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <cstdlib>
#include <mutex>

#include "dist/src/transport/transport.h"

namespace shardex::detail {
namespace {

constexpr int oldest_version = 21400;  // The first with communicators that do not block.

Nccl functions;

/// Fills `functions`, or says why not.
std::string bind_functions(void* library, const char* path) {
  const char* missing = nullptr;
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (function == nullptr && missing == nullptr) missing = name;
  };
  bind(functions.get_version, "ncclGetVersion");
  bind(functions.get_error_string, "ncclGetErrorString");
  bind(functions.get_last_error, "ncclGetLastError");
  bind(functions.get_unique_id, "ncclGetUniqueId");
  bind(functions.comm_init_rank_config, "ncclCommInitRankConfig");
  bind(functions.comm_get_async_error, "ncclCommGetAsyncError");
  bind(functions.comm_finalize, "ncclCommFinalize");
  bind(functions.comm_destroy, "ncclCommDestroy");
  bind(functions.comm_abort, "ncclCommAbort");
  bind(functions.group_start, "ncclGroupStart");
  bind(functions.group_end, "ncclGroupEnd");
  bind(functions.send, "ncclSend");
  bind(functions.recv, "ncclRecv");
  if (missing != nullptr) {
    return fmt::format("{} has no {}; expected NCCL 2.14 or later", path, missing);
  }
  int version = 0;
  if (functions.get_version(&version) != ncclSuccess || version < oldest_version) {
    return fmt::format("{} has version code {}; expected NCCL 2.14 or later", path, version);
  }
  return {};
}

}  // namespace

const Nccl& nccl() { return functions; }

std::string load_nccl() {
  static std::mutex mutex;
  static bool loaded = false;
  const std::lock_guard lock(mutex);
  if (loaded) return {};

  const char* path = std::getenv("SHARDEX_NCCL_LIBRARY");
  if (path == nullptr || *path == '\0') path = "libnccl.so.2";
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    return fmt::format("NCCL cannot be loaded ({}); set SHARDEX_NCCL_LIBRARY to its path",
                       dlerror());
  }
  std::string problem = bind_functions(library, path);
  loaded = problem.empty();
  if (!loaded) dlclose(library);
  return problem;
}

std::string describe_nccl() {
  int version = 0;
  functions.get_version(&version);
  Dl_info origin{};
  const bool found = dladdr(reinterpret_cast<void*>(functions.get_version), &origin) != 0;
  return fmt::format("{}.{}.{}, from {}", version / 10000, version / 100 % 100, version % 100,
                     found ? origin.dli_fname : "an unknown file");
}

}  // namespace shardex::detail
