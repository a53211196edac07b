#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "shardex/device.h"

namespace shardex::detail {

/// Counts the memory of arrays, on any device, and refuses what would pass a quota.
class Meter {
 public:
  /// While one exists, the arrays that this thread makes count on `meter`, or nowhere if it is
  /// null.
  class Scope {
   public:
    explicit Scope(std::shared_ptr<Meter> meter);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

   private:
    friend class Meter;
    std::shared_ptr<Meter> meter_;
    const Scope* outer_;
  };

  /// A quota of 0 is none.
  explicit Meter(std::int64_t quota) : quota_(quota) {}

  /// Memory for an array. Throws a memory Error, before it asks the device, if there is no room.
  [[nodiscard]] static std::shared_ptr<void> allocate(const Device& device, std::int64_t bytes);

  [[nodiscard]] std::int64_t quota() const { return quota_; }
  [[nodiscard]] std::int64_t used() const { return used_; }
  [[nodiscard]] std::int64_t peak() const { return peak_; }

 private:
  struct Charge;

  std::int64_t quota_;
  std::atomic<std::int64_t> used_ = 0;  // Any thread may drop the last view of an array.
  std::int64_t peak_ = 0;
};

}  // namespace shardex::detail
