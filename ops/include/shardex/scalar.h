#pragma once

#include <complex>
#include <cstdint>
#include <string>
#include <type_traits>
#include <variant>

#include "shardex/dtype.h"

namespace shardex {

/// A number with no dtype of its own, like Python's: it adapts to the array that it meets.
class Scalar {
 public:
  /// `std::uint64_t` is held only for integers past the range of `std::int64_t`.
  using Value = std::variant<bool, std::int64_t, std::uint64_t, double, std::complex<double>>;

  template <Number T>
  Scalar(T number) {
    if constexpr (std::is_same_v<T, bool>) {
      value_ = number;
    } else if constexpr (std::is_unsigned_v<T>) {
      const auto as_signed = static_cast<std::int64_t>(number);
      value_ = as_signed < 0 ? Value(static_cast<std::uint64_t>(number)) : Value(as_signed);
    } else if constexpr (std::is_integral_v<T>) {
      value_ = static_cast<std::int64_t>(number);
    } else if constexpr (std::is_floating_point_v<T>) {
      value_ = static_cast<double>(number);
    } else {
      value_ = std::complex<double>(number);
    }
  }

  [[nodiscard]] const Value& value() const { return value_; }
  /// bool, int64, uint64, float64 or complex128.
  [[nodiscard]] DType dtype() const;

  /// The number as a `T`. Throws if it is out of range, or complex where `T` is not.
  template <Number T>
  [[nodiscard]] T as() const {
    T result{};
    store(dtype_of<T>(), &result);
    return result;
  }

  bool operator==(const Scalar&) const = default;

 private:
  void store(DType dtype, void* element) const;

  Value value_;
};

[[nodiscard]] std::string to_string(const Scalar& number);

}  // namespace shardex
