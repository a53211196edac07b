// The life of a server: from its options to its ranks, and from a signal to a clean stop.
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <thread>
#include <utility>

#include "dist/src/io/files/root.h"
#include "launch/src/cli/ranks.h"
#include "launch/src/requests/lines.h"
#include "launch/src/serve/failure.h"
#include "launch/src/serve/listener.h"
#include "launch/src/serve/remote.h"
#include "launch/src/serve/service.h"
#include "launch/src/serve/store.h"
#include "launch/src/serve/token.h"
#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

constexpr std::chrono::milliseconds watch_interval{50};
constexpr std::chrono::seconds last_answer_patience{1};
constexpr std::chrono::seconds last_log_patience{1};

std::atomic<int> stop_signals = 0;

// Only rank 0 acts on it. The others outlive the signal, to be stopped by rank 0 in good order.
void catch_stop_signals() {
  const auto handler = [](int /*signal*/) { ++stop_signals; };
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) std::signal(signal, handler);
  if (std::signal(SIGHUP, handler) == SIG_IGN) std::signal(SIGHUP, SIG_IGN);  // Under nohup.
  std::signal(SIGPIPE, SIG_IGN);
}

// A rank that yields its core while it waits loses the rest of its time slice, and so falls behind
// the threads of the network. Linux honours a shorter slice since 6.12. For this thread alone.
void ask_for_short_time_slices() {
  struct {  // The kernel's sched_attr, which few C libraries declare.
    std::uint32_t size, policy;
    std::uint64_t flags;
    std::int32_t nice;
    std::uint32_t priority;
    std::uint64_t slice_nanoseconds, deadline, period;
  } attributes{};
  if (::syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0 ||
      attributes.policy != SCHED_OTHER) {
    return;
  }
  attributes.slice_nanoseconds = 100'000;
  ::syscall(SYS_sched_setattr, 0, &attributes, 0);
}

// Runs beside the queue until that has ended, and answers each signal with an attempt to stop.
void watch(const std::stop_token& ended, Front& front, Listener& listener, bool saves_state) {
  const auto attend = [&] { front.attend(watch_interval); };
  for (int answered = 0; !ended.stop_requested(); attend()) {
    std::this_thread::sleep_for(watch_interval);
    const int signals = stop_signals + requests_to_stop();
    if (signals <= std::exchange(answered, signals) || front.has_stopped()) continue;
    if (saves_state) front.note("stopping; wait while the state is saved");
    listener.set_serving(false);
    try {
      front.try_to_stop(0, attend);
    } catch (const Error& error) {
      listener.set_serving(true);
      front.note(fmt::format(
          "not stopping, since changes would be lost: {}; mend that and stop again, or use kill -9",
          error.what()));
    } catch (const Failure&) {
      break;  // The queue has failed, and says why itself.
    }
  }
  listener.set_serving(false);
  front.drain(0, last_answer_patience, attend);
  listener.shut_down();
}

// From here on, paths are those of clients. The operator's own inputs may lie anywhere.
void confine_clients(const Options& options) {
  std::vector<std::string> secret{token_folder()};
  if (!options.service.state.empty()) secret.push_back(state_folder(options));
  confine_files(options.service.root, secret);
}

// Rank 0, from the first call to the last order.
void lead(Store& store, Queue& queue, Front& front, Listener& listener) {
  const auto write_log = [](Front* ending) { ending->attend(last_log_patience); };
  const std::unique_ptr<Front, decltype(write_log)> logged(&front, write_log);
  const std::jthread watcher(watch, std::ref(front), std::ref(listener), store.saves_state());
  queue.serve();
  (void)store.lead(Step::stop);
}

void serve(const World& world, const Options& options) {
  std::optional<Store> store;
  std::optional<ServerSettings> settings;
  std::optional<Queue> queue;
  std::optional<Front> front;
  std::optional<Listener> listener;
  // A port that is taken shows before a long load does.
  world.together("serve", [&] {
    store.emplace(world, options);
    if (world.rank() != 0) return;
    settings.emplace(options);
    queue.emplace(settings->max_queue);
    front.emplace(*settings, *queue, *store);
    listener.emplace(*settings, *front);
  });
  const std::vector<std::string> notes = store->load(options);
  world.together("serve", [&] { confine_clients(options); });
  world.together("serve", [&] {
    if (world.rank() != 0) return;
    for (const std::string& note : notes) front->note(note);
    if (settings->makes_token) {
      front->note(fmt::format("the token is in '{}'", token_path(listener->address())));
    }
    listener->set_serving(true);
    print_line(listener->address().text());
  });
  ask_for_short_time_slices();
  if (world.rank() != 0) return store->follow();
  lead(*store, *queue, *front, *listener);
}

int ranks_to_serve(const Options& options) {
  if (options.processes) return *options.processes;
  if (!options.mesh.empty()) return ranks_for(parse_mesh(options.mesh));
  return State::ranks_of(options).value_or(1);
}

}  // namespace

int run_service(const Options& options, const std::vector<std::string>& arguments) {
  ::setenv("GRPC_VERBOSITY", "NONE", 0);  // Its errors reach the user in our own words.
  if (options.verb != Options::Verb::serve) {
    return launcher_rank().value_or(0) != 0 || run_remote(options) ? 0 : 1;
  }
  if (!launcher_rank()) {
    (void)ServerSettings(options);
    const int ranks = ranks_to_serve(options);
    if (ranks != 1) return start_server_ranks(ranks, arguments, State::is_written_by(options));
    prepare_single_rank();
  }
  catch_stop_signals();
  serve(join_job(options.device), options);
  return 0;
}

}  // namespace shardex::detail
