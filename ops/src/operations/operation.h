#pragma once

#include <array>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "ops/src/operations/engine.h"
#include "shardex/invocation.h"

/// The table of operations. The public functions, Python, the parser, inference and `explain` know
/// an operation by its row alone.
namespace shardex::detail {

class ArrayEngine;
struct Operation;

struct Parameter {
  enum class Kind {
    operand,   ///< Any expression.
    operands,  ///< A list of one or more.
    dtype,
    flag,   ///< True or False.
    word,   ///< Text in quotes.
    pairs,  ///< Lengths, as NumPy's `pad` takes them. They become one pair, or one for each axis.
    // As the last parameter, each of these takes all the remaining arguments.
    axes,     ///< Integers, or None.
    lengths,  ///< One integer or a list of them, which may have names.
  };

  std::string_view name = {};
  Kind kind = Kind::operand;
  std::string_view fallback = {};  ///< Its default, as text. Empty if it is required.
};

/// The arguments that are not operands, numbered among themselves: in `pad(x, 1, "edge")`, the
/// width is 0 and the mode is 1.
struct Constants {
  std::vector<Constant> values;

  template <class T>
  [[nodiscard]] const T& get(int number) const {
    return std::get<T>(values[number]);
  }
  /// One length counts as a list of one.
  [[nodiscard]] SymbolicShape lengths(int number) const;
  /// A dtype or its name. Nothing if it is None or left out.
  [[nodiscard]] std::optional<DType> dtype(std::size_t number) const;
};

/// An operation with its arguments.
template <class Value>
struct Arguments {
  const Operation& operation;
  std::vector<Value> operands = {};
  Constants constants = {};

  [[nodiscard]] const Value& operator[](std::size_t number) const { return operands[number]; }
};
using Given = Arguments<Variable>;

/// The gradient for one operand, in any layout. It may still have to be summed over the axes along
/// which the operand was broadcast, or be broadcast itself.
struct Gradient {
  std::size_t operand;
  Variable value;
};
using Gradients = std::vector<Gradient>;

struct Operation {
  enum class Syntax {
    function,  ///< Which is also a method of its first operand.
    prefix,
    infix,
    statement,  ///< It writes to an operand, and so is no part of an expression.
  };
  /// Python's, for an infix. Later ones bind more tightly.
  enum Precedence { comparison, bit_or, bit_xor, bit_and, sum, product };
  /// How its result may share the memory of its first operand, other than by `views`.
  enum class Aliasing { none, reshape, broadcast };

  std::string_view name;
  Syntax syntax = Syntax::function;
  int precedence = comparison;
  std::string_view attribute = {};  ///< Another way to call it, as in `x.T`.
  std::array<Parameter, 4> parameters = {};
  /// If it gives a tuple, what that holds. For messages.
  std::string_view tuple_of = {};
  Aliasing aliasing = Aliasing::none;

  /// What it is if all operands are single integers. It is folded over the arguments, and starts
  /// from 0 if there is only one.
  Length (*on_integers)(const Length&, const Length&) = nullptr;
  /// If each result is a basic view of the first operand: those views, in place of `run`.
  std::vector<SymbolicView> (*views)(Engine&, const SymbolicShape&, const Constants&) = nullptr;
  /// Checks the arguments, and gives the results in the engine's steps.
  Variables (*run)(Engine&, const Given&) = nullptr;
  /// From the gradient of each result, those of the operands. Null if it has none.
  Gradients (*gradient)(ArrayEngine&, const Given&, const Variables&) = nullptr;

  /// The `parameters` that it has.
  [[nodiscard]] std::span<const Parameter> signature() const;
  /// Whether it needs no other rank.
  [[nodiscard]] bool is_local() const {
    return views != nullptr || aliasing == Aliasing::broadcast;
  }
};

// The rows, by family.
[[nodiscard]] std::vector<Operation> elementwise_operations();
[[nodiscard]] std::vector<Operation> join_operations();
[[nodiscard]] std::vector<Operation> reduction_operations();
[[nodiscard]] std::vector<Operation> selection_operations();
[[nodiscard]] std::vector<Operation> shape_operations();

/// All of them, in order of name.
[[nodiscard]] std::span<const Operation> operations();
/// Null if there is none. Of two with one name, `on_integers` chooses.
[[nodiscard]] const Operation* find_operation(Operation::Syntax syntax, std::string_view name,
                                              bool on_integers = false);
[[nodiscard]] const Operation* find_attribute(std::string_view name);
/// The row that a public function means.
[[nodiscard]] const Operation& invoked(std::string_view name);

/// The same view, if all in it is a number.
[[nodiscard]] std::optional<BasicView> concrete_view(const SymbolicView& view);

/// For any content that has a dtype and a shape.
template <class Content>
[[nodiscard]] Variable variable_of(Content content) {
  return {content.dtype(), {content.shape().begin(), content.shape().end()}, std::move(content)};
}

/// The results of a row, from its `run` or its `views`. Errors get the name of the row.
[[nodiscard]] Variables run_row(Engine& engine, const Given& given);

/// Runs an operation on the contents that `engine` works with.
template <class Content>
[[nodiscard]] std::vector<Content> run_on(Engine& engine, const Arguments<Content>& arguments) {
  const Operation& operation = arguments.operation;
  engine.operation = operation.name;
  Given given{operation, {}, arguments.constants};
  for (const Content& operand : arguments.operands) given.operands.push_back(variable_of(operand));
  std::vector<Content> results;
  for (Variable& variable : run_row(engine, given)) {
    results.push_back(std::any_cast<Content>(std::move(variable.content)));
  }
  return results;
}

}  // namespace shardex::detail
