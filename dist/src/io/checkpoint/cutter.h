#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "shardex/layout.h"

namespace shardex::detail {

/// The rules of checkpoints, for tensors in memory. They may be a part of a model, so a rule need
/// not apply to any. Everything here is local.
class Cutter {
 public:
  /// How a tensor is cut. A piece holds its part of each layout in turn, along the axis.
  struct Result {
    std::optional<int> axis;
    std::vector<Layout> layouts;
  };

  /// As in SplitOptions, but `config` names a file.
  Cutter(const std::string& rules, const std::string& config);
  Cutter(const Cutter&) = delete;
  Cutter& operator=(const Cutter&) = delete;
  ~Cutter();

  /// The number of the first rule that matches, or -1. The other functions take such a number.
  [[nodiscard]] int rule_of(const std::string& name) const;
  /// If the rule is one for scales, the name of their weight.
  [[nodiscard]] std::optional<std::string> weight_of(int rule, const std::string& name) const;
  /// A rule number for those scales, which also stands for the rule and the shape of their weight.
  [[nodiscard]] int with_weight(int rule, int weight_rule, const Shape& weight);
  /// Whether it is a rule that `cut` can follow.
  [[nodiscard]] bool applies(int rule) const;
  [[nodiscard]] bool pads(int rule) const;
  /// What the rule rounds each piece up to a multiple of: 1 unless it pads.
  [[nodiscard]] std::int64_t multiple(int rule) const;
  /// It may be negative, as it was written.
  [[nodiscard]] std::optional<int> axis(int rule) const;

  /// Without padding. Throws if the rule refuses the tensor, or does not fit it.
  [[nodiscard]] Result cut(int number, const std::string& name, const Shape& shape, int pieces);
  /// The length of the whole axis, if its pieces add up to `total`. It is less where heads are
  /// copied: 16 pieces of 128 rows with 8 heads give 1,024.
  [[nodiscard]] std::int64_t whole_length(int rule, std::int64_t total, int pieces);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace shardex::detail
