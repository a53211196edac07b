#include "ops/src/index/range_check.h"

#include "mesh/src/geometry.h"
#include "ops/src/array/access.h"
#include "ops/src/array/views.h"
#include "ops/src/index/numbers.h"
#include "ops/src/index/resolver.h"

namespace shardex::detail {

RangeCheck::RangeCheck(const Array& positions, int source_axis, std::int64_t length)
    : distinct_(unbroadcast(positions)),
      source_axis_(source_axis),
      length_(length),
      found_(Backend::of(distinct_).find_outside(distinct_, length)) {}

void RangeCheck::finish(std::string_view operation) const {
  if (const std::int64_t number = found_.get(); number >= 0) {
    const Array element = window(distinct_, Chunks(distinct_.shape(), 1)[number]);
    out_of_range<Numbers>(operation, to_string(element.item()), source_axis_, length_);
  }
}

Array RangeCheck::as_checked(const Array& part) const {
  if (part.dtype() != DType::int64 || found_.get() != Backend::none_negative) return part;
  return ArrayAccess::view(part, part.data(), part.shape(), part.strides(), DType::uint64);
}

}  // namespace shardex::detail
