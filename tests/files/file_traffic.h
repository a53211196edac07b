#pragma once

#include <cstdint>

namespace shardex::testing {

/// What this process has done to files so far. The kernel's own counters would include MPI's
/// sockets.
struct FileTraffic {
  std::int64_t bytes_read = 0;
  std::int64_t bytes_written = 0;
  std::int64_t reads = 0;
  std::int64_t writes = 0;
};

[[nodiscard]] FileTraffic file_traffic();

}  // namespace shardex::testing
