#pragma once

#include <vector>

#include "dist/src/io/checkpoint/selection.h"

namespace shardex::detail {

/// A checkpoint to write, and for each of its tensors, what to fill it with.
struct Conversion {
  Catalog target;
  std::vector<Selection> selections;
};

/// These look at no data. `source` must outlive the result.
[[nodiscard]] Conversion plan_split(const Catalog& source, const std::string& folder,
                                    const SplitOptions& options, Budget budget);
[[nodiscard]] Conversion plan_merge(const Catalog& source, const std::string& path,
                                    const MergeOptions& options, bool is_dcp = false);

}  // namespace shardex::detail
