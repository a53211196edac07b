#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>

#include "launch/src/serve/failure.h"
#include "shardex/v1/service.pb.h"

namespace shardex::detail {

/// The log and the statistics of calls. Thread-safe.
class Journal {
 public:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::string kind;
    std::string peer;
    std::string subject = {};  ///< The client's own text.
    Clock::time_point start = Clock::now();
    std::int64_t uploaded = 0;
    std::int64_t fetched = 0;
    Code code = Code::ok;
    std::string problem = {};
  };

  /// Counts a call that has ended, and adds its line to the log unless too many are unwritten.
  void record(const Entry& entry);
  /// Adds a line of the server's own to the log.
  void note(std::string_view text);
  /// Writes the new lines to standard error. Doing that for each call would wake mpirun each time.
  /// What is not taken within `patience` stays for the next time. From one thread only.
  void flush(std::chrono::milliseconds patience);
  void add_to(v1::Statistics& statistics);

 private:
  /// Bucket `b` counts the times up to 2^(b/8) microseconds, so its size is fixed.
  struct Tally {
    static constexpr int buckets_an_octave = 8;

    std::array<std::int64_t, 320> buckets{};
    std::int64_t count = 0;
    std::int64_t failed = 0;
    double longest = 0;

    void add(double seconds);
    [[nodiscard]] double quantile(double share) const;
  };

  const Clock::time_point start_ = Clock::now();
  std::mutex mutex_;
  std::map<std::string, Tally> tallies_;
  std::int64_t uploaded_ = 0;
  std::int64_t fetched_ = 0;
  std::string lines_;
  std::int64_t dropped_lines_ = 0;
  std::string being_written_;  ///< The lines that `flush` has taken, for which it needs no lock.
};

}  // namespace shardex::detail
