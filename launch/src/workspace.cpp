#include "launch/src/workspace.h"

#include "mesh/src/fail.h"

namespace shardex::detail {

const Operand& Workspace::at(std::string_view operation, const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) {
    throw Error(ErrorKind::value, operation,
                fmt::format("there is no '{:.80}'; {}", name, known_names()),
                std::errc::no_such_file_or_directory);
  }
  return found->second;
}

SymbolicInputs Workspace::specs() const {
  SymbolicInputs specs;
  for (const auto& [name, value] : values_) specs.emplace(name, SymbolicSpec::of(value));
  return specs;
}

std::optional<Operand> Workspace::find(const std::string& name) const {
  const auto found = values_.find(name);
  return found == values_.end() ? std::nullopt : std::optional(found->second);
}

std::string Workspace::known_names() const {
  if (values_.empty()) return "nothing is loaded";
  constexpr int most = 12;
  std::string text = "expected one of ";
  int shown = 0;
  for (const auto& [name, value] : values_) {
    if (shown == most) return fmt::format("{} and {} more", text, values_.size() - most);
    text += (shown++ > 0 ? ", " : "") + name;
  }
  return text;
}

}  // namespace shardex::detail
