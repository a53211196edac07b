#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ops/src/operations/operation.h"
#include "shardex/error.h"

/// The syntax of expressions, which is a part of Python's. Nothing here looks at data.
namespace shardex::detail {

class Lexer;

/// The most levels that the tree of an expression may have.
inline constexpr int max_nesting = 200;

struct Node {
  enum class Kind : std::uint8_t {
    number,
    huge_integer,  ///< Past 64 bits. `number` is the nearest double.
    name,
    none,
    ellipsis,
    list,
    tuple,
    slice,      ///< Start, stop and step; `none` where left out.
    subscript,  ///< The operand and its index.
    call,       ///< Of `operation`, with a child for each argument, in the order of its parameters.
    dtype,
    word,     ///< `name` is its text.
    unknown,  ///< `?`
  };

  Kind kind = Kind::none;
  std::size_t at = 0;  ///< Where it stands in the text.
  std::vector<Node> children = {};
  std::string name = {};
  Scalar number = 0;
  const Operation* operation = nullptr;
  DType dtype = DType::bool_;
  int height = 1;
  std::uint64_t children_hash = 0;

  /// Equal for trees that say the same.
  [[nodiscard]] std::uint64_t hash() const;
  [[nodiscard]] bool is_arithmetic() const {
    return operation != nullptr && operation->on_integers != nullptr;
  }
  [[nodiscard]] bool gives_tuple() const {
    return operation != nullptr && !operation->tuple_of.empty();
  }
};

struct Expression {
  std::string text;
  Node root;
};

/// An expression, or a write of one: `target = value`, `target += value`, which accumulates, or an
/// update such as `target *= value`.
struct Statement {
  /// Its text is that of the whole statement.
  Expression value;
  std::optional<Node> target = {};
  bool accumulate = false;
  std::size_t sign_at = 0;
  std::size_t value_at = 0;
  /// The "*" of an update. `value` is then all of `target * value`.
  std::string_view update = {};
};

/// The texts of the two sides of a write.
struct Assignment {
  std::string target;
  std::string value;
  bool accumulate = false;
  std::string update = {};
};

[[nodiscard]] Expression parse_expression(std::string_view text);
/// What stands between the brackets of a subscript.
[[nodiscard]] Expression parse_subscript(std::string_view text);
[[nodiscard]] Statement parse_statement(std::string_view text);
[[nodiscard]] Assignment parse_assignment(std::string_view text);
/// One operand of a comparison, from the middle of a longer text.
[[nodiscard]] Node parse_sum(Lexer& in);

/// Whether two trees say the same, wherever they stand. Each `?` is an unknown of its own.
[[nodiscard]] bool same_tree(const Node& a, const Node& b);

/// Whether all of `text` is read as one token, which is a word.
[[nodiscard]] bool is_one_word(std::string_view text);
/// Whether an expression can refer to something by this name.
[[nodiscard]] bool is_free_name(std::string_view name);

/// Throws `problem`, with the column of byte `at` and the text around it.
[[noreturn]] void fail_at(ErrorKind kind, std::string_view text, std::size_t at,
                          std::string_view problem, std::errc code = {});

/// Gives an error of `step` the place `at` in `text`.
template <class Step>
auto located(std::string_view text, std::size_t at, Step step) {
  try {
    return step();
  } catch (const Error& error) {
    fail_at(error.kind(), text, at, error.message());
  }
}

}  // namespace shardex::detail
