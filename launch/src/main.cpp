#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <exception>
#include <filesystem>

#include "dist/src/comm/process.h"
#include "launch/src/cli/checkpoint_command.h"
#include "launch/src/cli/command.h"
#include "launch/src/cli/doctor.h"
#include "launch/src/cli/explain_command.h"
#include "launch/src/cli/options.h"
#include "launch/src/cli/ranks.h"
#include "launch/src/cli/script.h"
#include "launch/src/serve/service.h"
#include "shardex/error.h"

namespace shardex::detail {
namespace {

// Ranks cannot open a pipe of ours, as in `run <(generate)`, so it becomes standard input.
void redirect_pipe(Options& options, std::vector<std::string>& arguments) {
  std::error_code unreadable;
  const bool is_ours = options.script == "/dev/stdin" || options.script.starts_with("/dev/fd/");
  if (!is_ours && !std::filesystem::is_fifo(options.script, unreadable)) return;
  const int descriptor = ::open(options.script.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0 || ::dup2(descriptor, STDIN_FILENO) < 0) return;
  ::close(descriptor);
  std::replace(arguments.begin(), arguments.end(), options.script, std::string("-"));
  options.script = std::string("-");
}

int ranks_to_start(const Options& options, const std::optional<Command>& command) {
  if (options.processes) return *options.processes;
  if (command) return command->ranks();
  if (options.verb == Options::Verb::doctor) return 2;
  return options.script == "-" ? 1 : ranks_for_script(options.script);
}

int execute_on_files(const Options& options, std::vector<std::string> arguments) {
  const bool is_rules = options.verb == Options::Verb::rules;
  if (is_rules || (options.verb == Options::Verb::info && !options.checkpoint.verify)) {
    return launcher_rank().value_or(0) != 0 || (is_rules ? show_rules : show_info)(options) ? 0 : 1;
  }
  if (!launcher_rank()) {
    // The ranks cannot tell that we have a terminal.
    if (options.checkpoint.progress) {
      arguments.emplace(std::find(arguments.begin(), arguments.end(), "--"), "--progress");
    }
    if (options.processes.value_or(1) != 1)
      return start_ranks(*options.processes, arguments, false);
    prepare_single_rank();
  }
  return run_checkpoint_command(join_job(), options) ? 0 : 1;
}

int execute(Options options, std::vector<std::string> arguments) {
  using enum Options::Verb;
  if (options.verb == serve || options.service.connect) return run_service(options, arguments);
  if (options.verb == info || options.verb == split || options.verb == merge ||
      options.verb == rules) {
    return execute_on_files(options, std::move(arguments));
  }
  if (options.verb == Options::Verb::explain) {
    return launcher_rank().value_or(0) != 0 || show_explanation(options) ? 0 : 1;
  }
  std::optional<Command> command;
  if (options.verb != run && options.verb != doctor) command.emplace(options);
  if (!launcher_rank()) {
    redirect_pipe(options, arguments);
    const int ranks = ranks_to_start(options, command);
    if (ranks != 1) return start_ranks(ranks, arguments, options.script == "-");
    prepare_single_rank();
  }
  if (options.verb == doctor) return run_doctor(options.device) ? 0 : 1;
  const World world = join_job(options.device);
  const bool succeeded =
      command ? command->run(world) : run_script(world, options.script, options.keep_going);
  return succeeded ? 0 : 1;
}

// Rank 0 speaks for all. The others end with 0, so that the launcher does not cut it short.
int run_program(int argc, char** argv) {
  leave_inherited_job();
  const bool speaks = launcher_rank().value_or(0) == 0;
  int status = 1;
  const std::variant<Options, int> parsed = parse_options(argc, argv, speaks);
  const auto* options = std::get_if<Options>(&parsed);
  try {
    status =
        options != nullptr ? execute(*options, {argv + 1, argv + argc}) : std::get<int>(parsed);
  } catch (const Error& error) {
    // After a time-out, rank 0 may be the one that is missing.
    if (error.kind() == ErrorKind::timeout) throw;
    if (speaks) fmt::print(stderr, "shardex: {}\n", under_verb(error.what(), *options));
  }
  if (!speaks) return 0;
  return launcher_rank() ? hand_over_status(status) : status;
}

}  // namespace
}  // namespace shardex::detail

int main(int argc, char** argv) {
  // A limit on file size is then an error like a full disk, and leaves no temporary file.
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return shardex::detail::run_program(argc, argv);
  } catch (const std::exception& error) {
    // The other ranks may know nothing of this, so MPI must not be left waiting for them at exit.
    std::fprintf(stderr, "shardex: %s\n", error.what());
    ::_exit(1);
  }
}
