#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include "mesh/src/fail.h"

namespace shardex::detail {

/// The attribute `name` with negative axes counted from the last. Throws, naming the entry, for one
/// that is out of range or repeated.
[[nodiscard]] inline std::vector<int> distinct_axes(std::string_view operation,
                                                    std::string_view name,
                                                    const std::vector<std::int64_t>& given,
                                                    int ndim) {
  std::vector<int> axes;
  for (const std::int64_t entry : given) {
    if (entry < -ndim || entry >= ndim) {
      fail(ErrorKind::index, operation, "{}[{}] is {}, out of range for {} axes; {}", name,
           axes.size(), entry, ndim,
           ndim == 0 ? "no axis is valid" : fmt::format("expected {} to {}", -ndim, ndim - 1));
    }
    const int axis = static_cast<int>(entry < 0 ? entry + ndim : entry);
    if (const auto earlier = std::find(axes.begin(), axes.end(), axis); earlier != axes.end()) {
      fail(ErrorKind::value, operation,
           "{0}[{1}] and {0}[{2}] both name axis {3}; expected distinct axes", name,
           earlier - axes.begin(), axes.size(), axis);
    }
    axes.push_back(axis);
  }
  return axes;
}

}  // namespace shardex::detail
