#pragma once

#include <cstdint>
#include <functional>

namespace shardex::testing {

/// How often this thread calls `operator new` during `call`.
[[nodiscard]] std::int64_t allocations_during(const std::function<void()>& call);

}  // namespace shardex::testing
