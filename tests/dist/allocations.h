#pragma once

#include <cstdint>
#include <functional>

namespace shardex::testing {

/// How often this thread calls `operator new` during `call`.
[[nodiscard]] std::int64_t allocations_during(const std::function<void()>& call);
/// Runs `call`, in which this thread's `operator new` throws once, after `successes` calls.
void with_failing_allocation(std::int64_t successes, const std::function<void()>& call);

}  // namespace shardex::testing
