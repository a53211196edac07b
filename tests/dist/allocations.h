#pragma once

#include <cstdint>
#include <functional>

namespace shardex::testing {

/// How often this thread calls `operator new` during `call`.
[[nodiscard]] std::int64_t allocations_during(const std::function<void()>& call);

/// While one exists, memory runs out on this thread after `successes` allocations.
class Shortage {
 public:
  enum class Of {
    /// `operator new` then gives only as many bytes as have been freed since.
    host,
    /// The emulated GPU then gives no device or pinned memory.
    gpu,
  };

  Shortage(Of memory, std::int64_t successes);
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;
  ~Shortage();

  /// Whether the latest one has refused an allocation.
  [[nodiscard]] static bool has_struck();
  /// How many allocations it let pass first because libprotobuf made them, which cannot unwind.
  [[nodiscard]] static std::int64_t delay();
};

}  // namespace shardex::testing
