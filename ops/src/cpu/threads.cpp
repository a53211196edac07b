#include "ops/src/cpu/threads.h"

#include <omp.h>

#include <atomic>
#include <cstdlib>

#include "ops/src/array/backend.h"
#include "ops/src/array/fork.h"

namespace shardex::detail {
namespace {

std::atomic<int> thread_limit = 0;

}  // namespace

void set_cpu_threads(int threads) { thread_limit = std::max(threads, 1); }

int cpu_threads() {
  if (is_forked()) return 1;  // OpenMP would wait for the threads of the parent's team.
  // OpenMP's own default is OMP_NUM_THREADS, or else the cores of the affinity mask.
  static const int available = omp_get_max_threads();
  static const bool overridden = [] {
    const char* text = std::getenv("OMP_NUM_THREADS");
    return text != nullptr && std::strtol(text, nullptr, 10) > 0;
  }();
  const int limit = thread_limit;
  return overridden || limit == 0 ? available : limit;
}

namespace cpu {

int parts_for(std::int64_t bytes) {
  constexpr std::int64_t least_for_a_thread = 256 << 10;
  if (bytes < 2 * least_for_a_thread) return 1;
  return static_cast<int>(std::min<std::int64_t>(bytes / least_for_a_thread, cpu_threads()));
}

void run_on_threads(int parts, void (*call)(const void* body, ThreadPart), const void* body) {
  if (parts == 1) {
    call(body, {0, 1});
    return;
  }
  // The team always has one size, because a smaller team would end the threads that it left out.
#pragma omp parallel for schedule(static, 1) num_threads(cpu_threads())
  for (int index = 0; index < parts; ++index) call(body, {index, parts});
}

}  // namespace cpu
}  // namespace shardex::detail
