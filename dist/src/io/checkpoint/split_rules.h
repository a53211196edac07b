#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dist/src/io/files/budget.h"
#include "shardex/index.h"

/// Rules as they are written: see docs/checkpoints.md. Nothing here looks at a checkpoint.
namespace shardex::detail {

/// A number, or the names of settings of which the first that exists gives it.
struct Quantity {
  std::int64_t number = 0;
  std::vector<std::string> settings = {};
};

struct SegmentRule {
  std::optional<Quantity> length = {};
  std::optional<Quantity> heads = {};
  std::optional<Quantity> head_size = {};
  std::optional<Quantity> groups = {};
  bool repeat = false;
};

struct SplitRule {
  /// For messages: "rule 2 ('*.bias') of 'rules.json'".
  std::string label;
  std::vector<std::string> globs = {};
  bool optional = false;
  std::optional<Index> index = {};
  std::optional<int> axis = {};
  /// At least one. Each has inherited what the rule says of heads.
  std::vector<SegmentRule> segments = {};
  std::optional<Quantity> pad = {};
  /// The name of a size that its heads share with those of other rules. Empty for none.
  std::string same_size = {};
  /// Whether its tensors are the scales of others, and are cut as those are.
  bool scales = false;
  /// Why the tensors that it takes are an error, if they are.
  std::optional<std::string> refusal = {};

  [[nodiscard]] bool matches(const std::string& name) const;
};

/// For messages: "deepseek_v2, deepseek_v3, gemma, ...".
[[nodiscard]] std::string shipped_rule_names();

/// `source` is what Config::rules_for makes of SplitOptions::rules.
[[nodiscard]] std::vector<SplitRule> read_rules(const std::string& source, Budget& budget);

}  // namespace shardex::detail
