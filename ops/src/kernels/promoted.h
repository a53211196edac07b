#pragma once

#include "ops/src/kernels/arithmetic.h"
#include "ops/src/kernels/cast_warnings.h"

/// One step of `np.add.at` with a term of another dtype than its target.
namespace shardex::detail {

/// True where `T` promotes to `Term`, and for few other pairs, which saves compiling the rest.
template <class T, class Term>
inline constexpr bool may_promote_v =
    !std::is_same_v<T, Term> &&
    (is_bool_v<T> ||
     (is_inexact_v<Term> && sizeof(Term) + (std::is_integral_v<T> ? 1 : 0) > sizeof(T)));

/// Returns the warnings of the cast back.
template <class T, class Term>
SHARDEX_HOST_DEVICE int add_promoted(T& target, Term term) {
  const Term sum = add(convert<Term>(target), term);
  target = convert<T>(sum);
  return cast_warnings<T>(sum);
}

}  // namespace shardex::detail
