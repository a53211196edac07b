#pragma once

#include "shardex/paddle_array.h"
#include "tests/support/generate.h"

namespace shardex::testing {

/// One window, as each operator and as NumPy would name it.
struct PaddleCase {
  paddle::SliceAttributes read;
  paddle::SetValueAttributes write;
  Items items;
};

/// Some axes in any order, some of them dropped. `place` is given the bounds that are arrays.
[[nodiscard]] PaddleCase random_window(Random& random, const Shape& shape, bool strided,
                                       const std::function<Operand(const Array&)>& place);

}  // namespace shardex::testing
