#include "launch/src/serve/journal.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <ctime>
#include <utility>

namespace shardex::detail {
namespace {

constexpr std::size_t most_unwritten_bytes = 1 << 20;

// In quotes and in printable ASCII, so that a client can neither forge a line nor steer a terminal.
std::string escaped_for_log(std::string_view text) {
  constexpr std::size_t most = 240;
  std::string result = "\"";
  for (const unsigned char c : text.substr(0, most)) {
    if (c < ' ' || c > '~') {
      result += fmt::format("\\x{:02x}", c);
    } else {
      if (c == '"' || c == '\\') result += '\\';
      result += static_cast<char>(c);
    }
  }
  return result + (text.size() > most ? "...\"" : "\"");
}

std::string timestamp() {
  std::timespec now{};
  std::timespec_get(&now, TIME_UTC);
  std::tm parts{};
  ::gmtime_r(&now.tv_sec, &parts);
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%FT%T", &parts);
  return fmt::format("{}.{:03}Z", text.data(), now.tv_nsec / 1'000'000);
}

double seconds_since(Journal::Clock::time_point start) {
  return std::chrono::duration<double>(Journal::Clock::now() - start).count();
}

// Moves lines to standard error, and returns whether none is left. A pipe that has room at all has
// it for PIPE_BUF bytes, so no write blocks.
bool write_until(Journal::Clock::time_point deadline, std::string& lines) {
  std::string_view rest = lines;
  while (!rest.empty()) {
    const auto left =
        std::chrono::ceil<std::chrono::milliseconds>(deadline - Journal::Clock::now());
    pollfd log{.fd = STDERR_FILENO, .events = POLLOUT};
    if (left.count() <= 0 || ::poll(&log, 1, static_cast<int>(left.count())) <= 0) break;
    const std::string_view part = rest.substr(0, PIPE_BUF);
    const std::size_t end = part.rfind('\n');
    const ssize_t written =
        ::write(STDERR_FILENO, part.data(), end == std::string_view::npos ? part.size() : end + 1);
    if (written < 0) break;
    rest.remove_prefix(written);
  }
  lines.erase(0, lines.size() - rest.size());
  return lines.empty();
}

}  // namespace

void Journal::Tally::add(double seconds) {
  const double bucket = std::ceil(std::log2(std::max(seconds * 1e6, 1.0)) * buckets_an_octave);
  ++buckets.at(std::min(static_cast<std::size_t>(bucket), buckets.size() - 1));
  ++count;
  longest = std::max(longest, seconds);
}

double Journal::Tally::quantile(double share) const {
  auto left = static_cast<std::int64_t>(std::ceil(share * static_cast<double>(count)));
  int bucket = 0;
  while ((left -= buckets.at(bucket)) > 0) ++bucket;
  return std::min(longest, std::exp2(static_cast<double>(bucket) / buckets_an_octave) / 1e6);
}

void Journal::record(const Entry& entry) {
  const double seconds = seconds_since(entry.start);
  const bool failed = entry.code != Code::ok;
  const std::string line = fmt::format(
      "{} {} {} {} {} {:.3f}ms {}B{}\n", timestamp(), entry.peer, entry.kind,
      escaped_for_log(entry.subject), name_of(entry.code), seconds * 1e3,
      entry.uploaded + entry.fetched, failed ? " " + escaped_for_log(entry.problem) : "");
  const std::lock_guard lock(mutex_);
  Tally& tally = tallies_[entry.kind];
  tally.add(seconds);
  if (failed) ++tally.failed;
  uploaded_ += entry.uploaded;
  fetched_ += entry.fetched;
  if (lines_.size() < most_unwritten_bytes) {
    lines_ += line;
  } else {
    ++dropped_lines_;
  }
}

void Journal::note(std::string_view text) {
  const std::lock_guard lock(mutex_);
  lines_ += fmt::format("{} {}\n", timestamp(), text);
}

void Journal::flush(std::chrono::milliseconds patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  if (!write_until(deadline, being_written_)) return;
  {
    const std::lock_guard lock(mutex_);
    being_written_.swap(lines_);
    if (const std::int64_t dropped = std::exchange(dropped_lines_, 0); dropped > 0) {
      being_written_ += fmt::format("{} dropped {} lines, since the log was not being read\n",
                                    timestamp(), dropped);
    }
  }
  write_until(deadline, being_written_);
}

void Journal::add_to(v1::Statistics& statistics) {
  const std::lock_guard lock(mutex_);
  statistics.set_uptime_seconds(seconds_since(start_));
  statistics.set_bytes_uploaded(uploaded_);
  statistics.set_bytes_fetched(fetched_);
  for (const auto& [kind, tally] : tallies_) {
    v1::Statistics::Calls& calls = *statistics.add_calls();
    calls.set_kind(kind);
    calls.set_count(tally.count);
    calls.set_failed(tally.failed);
    calls.set_median_seconds(tally.quantile(0.5));
    calls.set_p99_seconds(tally.quantile(0.99));
    calls.set_longest_seconds(tally.longest);
  }
}

}  // namespace shardex::detail
