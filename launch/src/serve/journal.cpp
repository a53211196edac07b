#include "launch/src/serve/journal.h"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <ctime>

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
  {
    const std::lock_guard lock(mutex_);
    Tally& tally = tallies_[entry.kind];
    tally.add(seconds);
    if (failed) ++tally.failed;
    uploaded_ += entry.uploaded;
    fetched_ += entry.fetched;
    lines_ += line;
    if (lines_.size() < most_unwritten_bytes) return;
  }
  flush();
}

void Journal::flush() {
  const std::lock_guard lock(mutex_);
  std::fwrite(lines_.data(), 1, lines_.size(), stderr);
  lines_.clear();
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
