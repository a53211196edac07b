#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include "shardex/index.h"

namespace shardex::detail {

class Runtime;

/// Where the arguments of a collective call enter it. The ranks compare their text, and at
/// `CheckLevel::data` the contents of the arrays and tensors among them.
class Description {
 public:
  /// What a prepared call keeps for its runs.
  struct Kept {
    std::string text;
    std::vector<Operand> operands;
  };

  Description(Runtime& runtime, std::string_view operation);

  /// Appends texts, integers, operands, indices, and whatever else has a `to_string`.
  template <class... Parts>
  void add(const Parts&... parts) {
    (add_one(parts), ...);
  }
  /// A tensor whose contents do not matter.
  void add_target(const Tensor& x);
  /// The contents alone.
  void add_contents(const Operand& operand);

  /// The contents that were added are then not compared now.
  [[nodiscard]] Kept keep();
  /// Throws a mismatch unless each local array is the same on all ranks, and each piece of a tensor
  /// on all that hold it. Collective at `CheckLevel::data`, and otherwise it does nothing.
  void compare_contents() const;

 private:
  void add_one(const Tensor& x);
  void add_one(const Operand& operand);
  void add_one(const Array& array);
  void add_one(const Index& index);
  template <class T>
  void add_one(const T& part) {
    if constexpr (std::convertible_to<T, std::string_view>) {
      append(part);
    } else if constexpr (std::integral<T>) {
      append(std::to_string(part));
    } else {
      append(to_string(part));
    }
  }
  /// What tells `operand` from others of its spec.
  void add_identity(const Operand& operand);
  void append(std::string_view text);
  void append_view(const ViewSteps& view);

  Runtime& runtime_;
  std::string& text_;
  std::size_t start_;
  std::vector<Operand> operands_;
};

/// For `Runtime::collective`, which turns the parts into text once a failure can be shared. So they
/// should take no allocation to pass.
template <class... Parts>
[[nodiscard]] auto describe(const Parts&... parts) {
  return [&](Description& description) { description.add(parts...); };
}

}  // namespace shardex::detail
