#include "launch/src/cli/ranks.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <thread>
#include <utility>

#include "dist/src/comm/process.h"
#include "launch/src/cli/mpirun.h"
#include "launch/src/cli/supervisor.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

constexpr const char* status_variable = "SHARDEX_STATUS_FILE";
// The first byte of that file is the exit status. Each byte that we add asks a server to stop.
constexpr off_t status_bytes = 1;

enum class Job { plain, reads_input, server, server_with_state };

// Without PMIx, the tasks of srun cannot find one another, and each would do the whole job.
// A shell that srun started as its one task has the same variables, and may start ranks.
void refuse_tasks_of_srun() {
  const char* tasks = std::getenv("SLURM_STEP_NUM_TASKS");
  const char* task = std::getenv("SLURM_TASK_PID");
  if (tasks == nullptr || task == nullptr) return;
  if (std::string_view(tasks) == "1" && task != std::to_string(::getpid())) return;
  fail(ErrorKind::value, "start",
       "srun started this task without an MPI plugin; expected srun --mpi=pmix, or mpirun "
       "within the allocation");
}

class StatusFile {
 public:
  StatusFile() : path_(temporary_name()) {
    descriptor_ = ::mkostemp(path_.data(), O_CLOEXEC);
    if (descriptor_ >= 0) ::setenv(status_variable, path_.c_str(), 1);
  }
  StatusFile(const StatusFile&) = delete;
  StatusFile& operator=(const StatusFile&) = delete;
  ~StatusFile() {
    if (descriptor_ < 0) return;
    ::close(descriptor_);
    ::unlink(path_.c_str());
  }

  [[nodiscard]] int status() const {
    unsigned char status = 0;
    return ::pread(descriptor_, &status, 1, 0) == 1 ? status : 0;
  }
  [[nodiscard]] bool ask_to_stop() {
    return ::ftruncate(descriptor_, status_bytes + ++requests_) == 0;
  }

 private:
  std::string path_;
  int descriptor_;
  int requests_ = 0;
};

[[noreturn]] void become_launcher(const std::optional<std::string>& mpirun, int count,
                                  std::vector<std::string> command, Job job) {
  const bool reads_input = job == Job::reads_input;
  if (!mpirun) become_supervisor({count, command, reads_input, job != Job::server_with_state});
  command.insert(command.begin(),
                 {"mpirun", "-n", std::to_string(count), "--stdin", reads_input ? "0" : "none"});
  become(*mpirun, command);
  fmt::print(stderr, "shardex: cannot start {}: {}; SHARDEX_FABRIC=ucx does without it\n", *mpirun,
             system_reason());
  ::_exit(1);
}

// Passes on the signals that ask us to stop, and returns the exit status as a shell would.
//
// After a signal, mpirun gives its ranks only a second. So a server is first asked to stop through
// `file`. A server with a state is never signalled, and its mpirun has these signals blocked, since
// a supervisor such as systemd sends them to every process.
//
// On a second signal, mpirun kills the ranks before they can remove their temporary files. So it
// runs in a process group of its own, unless it reads the terminal, and we wait between signals.
int run_launcher(const std::function<void()>& launch, Job job, StatusFile& file) {
  constexpr std::chrono::seconds time_to_stop{3};
  const bool is_apart = job != Job::reads_input || ::isatty(STDIN_FILENO) == 0;
  sigset_t watched;
  sigset_t previous;
  sigemptyset(&watched);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&watched, signal);
  const bool has_state = job == Job::server_with_state;
  if (is_apart && job != Job::server && !has_state) sigaddset(&watched, SIGTSTP);
  std::signal(SIGCHLD, SIG_DFL);
  ::sigprocmask(SIG_BLOCK, &watched, &previous);
  const pid_t child = ::fork();
  if (child < 0) fail(ErrorKind::other, "start", "cannot start the ranks: {}", system_reason());
  if (child == 0) {
    sigdelset(&watched, SIGCHLD);
    ::sigprocmask(SIG_SETMASK, has_state ? &watched : &previous, nullptr);
    ::prctl(PR_SET_PDEATHSIG, has_state ? SIGKILL : SIGTERM);
    if (is_apart) {
      // Out of the terminal's reach, yet free to write to it.
      ::setpgid(0, 0);
      std::signal(SIGTTOU, SIG_IGN);
    }
    launch();
  }
  int status = 0;
  int stopped_by = 0;
  bool may_ask = job == Job::server;
  std::chrono::steady_clock::time_point passed_on;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    siginfo_t info{};
    const int signal = ::sigwaitinfo(&watched, &info);
    struct sigaction action {};
    if (signal < 0 || signal == SIGCHLD) continue;
    if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN) continue;
    if (signal == SIGTSTP) {
      ::kill(child, SIGTSTP);
      ::raise(SIGSTOP);
      ::kill(child, SIGCONT);
      continue;
    }
    if (has_state) {
      if (!file.ask_to_stop()) ::kill(child, SIGUSR1);
      continue;
    }
    if (std::exchange(may_ask, false) && file.ask_to_stop()) continue;
    const auto now = std::chrono::steady_clock::now();
    if (stopped_by != 0 && now < passed_on + time_to_stop) continue;
    stopped_by = signal;
    passed_on = now;
    // What a terminal sends reaches all of our group.
    if (is_apart || info.si_code != SI_KERNEL) ::kill(child, signal);
  }
  if (WIFSIGNALED(status)) return 128 + WTERMSIG(status);
  return stopped_by != 0 ? 128 + stopped_by : WEXITSTATUS(status);
}

int start_job(int count, const std::vector<std::string>& arguments, Job job) {
  refuse_tasks_of_srun();
  refuse_torchrun();
  // A slip such as --mesh 100x100 must not bring the machine down.
  const int most = std::max(64, 2 * static_cast<int>(std::thread::hardware_concurrency()));
  if (count < 1 || count > most) {
    fail(ErrorKind::value, "start",
         "cannot start {} ranks here; expected 1 to {}, and for more, run shardex under mpirun",
         count, most);
  }
  std::vector<std::string> command{std::filesystem::read_symlink("/proc/self/exe")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  const std::optional<std::string> mpirun = find_mpirun();
  if (mpirun) prepare_mpirun();
  StatusFile file;
  const int status = run_launcher([&] { become_launcher(mpirun, count, command, job); }, job, file);
  return status != 0 ? status : file.status();
}

}  // namespace

std::optional<int> launcher_rank() {
  if (const std::optional<Worker> worker = worker_with_store()) return worker->rank;
  const char* rank = first_set({"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"});
  if (rank == nullptr) return std::nullopt;
  return static_cast<int>(std::strtol(rank, nullptr, 10));
}

World join_job(DeviceKind device) { return World({.device = device}); }

int ranks_for(const Mesh& mesh) {
  const int last = *std::max_element(mesh.ranks().begin(), mesh.ranks().end());
  return std::min(last, Mesh::max_size) + 1;
}

void prepare_single_rank() {
  refuse_tasks_of_srun();
  suggest_one_machine();
}

int start_ranks(int count, const std::vector<std::string>& arguments, bool forward_input) {
  return start_job(count, arguments, forward_input ? Job::reads_input : Job::plain);
}

int start_server_ranks(int count, const std::vector<std::string>& arguments, bool saves_state) {
  return start_job(count, arguments, saves_state ? Job::server_with_state : Job::server);
}

int requests_to_stop() {
  const char* path = std::getenv(status_variable);
  struct stat status {};
  if (path == nullptr || ::stat(path, &status) != 0) return 0;
  return static_cast<int>(std::max<off_t>(status.st_size - status_bytes, 0));
}

std::string temporary_name() {
  const char* folder = std::getenv("TMPDIR");
  return fmt::format("{}/shardex-XXXXXX", folder != nullptr ? folder : "/tmp");
}

void become(const std::string& program, std::vector<std::string> command) {
  std::vector<char*> pointers;
  pointers.reserve(command.size() + 1);
  for (std::string& word : command) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  ::execvp(program.c_str(), pointers.data());
}

int hand_over_status(int status) {
  const char* path = std::getenv(status_variable);
  const int descriptor = path != nullptr ? ::open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW) : -1;
  if (descriptor < 0) return status;
  const auto byte = static_cast<unsigned char>(status);
  const bool handed_over = ::write(descriptor, &byte, 1) == 1;
  ::close(descriptor);
  return handed_over ? 0 : status;
}

}  // namespace shardex::detail
