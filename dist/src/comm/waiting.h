#pragma once

#include <algorithm>
#include <chrono>
#include <string_view>
#include <thread>

#include "mesh/src/fail.h"

namespace shardex::detail {

/// How a rank waits. All but the first have no deadline.
enum class Patience {
  limited,
  endless,
  dozing,  ///< Sleeps between polls almost from the start, as an idle server should.
};

/// Polls until `done()`. Now and then it calls `check(seconds waited)`, which may throw.
///
/// A short wait spins, for latency. A long one leaves the core to others. The longer a dozing rank
/// has waited, the longer its naps: a busy server stays quick, and an idle one cheap.
template <class Done, class Check>
void wait_until(Patience patience, Done done, Check check) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  const int burst = patience == Patience::dozing ? 1 : 64;
  for (Clock::time_point start;;) {
    for (int attempt = 0; attempt < burst; ++attempt) {
      if (done()) return;
    }
    const Clock::time_point now = Clock::now();
    if (start == Clock::time_point()) start = now;
    const double waited = Seconds(now - start).count();
    check(patience == Patience::limited ? waited : 0);
    if (patience == Patience::dozing && waited > 30e-6) {
      std::this_thread::sleep_for(Seconds(std::clamp(waited / 32, 1e-6, 500e-6)));
    } else if (waited > 0.05) {
      std::this_thread::sleep_for(std::chrono::microseconds(waited > 1 ? 500 : 50));
    }
  }
}

/// `what` says who waited for whom, and for how long.
[[noreturn]] inline void fail_waiting(std::string_view operation, std::string_view what) {
  fail(ErrorKind::timeout, operation,
       "{}; every rank must make every collective call (SHARDEX_TIMEOUT sets the limit)", what);
}

}  // namespace shardex::detail
