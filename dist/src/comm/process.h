#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

/// Whether this process is a rank, going by how it was started.
namespace shardex::detail {

/// The value of an environment variable, or empty if it is not set.
[[nodiscard]] std::string_view environment(const char* name);

enum class Launcher {
  none,
  mpi,       ///< mpirun, or srun with a plug-in for MPI.
  torchrun,  ///< Or another that sets RANK and WORLD_SIZE.
};

/// The one that gave this process its rank. Throws if that cannot be told for certain.
[[nodiscard]] Launcher find_launcher();

struct Worker {
  int rank;
  int size;
  std::string store;
};
/// This process, if it is a worker of torchrun or the like, and SHARDEX_STORE names a folder.
[[nodiscard]] std::optional<Worker> worker_with_store();

/// Whether an MPI launcher's variables are there, though they may be inherited.
[[nodiscard]] bool has_mpi_launcher();
/// The first in the folders of PATH.
[[nodiscard]] std::optional<std::string> mpirun_on_path();
/// Whether SHARDEX_FABRIC asks for UCX where MPI would be used.
[[nodiscard]] bool prefers_ucx();

/// How many forks lie between this process and the one that loaded the library.
[[nodiscard]] int fork_depth();
/// Whether it was forked from a process that has started MPI, or that a launcher gave a rank.
/// Joining the job would then speak for the parent.
[[nodiscard]] bool is_forked_from_rank();
[[noreturn]] void refuse_forked_child(std::string_view operation);

/// Throws for one of several workers of torchrun, which MPI would take for a job of its own.
void refuse_torchrun();
/// For a process that MPI has found alone. Throws if its launcher started others too.
void refuse_lone_task();

/// Before MPI starts. A program that a rank has started inherits the variables that name that rank
/// and its job. This removes those of MPI, so that the program is a job of its own.
void leave_inherited_job();
/// Once MPI has started: lets the programs that this process starts tell that they are not it.
void claim_rank();
/// The variables that do the same for a worker of torchrun, with their values.
[[nodiscard]] std::vector<std::pair<std::string, std::string>> claims_of_worker();

}  // namespace shardex::detail
