#pragma once

#include <functional>

#include "shardex/tensor.h"
#include "tests/bench/cases.h"

namespace shardex::bench {

/// One step of a case, and what the same step gives on one host array.
struct Work {
  std::function<Tensor()> step;
  Array expected;
};

/// Collective.
[[nodiscard]] Work make_work(const World& world, const Case& work);

}  // namespace shardex::bench
