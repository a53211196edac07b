#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "ops/src/kernels/host_device.h"
#include "shardex/dtype.h"

/// The C++ type of each dtype, and NumPy's conversions between them.
namespace shardex::detail {

/// Any non-zero byte is true.
struct Bool {
  std::uint8_t byte;
};
/// With 3 bits of fraction it is e4m3fn, which has no infinity, and with 2 it is e5m2.
template <int fraction>
struct Float8 {
  static constexpr int fraction_bits = fraction;
  static constexpr std::uint32_t bias = fraction == 3 ? 7 : 15;
  /// What follows the largest number: NaN, or infinity.
  static constexpr std::uint32_t beyond = fraction == 3 ? 0x7f : 0x7c;
  static constexpr std::uint32_t nan = fraction == 3 ? 0x7f : 0x7e;

  std::uint8_t bits;
};
struct Half {
  std::uint16_t bits;
};
struct BFloat16 {
  std::uint16_t bits;
};
template <class Real>
struct Complex {
  Real real;
  Real imag;
};

template <class T>
inline constexpr bool is_bool_v = std::is_same_v<T, Bool>;
template <class T>
inline constexpr bool is_float8_v = std::is_same_v<T, Float8<3>> || std::is_same_v<T, Float8<2>>;
template <class T>
inline constexpr bool is_short_float_v =
    is_float8_v<T> || std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;
template <class T>
inline constexpr bool is_complex_v =
    std::is_same_v<T, Complex<float>> || std::is_same_v<T, Complex<double>>;
template <class T>
inline constexpr bool is_inexact_v =
    std::is_floating_point_v<T> || is_short_float_v<T> || is_complex_v<T>;

/// Calls `f(T{})` with the type of an integer dtype.
SHARDEX_DISPATCHER
decltype(auto) dispatch_integer(DType dtype, F&& f) {
  // clang-format off
  switch (dtype) {
    case DType::int8: return f(std::int8_t{});
    case DType::int16: return f(std::int16_t{});
    case DType::int32: return f(std::int32_t{});
    case DType::uint8: return f(std::uint8_t{});
    case DType::uint16: return f(std::uint16_t{});
    case DType::uint32: return f(std::uint32_t{});
    case DType::uint64: return f(std::uint64_t{});
    default: return f(std::int64_t{});
  }
  // clang-format on
}

/// Calls `f(T{})` with the type of any dtype.
SHARDEX_DISPATCHER
decltype(auto) dispatch_dtype(DType dtype, F&& f) {
  // clang-format off
  switch (dtype) {
    case DType::bool_: return f(Bool{});
    case DType::float8_e4m3fn: return f(Float8<3>{});
    case DType::float8_e5m2: return f(Float8<2>{});
    case DType::float16: return f(Half{});
    case DType::bfloat16: return f(BFloat16{});
    case DType::float32: return f(float{});
    case DType::float64: return f(double{});
    case DType::complex64: return f(Complex<float>{});
    case DType::complex128: return f(Complex<double>{});
    default: return dispatch_integer(dtype, f);
  }
  // clang-format on
}

/// Calls `f(std::integral_constant<int, size>{})` for an element size: 1, 2, 4, 8 or 16.
template <class F>
decltype(auto) dispatch_size(int size, F&& f) {
  // clang-format off
  switch (size) {
    case 1: return f(std::integral_constant<int, 1>{});
    case 2: return f(std::integral_constant<int, 2>{});
    case 4: return f(std::integral_constant<int, 4>{});
    case 8: return f(std::integral_constant<int, 8>{});
    default: return f(std::integral_constant<int, 16>{});
  }
  // clang-format on
}

/// `std::bit_cast`, which device code cannot call.
template <class To, class From>
SHARDEX_HOST_DEVICE To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

/// An element as a type that C++ computes with: bool for Bool, and float for the short floats.
template <class T>
SHARDEX_HOST_DEVICE T widen(T x) {
  return x;
}
SHARDEX_HOST_DEVICE bool widen(Bool x) { return x.byte != 0; }
SHARDEX_HOST_DEVICE float widen(BFloat16 x) { return bits_as<float>(std::uint32_t{x.bits} << 16); }
SHARDEX_HOST_DEVICE float widen(Half x) {
  const std::int32_t magnitude = x.bits & 0x7fff;
  const std::uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  const std::uint32_t normal = (magnitude << 13) + (rebias << 23);
  const auto subnormal = bits_as<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const std::uint32_t sign = (x.bits & 0x8000U) << 16;
  return bits_as<float>(sign | (magnitude < 0x400 ? subnormal : normal));
}

template <int fraction>
SHARDEX_HOST_DEVICE float widen(Float8<fraction> x) {
  using T = Float8<fraction>;
  constexpr float smallest = 1.0F / (1 << (T::bias - 1 + fraction));
  const std::uint32_t magnitude = x.bits & 0x7fU;
  const std::uint32_t normal = (magnitude << (23 - fraction)) + ((127 - T::bias) << 23);
  const auto subnormal = bits_as<std::uint32_t>(static_cast<float>(x.bits & 0x7f) * smallest);
  const std::uint32_t special = magnitude == 0x7c ? 0x7f800000 : 0x7fc00000;
  const std::uint32_t finite = magnitude < 1U << fraction ? subnormal : normal;
  return bits_as<float>((x.bits & 0x80U) << 24 | (magnitude < T::beyond ? finite : special));
}

/// Rounds a float or a double once, to nearest even. A NaN keeps the top of its payload.
template <class Float>
SHARDEX_HOST_DEVICE Half to_half(Float x) {
  using Bits = std::conditional_t<sizeof(Float) == 4, std::uint32_t, std::uint64_t>;
  constexpr int fraction = sizeof(Float) == 4 ? 23 : 52;
  constexpr Bits bias = sizeof(Float) == 4 ? 127 : 1023;
  constexpr int dropped = fraction - 10;
  const Bits bits = bits_as<Bits>(x);
  const Bits magnitude = bits & (~Bits{0} >> 1);

  // Adding a number whose last place is worth 2^-24 rounds to a subnormal half.
  constexpr Bits aligner = (bias + fraction - 24) << fraction;
  const Bits subnormal =
      bits_as<Bits>(bits_as<Float>(magnitude) + bits_as<Float>(aligner)) - aligner;
  const Bits rounding = (Bits{1} << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1);
  const Bits normal = (magnitude - ((bias - 15) << fraction) + rounding) >> dropped;
  const Bits payload = (magnitude >> dropped) & 0x3ff;

  Bits result = magnitude < (bias - 14) << fraction ? subnormal : normal;
  result = magnitude >= (bias + 16) << fraction ? 0x7c00 : result;
  result = magnitude > (2 * bias + 1) << fraction ? 0x7c00 | payload | (payload == 0) : result;
  return {static_cast<std::uint16_t>(result | ((bits >> (8 * sizeof(Bits) - 16)) & 0x8000))};
}

/// Rounds to nearest even. A NaN becomes the quiet one of its sign.
SHARDEX_HOST_DEVICE BFloat16 to_bfloat16(float x) {
  const auto bits = bits_as<std::uint32_t>(x);
  const std::uint32_t rounded = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
  return {static_cast<std::uint16_t>(is_nan ? ((bits >> 16) & 0x8000) | 0x7fc0 : rounded)};
}

/// The same, in the way of `to_half`.
template <class T>
SHARDEX_HOST_DEVICE T to_float8(float x) {
  constexpr int dropped = 23 - T::fraction_bits;
  const auto bits = bits_as<std::uint32_t>(x);
  const std::uint32_t magnitude = bits & 0x7fffffff;
  constexpr std::uint32_t aligner = (128 - T::bias + dropped) << 23;
  const std::uint32_t subnormal =
      bits_as<std::uint32_t>(bits_as<float>(magnitude) + bits_as<float>(aligner)) - aligner;
  const std::uint32_t rounding = (1U << (dropped - 1)) - 1 + ((magnitude >> dropped) & 1);
  const std::uint32_t normal = (magnitude - ((127 - T::bias) << 23) + rounding) >> dropped;

  std::uint32_t result = magnitude < (128 - T::bias) << 23 ? subnormal : normal;
  result = result < T::beyond ? result : T::beyond;
  result = magnitude > 0x7f800000 ? T::nan : result;
  return {static_cast<std::uint8_t>(result | ((bits >> 24) & 0x80))};
}

/// A number cut to a float, with the last bit kept set if any was dropped. Rounding that to a short
/// float gives what rounding the number itself would.
template <class From>
SHARDEX_HOST_DEVICE float to_odd_float(From x) {
  if constexpr (std::is_same_v<From, float> || sizeof(From) <= 2) {
    return static_cast<float>(x);
  } else {
    if constexpr (std::is_integral_v<From> && sizeof(From) == 8) {
      // The same for the last 11 bits, where a double would drop some of them.
      const bool is_large = (x >> 53) + 1 != 0 && (x >> 53) != 0;
      const From low = is_large ? 0x7ff : 0;
      x = (x | ((x & low) + low)) & ~low;
    }
    // 12 bits of fraction are enough, and a float holds them even among bfloat16's subnormals.
    constexpr std::uint64_t dropped = (std::uint64_t{1} << 40) - 1;
    const auto bits = bits_as<std::uint64_t>(static_cast<double>(x));
    return static_cast<float>(bits_as<double>((bits | ((bits & dropped) + dropped)) & ~dropped));
  }
}

/// Drops the fraction. C++ leaves NaN and numbers out of range undefined; here they give what
/// x86's scalar instructions do, and so what NumPy does there.
template <class Integer, class Float>
SHARDEX_HOST_DEVICE Integer to_integer(Float x) {
  if constexpr (std::is_same_v<Integer, std::uint64_t>) {
    constexpr Float middle = 0x1p63;
    return x >= middle ? to_integer<std::int64_t>(x - middle) ^ (Integer{1} << 63)
                       : to_integer<std::int64_t>(x);
  } else {
    constexpr bool wide = sizeof(Integer) == 8 || std::is_same_v<Integer, std::uint32_t>;
    using Signed = std::conditional_t<wide, std::int64_t, std::int32_t>;
    constexpr Float limit = wide ? 0x1p63 : 0x1p31;
    const Float held = std::fabs(x) < limit ? x : -limit;
    return static_cast<Integer>(static_cast<Signed>(held));
  }
}

/// NumPy's `astype`, with ml_dtypes for bfloat16 and the 8-bit floats.
template <class To, class From>
SHARDEX_HOST_DEVICE To convert(From x) {
  if constexpr (std::is_same_v<To, From>) {
    return x;
  } else if constexpr (is_bool_v<From>) {
    return convert<To>(x.byte != 0 ? 1 : 0);  // An int vectorises better than a bool.
  } else if constexpr (is_short_float_v<From>) {
    return convert<To>(widen(x));
  } else if constexpr (is_complex_v<To>) {
    using Real = decltype(To::real);
    if constexpr (is_complex_v<From>) {
      return {static_cast<Real>(x.real), static_cast<Real>(x.imag)};
    } else {
      return {static_cast<Real>(x), 0};
    }
  } else if constexpr (is_complex_v<From> && is_bool_v<To>) {
    return {static_cast<std::uint8_t>((x.real != 0) | (x.imag != 0))};
  } else if constexpr (is_complex_v<From>) {
    return convert<To>(x.real);
  } else if constexpr (is_bool_v<To>) {
    return {static_cast<std::uint8_t>(x != 0)};
  } else if constexpr (std::is_same_v<To, Half> && std::is_same_v<From, double>) {
    return to_half(x);
  } else if constexpr (std::is_same_v<To, Half>) {
    return to_half(static_cast<float>(x));
  } else if constexpr (std::is_same_v<To, BFloat16>) {
    return to_bfloat16(to_odd_float(x));
  } else if constexpr (is_float8_v<To> && std::is_same_v<From, double>) {
    return to_float8<To>(to_odd_float(x));
  } else if constexpr (is_float8_v<To>) {
    return to_float8<To>(static_cast<float>(x));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    return to_integer<To>(x);
  } else {
    return static_cast<To>(x);  // NOLINT(bugprone-signed-char-misuse): int8 is a number.
  }
}

}  // namespace shardex::detail
