// Highway compiles this file once for each instruction set, and the compiler vectorises the
// arithmetic that the host shares with the GPU.

#include "ops/src/cpu/loops/lookahead.h"
#include "ops/src/cpu/loops/loops.h"
#include "ops/src/kernels/arithmetic.h"
#include "ops/src/kernels/cast_warnings.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/src/cpu/loops/simd_math.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace shardex::detail::cpu::HWY_NAMESPACE {

// Where signed and unsigned integers give the same bits, they share a loop.
template <class T>
using Signless = typename std::conditional_t<std::is_integral_v<T>, std::make_unsigned<T>,
                                             std::type_identity<T>>::type;

template <class From, class To>
int cast(const void* from, void* to, std::int64_t count) {
  const auto* source = static_cast<const From*>(from);
  SHARDEX_INDEPENDENT
  for (std::int64_t j = 0; j < count; ++j) static_cast<To*>(to)[j] = convert<To>(source[j]);
  // A loop of its own is vectorised even where the conversion is not.
  int warnings = 0;
  for (std::int64_t j = 0; j < count; ++j) warnings |= cast_warnings<To>(source[j]);
  return warnings;
}

template <BinaryOp op, class T>
void binary(const void* a, const void* b, void* to, std::int64_t count) {
  SHARDEX_INDEPENDENT
  for (std::int64_t j = 0; j < count; ++j) {
    static_cast<BinaryResult<op, T>*>(to)[j] =
        apply<op>(static_cast<const T*>(a)[j], static_cast<const T*>(b)[j]);
  }
}

// `fold_terms`, with the loop over the terms outside so that the inner loops vectorise.
template <class T>
void average(const void* from, std::int64_t terms, std::int64_t stride, void* to,
             std::int64_t count) {
  constexpr std::int64_t block = 256;
  decltype(widen(T{})) sums[block];
  std::uint32_t same[block];
  for (std::int64_t start = 0; start < count; start += block) {
    const T* first = static_cast<const T*>(from) + start;
    const std::int64_t length = HWY_MIN(block, count - start);
    for (std::int64_t j = 0; j < length; ++j) {
      sums[j] = widen(first[j]);
      same[j] = 1;
    }
    for (std::int64_t k = 1; k < terms; ++k) {
      for (std::int64_t j = 0; j < length; ++j) {
        sums[j] = add(sums[j], widen(first[k * stride + j]));
        same[j] &= same_bits(first[j], first[k * stride + j]);
      }
    }
    SHARDEX_INDEPENDENT
    for (std::int64_t j = 0; j < length; ++j) {
      const T mean = convert<T>(divide(sums[j], terms));
      static_cast<T*>(to)[start + j] = choose(same[j] != 0, first[j], mean);
    }
  }
}

template <class T>
void add_units(const Side& from_side, const Side& to_side, std::int64_t count, std::int64_t unit) {
  const Side from = from_side;
  const Side to = to_side;
  if (unit == sizeof(T)) {
    for_each_store(to, count, [&](std::int64_t j) {
      T& sum = *reinterpret_cast<T*>(to[j]);
      sum = add(sum, *reinterpret_cast<const T*>(from[j]));
    });
    return;
  }
  const Lookahead lookahead(to, count, unit);
  for (std::int64_t j = 0; j < count; ++j) {
    lookahead.reach(j);
    binary<BinaryOp::add, T>(to[j], from[j], to[j], unit / sizeof(T));
  }
}

CastLoop choose_cast(DType from, DType to) {
  if (from == DType::float32) {
    return dispatch_dtype(to, []<class To>(To) -> CastLoop { return cast<float, To>; });
  }
  if (from == DType::float64) {
    return dispatch_dtype(to, []<class To>(To) -> CastLoop { return cast<double, To>; });
  }
  return dispatch_dtype(from, []<class From>(From) -> CastLoop { return cast<From, float>; });
}

BinaryLoop choose_binary(BinaryOp op, DType dtype) {
  return dispatch_op(op, [&]<BinaryOp chosen>(std::integral_constant<BinaryOp, chosen>) {
    return dispatch_dtype(dtype, []<class T>(T) -> BinaryLoop {
      if constexpr (!applies_to<chosen, T>) {
        return nullptr;
      } else if constexpr (chosen == BinaryOp::less || chosen == BinaryOp::less_equal) {
        return binary<chosen, T>;
      } else {
        return binary<chosen, Signless<T>>;
      }
    });
  });
}

AverageLoop choose_average(DType dtype) {
  return dispatch_dtype(dtype, []<class T>(T) -> AverageLoop {
    if constexpr (is_inexact_v<T>) {
      return average<T>;
    } else {
      return nullptr;
    }
  });
}

MoveLoop choose_add(DType dtype) {
  return dispatch_dtype(dtype, []<class T>(T) -> MoveLoop { return add_units<Signless<T>>; });
}

}  // namespace shardex::detail::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shardex::detail::cpu {

HWY_EXPORT(choose_cast);
HWY_EXPORT(choose_binary);
HWY_EXPORT(choose_average);
HWY_EXPORT(choose_add);

CastLoop float_cast_loop(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(choose_cast)(from, to);
}

BinaryLoop binary_loop(BinaryOp op, DType dtype) {
  return HWY_DYNAMIC_DISPATCH(choose_binary)(op, dtype);
}

AverageLoop average_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_average)(dtype); }

MoveLoop add_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(choose_add)(dtype); }

}  // namespace shardex::detail::cpu
#endif
