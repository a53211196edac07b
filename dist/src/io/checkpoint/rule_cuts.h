#pragma once

#include <map>
#include <string>
#include <vector>

#include "dist/src/io/checkpoint/config.h"

/// From a rule and a model's settings to the cut of one tensor.
namespace shardex::detail {

/// The first rule that matches, or null.
[[nodiscard]] const SplitRule* rule_for(const Head& tensor, const std::vector<SplitRule>& rules);

/// Looks up the settings that a segment names. Its length is 0 unless the rule gives one.
[[nodiscard]] Cut::Segment segment_of(const SegmentRule& rule, Config& config);

/// Throws if the rule does not fit the shape.
[[nodiscard]] Cut cut_of(const SplitRule& rule, const Shape& shape, Config& config);

/// Checks that the tensors of rules with the same `same_size` agree on that size. For a tensor with
/// heads it is the length of one head, and for any other the number of its elements. So 16 heads in
/// 4096 rows are refused beside a norm of 128 elements, although 16 divides 4096.
class SharedSizes {
 public:
  explicit SharedSizes(Config& config) : config_(config) {}

  void check(const std::string& name, const StoredTensor& tensor);

 private:
  struct Size {
    std::int64_t value = 0;
    std::string source;  ///< For messages: the config, or the first tensor that had it.
  };

  void compare(const std::string& name, const Head& tensor, std::int64_t value,
               std::string_view unit);

  Config& config_;
  std::map<std::string, Size> sizes_;
};

}  // namespace shardex::detail
