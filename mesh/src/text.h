#pragma once

#include <string>
#include <string_view>

namespace shardex::detail {

/// The texts that `show` gives for the items, with `separator` between them.
template <class Items, class Show>
[[nodiscard]] std::string join(const Items& items, std::string_view separator, Show show) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    first = false;
    text += show(item);
  }
  return text;
}

template <class Numbers>
[[nodiscard]] std::string join(const Numbers& numbers, std::string_view separator) {
  return join(numbers, separator, [](auto number) { return std::to_string(number); });
}

}  // namespace shardex::detail
