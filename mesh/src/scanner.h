#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace shardex::detail {

/// Reads the text of a mesh or a layout from left to right, skipping spaces.
class Scanner {
 public:
  /// Errors name `operation` and end with `examples` of valid text.
  Scanner(std::string_view operation, std::string_view text, std::string_view examples)
      : operation_(operation), text_(text), examples_(examples) {}

  /// Takes `token`, given in lower case, if it comes next in any letter case.
  bool take(std::string_view token);
  void expect(std::string_view token);
  void expect_end();

  /// A whole number from `low` to `high`.
  std::int64_t number(std::int64_t low, std::int64_t high);
  /// An identifier, or nothing if none comes next.
  std::string name();

  [[noreturn]] void refuse(std::string_view expected);

 private:
  char peek();

  std::string_view operation_;
  std::string_view text_;
  std::string_view examples_;
  std::size_t at_ = 0;
};

[[nodiscard]] bool is_identifier(std::string_view text);

}  // namespace shardex::detail
