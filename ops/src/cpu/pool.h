#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <vector>

namespace shardex::detail::cpu {

/// Host memory. Large buffers have huge pages and are kept for reuse, since touching new pages
/// costs more than copying into them. Buffers in use and kept together stay within 32 MiB and a
/// quarter of the most that was ever in use. Thread-safe, and must outlive its buffers.
class Pool {
 public:
  /// Keeps at most `most_kept` bytes that are not in use.
  explicit Pool(std::size_t most_kept = default_most_kept());
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool() { release(); }

  /// Aligned to 64 bytes. Throws a memory Error.
  [[nodiscard]] std::shared_ptr<void> allocate(std::size_t bytes);
  /// Returns the kept buffers to the system.
  void release();
  [[nodiscard]] std::size_t kept_bytes();
  /// Keeps all other threads out, for the time of a fork.
  void lock() { mutex_.lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  struct Block {
    void* data;
    std::size_t bytes;
  };

  static std::size_t default_most_kept();
  std::shared_ptr<void> try_allocate(std::size_t bytes);
  Block take(std::size_t bytes);
  void give_back(Block block);
  /// Drops the oldest blocks. The caller holds the mutex.
  void shrink_to(std::size_t bytes);

  const std::size_t most_kept_;
  std::mutex mutex_;
  std::vector<Block> kept_;  ///< The oldest first.
  std::size_t kept_bytes_ = 0;
  std::size_t used_bytes_ = 0;
  std::size_t peak_bytes_ = 0;
};

}  // namespace shardex::detail::cpu
