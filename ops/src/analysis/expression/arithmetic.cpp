#include "ops/src/analysis/expression/arithmetic.h"

namespace shardex::detail {

Length arithmetic(std::string_view text, const Node& node,
                  const std::function<Length(const Node&)>& operand) {
  if (node.children.size() > max_nesting) {
    fail_at(ErrorKind::value, text, node.at,
            "too many arguments; expected at most " + std::to_string(max_nesting));
  }
  auto next = node.children.begin();
  Length result = node.children.size() == 1 ? 0 : operand(*next++);
  for (; next != node.children.end(); ++next) {
    const Length right = operand(*next);
    result = located(text, node.at, [&] { return node.operation->on_integers(result, right); });
  }
  return result;
}

}  // namespace shardex::detail
