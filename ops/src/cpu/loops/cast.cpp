#include "ops/src/cpu/loops/loops.h"
#include "ops/src/kernels/element.h"

namespace shardex::detail::cpu {
namespace {

template <class From, class To>
void cast(const void* from, void* to, std::int64_t count) {
  SHARDEX_INDEPENDENT
  for (std::int64_t j = 0; j < count; ++j) {
    static_cast<To*>(to)[j] = convert<To>(static_cast<const From*>(from)[j]);
  }
}

}  // namespace

CastLoop cast_loop(DType from, DType to) {
  return dispatch_dtype(from, [&]<class From>(From) {
    return dispatch_dtype(to, [&]<class To>(To) -> CastLoop {
      if constexpr (std::is_same_v<From, float> || std::is_same_v<To, float>) {
        return float_cast_loop(from, to);
      } else if constexpr (std::is_integral_v<From> && std::is_integral_v<To>) {
        return cast<From, std::make_unsigned_t<To>>;
      } else {
        return cast<From, To>;
      }
    });
  });
}

}  // namespace shardex::detail::cpu
