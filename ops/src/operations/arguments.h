#pragma once

#include <optional>
#include <vector>

#include "ops/src/operations/array_engine.h"
#include "ops/src/operations/operation.h"

/// What the rows of the table have in common.
namespace shardex::detail {

inline constexpr Parameter first_operand{"x"};
inline constexpr Parameter any_axis{"axis", Parameter::Kind::axes, "None"};
inline constexpr Parameter any_dtype{"dtype", Parameter::Kind::dtype, "None"};

/// Distinct axes among `ndim`, counted from the first. None is all of them.
[[nodiscard]] std::vector<int> axes_in(const Engine& engine, const Axes& axes, int ndim);
/// The same where exactly one is expected.
[[nodiscard]] int axis_in(const Engine& engine, const Axes& axes, int ndim);
/// Throws for a negative one. `what` is its name in the message.
void require_lengths(Engine& engine, std::string_view what, const SymbolicShape& lengths);
void require_gradient(Engine& engine, const Variable& grad, const SymbolicShape& shape);

[[nodiscard]] Length size_of(const SymbolicShape& shape);
/// The view that changes nothing.
[[nodiscard]] SymbolicView whole_view(const SymbolicShape& shape);
/// That of `length` entries of one axis.
[[nodiscard]] SymbolicView window_view(const SymbolicShape& shape, int axis, const Length& start,
                                       const Length& length);
/// Without ascending axes of length 1, and with new ones at those places.
[[nodiscard]] SymbolicView dropping_view(const SymbolicShape& shape, const std::vector<int>& axes);
[[nodiscard]] SymbolicView inserting_view(const SymbolicShape& shape, const std::vector<int>& axes);

[[nodiscard]] Variable transposed(Engine& engine, const Variable& x, const std::vector<int>& order);
[[nodiscard]] Variable as_dtype(Engine& engine, const Variable& x, DType dtype);

/// An operand and one of its axes. For NumPy's `axis=None` that is all of it as one axis.
struct Along {
  Along(Engine& engine, const Variable& operand, const Axes& given);

  Variable x;
  int axis = 0;

  [[nodiscard]] const Length& length() const { return x.shape[axis]; }
};

}  // namespace shardex::detail
