#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace shardex::detail {

/// What JSON text holds, counted without building any of it. Up to its first mistake, a parser
/// meets no more than this.
struct JsonSize {
  std::int64_t bytes = 0;
  std::int64_t values = INT64_MAX;
  std::int64_t objects = INT64_MAX;
  int depth = 32;

  [[nodiscard]] static JsonSize of(std::string_view text);

  /// The first limit that this is past, as in "has 9 values; expected at most 8".
  [[nodiscard]] std::optional<std::string> excess(const JsonSize& most) const;
};

}  // namespace shardex::detail
