#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "shardex/array.h"
#include "shardex/scalar.h"
#include "shardex/spec.h"

namespace shardex {

namespace detail {
struct OperandAccess;

/// Of two kinds of array that meet in an operator, the result is of the one with the higher number.
template <class T>
inline constexpr int precedence = 0;
template <>
inline constexpr int precedence<Array> = 1;
template <class T>
concept Data = (precedence<T> > 0);

/// What a tensor shares with all its views, also on ranks that hold no piece of it.
struct TensorOrigin {
  std::int64_t serial = 0;         ///< The same on every rank.
  std::shared_ptr<void> attached;  ///< For a binding to another language.
};

struct Scattering;

/// Where a tensor comes from.
struct ViewSteps {
  /// None for the tensors that a call makes for its own use.
  std::shared_ptr<TensorOrigin> origin;
  /// The indices that made this view, such as "[1:4][:, 2]", for the ranks to compare. It ends in a
  /// null.
  std::array<char, 48> text{};
  /// The strides that the whole array would have in NumPy. They decide whether a reshape is a view.
  /// Empty for row-major.
  Shape strides = {};
  /// Set only for a scattered view: see tensor_access.h.
  std::shared_ptr<const Scattering> scattering = {};
};
}  // namespace detail

/// A parameter that takes a number, an Array or a Tensor. Beside a Tensor, a number or an Array
/// counts as replicated, and must be the same on every rank. A Spec has no data, and serves only
/// for `infer`.
class Operand {
 public:
  template <Number T>
  Operand(T number) : Operand(Scalar(number)) {}
  Operand(const Scalar& number);
  Operand(const Array& array);
  Operand(Spec spec);

  [[nodiscard]] const Spec& spec() const { return spec_; }
  [[nodiscard]] DType dtype() const { return spec_.dtype(); }
  [[nodiscard]] const Shape& shape() const { return spec_.shape(); }
  [[nodiscard]] int ndim() const { return spec_.ndim(); }

 private:
  friend struct detail::OperandAccess;

  Spec spec_;
  std::optional<Scalar> number_;
  std::optional<Array> array_;   // A local array, or this rank's piece of a tensor.
  std::shared_ptr<void> world_;  // Of a tensor.
  detail::ViewSteps view_{};
};

/// A number's value; anything else's Spec.
[[nodiscard]] std::string to_string(const Operand& operand);

}  // namespace shardex
