#include "dist/src/comm/ucx/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

constexpr const char* ucx_soname = "libucp.so.0";
// launch/wheel gives its copy names of its own, and the run path leads to it.
constexpr const char* wheels_soname = "libucp.shardex.so";
constexpr const char* wheels_prefix = "shardex_";

// UCX reads these from the environment as it is loaded, and has no other way to be told.
constexpr std::pair<const char*, const char*> settings_at_load[] = {
    {"UCX_HANDLE_ERRORS", "none"}, {"UCX_ERROR_SIGNALS", ""},        {"UCX_DEBUG_SIGNO", "0"},
    {"UCX_MEM_EVENTS", "n"},       {"UCX_MEMTYPE_CACHE", "n"},       {"UCX_VFS_ENABLE", "n"},
    {"UCX_LOG_FILE", "stderr"},    {"UCX_WARN_UNUSED_ENV_VARS", "n"}};

// The user's own settings stay, and so does a UCX that MPI or another library has loaded.
void* open_ucx() {
  std::vector<const char*> added;
  for (const auto& [name, value] : settings_at_load) {
    if (std::getenv(name) == nullptr) added.push_back(name);
    ::setenv(name, value, 0);
  }
  void* library = ::dlopen(wheels_soname, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) library = ::dlopen(ucx_soname, RTLD_NOW | RTLD_LOCAL);
  for (const char* name : added) ::unsetenv(name);
  if (library == nullptr) {
    fail(ErrorKind::other, "world", "UCX cannot be loaded ({}); install it (libucx0 on Debian)",
         ::dlerror());
  }
  return library;
}

Ucx bind_ucx(void* library) {
  const auto bind = [&]<class Function>(Function& function, const char* name) {
    void* const renamed = ::dlsym(library, fmt::format("{}{}", wheels_prefix, name).c_str());
    function = reinterpret_cast<Function>(renamed != nullptr ? renamed : ::dlsym(library, name));
    if (function != nullptr) return;
    fail(ErrorKind::other, "world", "{} has no {}; expected UCX 1.13 or later", ucx_soname, name);
  };
  Ucx all{};
  bind(all.config_read, "ucp_config_read");
  bind(all.config_modify, "ucp_config_modify");
  bind(all.config_release, "ucp_config_release");
  bind(all.init_version, "ucp_init_version");
  bind(all.cleanup, "ucp_cleanup");
  bind(all.get_version_string, "ucp_get_version_string");
  bind(all.worker_create, "ucp_worker_create");
  bind(all.worker_destroy, "ucp_worker_destroy");
  bind(all.worker_get_address, "ucp_worker_get_address");
  bind(all.worker_release_address, "ucp_worker_release_address");
  bind(all.worker_progress, "ucp_worker_progress");
  bind(all.ep_create, "ucp_ep_create");
  bind(all.ep_close_nbx, "ucp_ep_close_nbx");
  bind(all.tag_send_nbx, "ucp_tag_send_nbx");
  bind(all.tag_recv_nbx, "ucp_tag_recv_nbx");
  bind(all.tag_probe_nb, "ucp_tag_probe_nb");
  bind(all.tag_recv_request_test, "ucp_tag_recv_request_test");
  bind(all.request_check_status, "ucp_request_check_status");
  bind(all.request_cancel, "ucp_request_cancel");
  bind(all.request_free, "ucp_request_free");
  bind(all.status_string, "ucs_status_string");
  return all;
}

}  // namespace

const Ucx& ucx() {
  static const Ucx functions = bind_ucx(open_ucx());
  return functions;
}

}  // namespace shardex::detail
