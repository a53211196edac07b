#pragma once

#include <map>
#include <string>
#include <string_view>

#include "dist/src/tensor_operations.h"
#include "shardex/infer.h"

namespace shardex::detail {

/// Named arrays and tensors, and expressions on them.
class Workspace final : public TensorOperations {
 public:
  /// Throws if there is no such name.
  [[nodiscard]] const Operand& at(std::string_view operation, const std::string& name) const;
  void assign(const std::string& name, const Operand& x) { values_.insert_or_assign(name, x); }
  void erase(const std::string& name) { values_.erase(name); }
  /// What inference may know of each name.
  [[nodiscard]] SymbolicInputs specs() const;
  [[nodiscard]] const std::map<std::string, Operand>& values() const { return values_; }

  [[nodiscard]] std::optional<Operand> find(const std::string& name) const override;
  [[nodiscard]] std::string known_names() const override;

 private:
  std::map<std::string, Operand> values_;
};

}  // namespace shardex::detail
