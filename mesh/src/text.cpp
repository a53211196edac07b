#include "mesh/src/text.h"

#include <fmt/core.h>

namespace shardex::detail {

std::string ranges_text(std::span<const int> numbers) {
  constexpr int most_ranges = 16;
  std::string text;
  auto first = numbers.begin();
  for (int shown = 0; first != numbers.end() && shown < most_ranges; ++shown) {
    auto last = first;
    while (last + 1 != numbers.end() && last[1] == *last + 1) ++last;
    text += fmt::format("{}{}", shown > 0 ? "," : "", *first);
    if (last != first) text += fmt::format("-{}", *last);
    first = last + 1;
  }
  if (first != numbers.end()) text += fmt::format(" and {} more", numbers.end() - first);
  return text;
}

std::string ranks_text(std::span<const int> ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + ranges_text(ranks);
}

}  // namespace shardex::detail
