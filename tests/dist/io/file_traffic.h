#pragma once

#include <cstdint>
#include <functional>

namespace shardex::testing {

/// What this thread has done to files so far. The kernel's own counters would include MPI's
/// sockets.
struct FileTraffic {
  std::int64_t bytes_read = 0;
  std::int64_t bytes_written = 0;
  std::int64_t reads = 0;
  std::int64_t writes = 0;
};

[[nodiscard]] FileTraffic file_traffic();

/// Calls `action` once, just before this thread's next read but `skipped`. An empty one cancels.
void before_read(std::int64_t skipped, std::function<void()> action);

}  // namespace shardex::testing
