#include "launch/src/cli/mpirun.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "dist/src/comm/mpi/module.h"
#include "dist/src/comm/process.h"
#include "launch/src/requests/lines.h"

namespace shardex::detail {
namespace {

// Where Open MPI's settings, its MCA parameters, are kept. From Open MPI 5 on, mpirun is PRRTE,
// which has its own.
struct Parameters {
  const char* prefix;
  const char* name;  // In the names of its files.
};
constexpr Parameters open_mpi{"OMPI_MCA_", "openmpi"};
constexpr Parameters prrte{"PRTE_MCA_", "prte"};

// The folder of the site's settings. Those in /etc do not apply to an MPI installed elsewhere.
std::string site_folder(const Parameters& of) {
  const char* moved = std::getenv("OPAL_PREFIX");
  const auto mpirun = std::filesystem::path(find_mpirun().value_or("")).lexically_normal();
  const std::filesystem::path prefix =
      moved != nullptr ? moved : mpirun.parent_path().parent_path();
  if (prefix == "/usr" || prefix == "/" || prefix.empty()) return fmt::format("/etc/{}", of.name);
  return prefix / "etc";
}

// A variable that we set would override what the user has put in these files.
bool in_parameter_files(std::string_view parameter, const Parameters& of) {
  const char* home = std::getenv("HOME");
  for (const std::string& path :
       {fmt::format("{}/.{}/mca-params.conf", home != nullptr ? home : "", of.name),
        fmt::format("{}/{}-mca-params.conf", site_folder(of), of.name)}) {
    std::ifstream file(path);
    for (std::string line; std::getline(file, line);) {
      if (trimmed(std::string_view(line).substr(0, line.find('='))) == parameter) return true;
    }
  }
  return false;
}

bool is_chosen(const std::string& parameter, const Parameters& of = open_mpi) {
  const auto is_set = [&](const std::string& name) {
    return std::getenv((of.prefix + name).c_str()) != nullptr;
  };
  return is_set(parameter) || is_set("mca_param_files") || is_set("mca_base_param_files") ||
         in_parameter_files(parameter, of);
}

void suggest(const std::string& parameter, const char* value, const Parameters& of = open_mpi) {
  if (!is_chosen(parameter, of)) ::setenv((of.prefix + parameter).c_str(), value, 0);
}

}  // namespace

const char* first_set(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const char* value = std::getenv(variable)) return value;
  }
  return nullptr;
}

// The launcher that is installed with the library is the one that is sure to fit. A moved
// installation, which sets OPAL_PREFIX, brings its own.
std::optional<std::string> find_mpirun() {
  if (prefers_ucx() || find_mpi().module == nullptr) return std::nullopt;
  const std::filesystem::path library = find_mpi().module->library_file();
  const std::string own = library.parent_path() / "../bin/mpirun";
  if (::access(own.c_str(), X_OK) == 0) return own;
  if (std::getenv("OPAL_PREFIX") == nullptr && ::access(SHARDEX_MPIRUN, X_OK) == 0) {
    return SHARDEX_MPIRUN;
  }
  return mpirun_on_path();
}

// Looking for displays and for a fast network takes longer than many jobs do.
void suggest_one_machine() {
  ::setenv("HWLOC_COMPONENTS", "-gl,-opencl", 0);
  suggest("pml", "ob1");
  suggest("btl", "self,vader");
}

void prepare_mpirun() {
  if (::geteuid() == 0) {
    ::setenv("OMPI_ALLOW_RUN_AS_ROOT", "1", 0);
    ::setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1", 0);
  }
  if (!is_chosen("rmaps_base_no_oversubscribe")) suggest("rmaps_base_oversubscribe", "1");
  suggest("rmaps_default_mapping_policy", ":oversubscribe", prrte);
  // Bound to one core, a rank could use no threads, and two jobs would share the first cores.
  suggest("hwloc_base_binding_policy", "none");
  suggest("hwloc_default_binding_policy", "none", prrte);
  const bool may_span_nodes =
      first_set({"SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "PE_HOSTFILE"}) != nullptr ||
      is_chosen("orte_default_hostfile") || is_chosen("prte_default_hostfile", prrte);
  if (may_span_nodes) return;
  suggest_one_machine();
  suggest("mpi_yield_when_idle", "1");
  // Otherwise the mpirun of Open MPI 4 insists on finding ssh.
  const bool has_isolated_launcher = find_mpi().module->version().starts_with("Open MPI v4.");
  if (has_isolated_launcher && !is_chosen("plm_rsh_agent")) suggest("plm", "isolated");
}

}  // namespace shardex::detail
