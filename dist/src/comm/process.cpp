#include "dist/src/comm/process.h"

#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <cstdlib>
#include <sstream>

#include "dist/src/comm/mpi/job.h"
#include "mesh/src/fail.h"
#include "ops/src/array/fork.h"

namespace shardex::detail {
namespace {

// Names the job in which this process, or one that started it, has taken its rank.
constexpr const char* joined_variable = "SHARDEX_JOINED_JOB";
// Likewise for torchrun. It names the job, the rank, and the process that has taken it.
constexpr const char* worker_variable = "SHARDEX_JOINED_WORKER";

// The starts of the variables in which Open MPI and PMIx name a process's job. None is a setting.
constexpr std::string_view job_variables[] = {"OMPI_APP_CTX_",
                                              "OMPI_ARGV=",
                                              "OMPI_COMMAND=",
                                              "OMPI_COMM_WORLD_",
                                              "OMPI_FILE_LOCATION=",
                                              "OMPI_FIRST_RANKS=",
                                              "OMPI_NUM_APP_CTX=",
                                              "OMPI_UNIVERSE_SIZE=",
                                              "OMPI_MCA_ess=",
                                              "OMPI_MCA_ess_base_",
                                              "OMPI_MCA_initial_wdir=",
                                              "OMPI_MCA_orte_app_num=",
                                              "OMPI_MCA_orte_bound_at_launch=",
                                              "OMPI_MCA_orte_ess_",
                                              "OMPI_MCA_orte_hnp_uri=",
                                              "OMPI_MCA_orte_jobfam_session_dir=",
                                              "OMPI_MCA_orte_launch=",
                                              "OMPI_MCA_orte_local_daemon_uri=",
                                              "OMPI_MCA_orte_num_nodes=",
                                              "OMPI_MCA_orte_precondition_transports=",
                                              "OMPI_MCA_orte_top_session_dir=",
                                              "OMPI_MCA_pmix=",
                                              "ORTE_SCHIZO_DETECTION=",
                                              "PMIX_DSTORE_",
                                              "PMIX_ID=",
                                              "PMIX_NAMESPACE=",
                                              "PMIX_RANK=",
                                              "PMIX_SERVER_"};

bool counts_several(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr && std::strtol(value, nullptr, 10) > 1;
}

// Open MPI notes this when it starts without a launcher, along with the variables of a job.
bool is_singleton() { return environment("OMPI_MCA_ess") == "singleton"; }

void remove_job_variables() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const auto starts = [&](std::string_view start) { return text.starts_with(start); };
    if (std::ranges::any_of(job_variables, starts))
      names.emplace_back(text.substr(0, text.find('=')));
  }
  for (const std::string& name : names) unsetenv(name.c_str());
}

std::optional<int> number_in_variable(const char* name) {
  const std::string_view text = environment(name);
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return number;
}

// It ends in a space, after which a claim has the id of the process.
std::string torchrun_rank_name() {
  return fmt::format("{}:{} {} {}/{} ", environment("MASTER_ADDR"), environment("MASTER_PORT"),
                     environment("SHARDEX_STORE"), environment("RANK"), environment("WORLD_SIZE"));
}

std::string torchrun_claim() { return torchrun_rank_name() + std::to_string(getpid()); }

bool was_started_by_torchrun_rank() {
  const std::string_view claim = environment(worker_variable);
  return claim.starts_with(torchrun_rank_name()) && claim != torchrun_claim();
}

bool has_launchers_rank() {
  return has_mpi_launcher() || (counts_several("WORLD_SIZE") && !environment("RANK").empty());
}

std::atomic<int> forks = 0;
std::atomic<bool> parent_is_rank = false;
bool forked_from_rank = [] {
  pthread_atfork([] { parent_is_rank = has_launchers_rank() || mpi_started(); }, nullptr,
                 [] {
                   ++forks;
                   forked_from_rank = parent_is_rank;
                 });
  return is_forked() && has_launchers_rank();
}();

[[noreturn]] void refuse_to_guess(std::string_view problem) {
  fail(ErrorKind::value, "world",
       "cannot tell which ranks make up this job: {}. To leave torchrun's variables out of "
       "account, unset WORLD_SIZE",
       problem);
}

}  // namespace

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

Launcher find_launcher() {
  const Launcher otherwise = has_mpi_launcher() ? Launcher::mpi : Launcher::none;
  if (environment("WORLD_SIZE").empty() || was_started_by_torchrun_rank()) return otherwise;
  // Under an MPI launcher, a script may set the other variables itself, for PyTorch.
  if (environment("TORCHELASTIC_RUN_ID").empty() && environment("SHARDEX_STORE").empty() &&
      (environment("WORLD_SIZE") == "1" || (has_mpi_launcher() && find_mpi().module != nullptr))) {
    return otherwise;
  }
  const int rank = number_in_variable("RANK").value_or(-1);
  if (rank < 0 || rank >= number_in_variable("WORLD_SIZE").value_or(0)) {
    refuse_to_guess(
        fmt::format("RANK is '{:.20}' and WORLD_SIZE is '{:.20}'; expected a rank below the size",
                    environment("RANK"), environment("WORLD_SIZE")));
  }
  // mpirun may start one torchrun on each node. Otherwise either may have started the other.
  if (counts_several("OMPI_COMM_WORLD_SIZE") && !environment("TORCHELASTIC_RUN_ID").empty() &&
      environment("OMPI_COMM_WORLD_SIZE") != environment("GROUP_WORLD_SIZE")) {
    refuse_to_guess(
        fmt::format("it has {:.20} under mpirun, and {} under torchrun; expected one launcher, or "
                    "a World of a process group",
                    environment("OMPI_COMM_WORLD_SIZE"), environment("WORLD_SIZE")));
  }
  return Launcher::torchrun;
}

std::optional<Worker> worker_with_store() {
  const std::string folder(environment("SHARDEX_STORE"));
  if (folder.empty() || find_launcher() != Launcher::torchrun) return std::nullopt;
  return Worker{*number_in_variable("RANK"), *number_in_variable("WORLD_SIZE"), folder};
}

bool has_mpi_launcher() {
  return !is_singleton() && !(environment("PMIX_RANK").empty() && environment("PMI_RANK").empty());
}

std::optional<std::string> mpirun_on_path() {
  std::istringstream folders{std::string(environment("PATH"))};
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::string program = folder + "/mpirun";
    if (folder.starts_with('/') && access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

bool prefers_ucx() {
  const std::string_view name = environment("SHARDEX_FABRIC");
  if (name.empty() || name == "mpi" || name == "ucx") return name == "ucx";
  fail(ErrorKind::value, "world", "SHARDEX_FABRIC is '{:.20}'; expected mpi or ucx", name);
}

int fork_depth() { return forks.load(std::memory_order_relaxed); }

bool is_forked_from_rank() { return forked_from_rank; }

void refuse_forked_child(std::string_view operation) {
  fail(ErrorKind::other, operation,
       "got a collective call in a forked child, such as a DataLoader worker, which is no rank; "
       "expected it in the rank itself. A child can use views and local pieces");
}

void refuse_torchrun() {
  if (find_launcher() != Launcher::torchrun || !counts_several("WORLD_SIZE")) return;
  fail(ErrorKind::value, "world",
       "this is worker {} of {} under torchrun or a launcher like it, where each would be a job of "
       "its own, and overwrite the others' files; expected SHARDEX_STORE to name a folder that "
       "all workers see. To run one process alone on purpose, unset WORLD_SIZE for it",
       environment("RANK"), environment("WORLD_SIZE"));
}

// Open MPI 5 has no PMI-2, and makes each task of such a launcher a job of its own.
void refuse_lone_task() {
  if (!environment("OMPI_COMM_WORLD_SIZE").empty() || was_started_by_torchrun_rank()) return;
  for (const auto& [name, launcher] :
       {std::pair("PMI_SIZE", "PMI"), std::pair("SLURM_STEP_NUM_TASKS", "srun")}) {
    if (!counts_several(name)) continue;
    fail(
        ErrorKind::value, "world",
        "{:.20} tasks were started through {}, but MPI sees only one; expected srun --mpi=pmix, or "
        "Open MPI's mpirun. To run one process alone on purpose, unset {} for it",
        environment(name), launcher, name);
  }
}

void leave_inherited_job() {
  const std::string_view job = environment("PMIX_NAMESPACE");
  if (is_singleton() || (!job.empty() && job == environment(joined_variable)))
    remove_job_variables();
}

// A launcher's variables stay, since the program may read them. Those of a singleton would also
// mislead an mpirun that this process starts.
void claim_rank() {
  if (is_singleton()) remove_job_variables();
  if (const char* job = std::getenv("PMIX_NAMESPACE")) setenv(joined_variable, job, 1);
}

// An MPI launcher that started torchrun has given its rank to the agent, and to no worker.
std::vector<std::pair<std::string, std::string>> claims_of_worker() {
  if (environment("RANK").empty() || was_started_by_torchrun_rank()) return {};
  std::vector<std::pair<std::string, std::string>> claims{{worker_variable, torchrun_claim()}};
  if (!environment("TORCHELASTIC_RUN_ID").empty() && !environment("PMIX_NAMESPACE").empty()) {
    claims.emplace_back(joined_variable, environment("PMIX_NAMESPACE"));
  }
  return claims;
}

}  // namespace shardex::detail
