#pragma once

#include <map>
#include <string>
#include <string_view>

#include "ops/src/expression/operations.h"
#include "shardex/tensor.h"

namespace shardex::detail {

[[nodiscard]] inline bool is_tensor(const Operand& x) { return x.spec().layout().has_value(); }
/// The Tensor that an operand was made from.
[[nodiscard]] Tensor tensor_of(const Operand& x);

/// Named arrays and tensors, and expressions on them. An operation with a Tensor among its
/// operands is collective, unless it makes a view.
class Workspace final : public Operations {
 public:
  /// Throws if there is no such name.
  [[nodiscard]] const Operand& at(std::string_view operation, const std::string& name) const;
  void assign(const std::string& name, const Operand& x) { values_.insert_or_assign(name, x); }
  void erase(const std::string& name) { values_.erase(name); }

  [[nodiscard]] std::optional<Operand> find(const std::string& name) const override;
  [[nodiscard]] std::string known_names() const override;

  [[nodiscard]] Operand get(const Operand& x, const Index& index) const override;
  [[nodiscard]] Operand apply(Operator op, const Operand& a, const Operand& b) const override;
  [[nodiscard]] Operand transpose(const Operand& x, const std::vector<int>& axes) const override;
  [[nodiscard]] Operand astype(const Operand& x, DType dtype) const override;
  [[nodiscard]] std::vector<Operand> nonzero(const Operand& x) const override;
  [[nodiscard]] Operand masked_select(const Operand& x, const Operand& mask) const override;
  [[nodiscard]] Operand gather_nd(const Operand& x, const Operand& index) const override;
  [[nodiscard]] Scalar item(const Operand& x) const override;

 private:
  std::map<std::string, Operand> values_;
};

}  // namespace shardex::detail
