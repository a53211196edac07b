#pragma once

#include <initializer_list>
#include <optional>
#include <string>

/// Finding Open MPI's launcher, and giving it defaults. A setting of the user always wins.
namespace shardex::detail {

/// The value of the first of these environment variables that is set, or null.
[[nodiscard]] const char* first_set(std::initializer_list<const char*> variables);

/// Nothing if the ranks should do without MPI.
[[nodiscard]] std::optional<std::string> find_mpirun();
/// Sets the environment for an mpirun that this process is about to start.
void prepare_mpirun();
/// Sets the environment for a job that stays on this machine.
void suggest_one_machine();

}  // namespace shardex::detail
