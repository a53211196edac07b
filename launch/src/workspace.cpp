#include "launch/src/workspace.h"

#include <algorithm>

#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

bool holds_tensor(const Index& index) {
  return std::any_of(index.items().begin(), index.items().end(), [](const IndexItem& item) {
    const auto* operand = std::get_if<Operand>(&item.value());
    return operand != nullptr && is_tensor(*operand);
  });
}

}  // namespace

Tensor tensor_of(const Operand& x) { return shardex::get(x, ellipsis); }

const Operand& Workspace::at(std::string_view operation, const std::string& name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) {
    fail(ErrorKind::value, operation, "there is no '{:.80}'; {}", name, known_names());
  }
  return found->second;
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

Operand Workspace::get(const Operand& x, const Index& index) const {
  if (is_tensor(x) || holds_tensor(index)) return shardex::get(x, index);
  return Operations::get(x, index);
}

Operand Workspace::apply(Operator op, const Operand& a, const Operand& b) const {
  if (is_tensor(a) || is_tensor(b)) return evaluate(std::type_identity<Tensor>{}, op, a, b);
  return Operations::apply(op, a, b);
}

Operand Workspace::transpose(const Operand& x, const std::vector<int>& axes) const {
  if (is_tensor(x)) return tensor_of(x).transpose(axes);
  return Operations::transpose(x, axes);
}

Operand Workspace::astype(const Operand& x, DType dtype) const {
  if (is_tensor(x)) return tensor_of(x).astype(dtype);
  return Operations::astype(x, dtype);
}

std::vector<Operand> Workspace::nonzero(const Operand& x) const {
  if (!is_tensor(x)) return Operations::nonzero(x);
  const std::vector<Tensor> coordinates = shardex::nonzero(tensor_of(x));
  return {coordinates.begin(), coordinates.end()};
}

Operand Workspace::masked_select(const Operand& x, const Operand& mask) const {
  if (is_tensor(x) || is_tensor(mask)) return shardex::masked_select(x, mask);
  return Operations::masked_select(x, mask);
}

Operand Workspace::gather_nd(const Operand& x, const Operand& index) const {
  if (is_tensor(x) || is_tensor(index)) return shardex::gather_nd(x, index);
  return Operations::gather_nd(x, index);
}

Scalar Workspace::item(const Operand& x) const {
  return is_tensor(x) ? tensor_of(x).item() : Operations::item(x);
}

}  // namespace shardex::detail
