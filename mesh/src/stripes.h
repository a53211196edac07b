#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "shardex/shape.h"

/// Who owns each element of an axis, where an owner may have any number of stretches. The owners 0
/// 0 1 0 0 1 2 are two stripes: 2 repeats of the pattern {2 elements of owner 0, 1 of owner 1}, and
/// 1 element of owner 2. Nothing here takes longer for a million repeats than for two.
namespace shardex::detail {

/// Elements of one owner, or else `count` repeats of `pattern`.
struct Stripe {
  std::int64_t length = 0;  ///< Of one repeat.
  std::int64_t owner = 0;   ///< 0 if it has a pattern.
  std::int64_t count = 1;
  std::vector<Stripe> pattern = {};

  [[nodiscard]] bool repeats() const { return !pattern.empty(); }
  [[nodiscard]] std::int64_t total() const { return length * count; }

  bool operator==(const Stripe&) const = default;
};
/// End to end. Only `append` adds to them.
using Stripes = std::vector<Stripe>;

/// Leaves out what is empty, unwraps a single repeat, and joins neighbours that are alike.
void append(Stripes& stripes, Stripe stripe);
[[nodiscard]] Stripe repeated(std::int64_t count, Stripes pattern);
[[nodiscard]] std::int64_t length_of(const Stripes& stripes);
[[nodiscard]] std::int64_t count_stretches(const Stripes& stripes);

/// With `replace(length, owner)` in place of each stretch.
[[nodiscard]] Stripes substituted(const Stripes& stripes,
                                  const std::function<Stripe(std::int64_t, std::int64_t)>& replace);
/// The `count` elements `start`, `start + step` and so on.
[[nodiscard]] Stripes sliced(const Stripes& stripes, std::int64_t start, std::int64_t step,
                             std::int64_t count);
/// The owners of two axes of one length, as pairs: an element that has owner 1 in `a` and owner 2
/// in `b` gets the owner `1 * ways + 2`.
[[nodiscard]] Stripes overlaid(const Stripes& a, const Stripes& b, std::int64_t ways);
/// How many elements have the same owner in both. Owners are less than `ways`.
[[nodiscard]] std::int64_t count_alike(const Stripes& a, const Stripes& b, std::int64_t ways);

[[nodiscard]] std::int64_t owner_at(const Stripes& stripes, std::int64_t element);
/// How many elements before `end` are those of `owner`.
[[nodiscard]] std::int64_t owned_before(const Stripes& stripes, std::int64_t owner,
                                        std::int64_t end);
/// Where the owner's element `number` lies on the axis. Among 0 0 1 0, element 2 of owner 0 is at
/// 3.
[[nodiscard]] std::int64_t owned_element(const Stripes& stripes, std::int64_t owner,
                                         std::int64_t number);
/// How many elements each of `ways` owners has.
[[nodiscard]] Shape owned_counts(const Stripes& stripes, std::int64_t ways);
/// Whether what a slice takes from each owner is evenly spaced among that owner's elements.
[[nodiscard]] bool keeps_strides(const Stripes& stripes, std::int64_t ways, std::int64_t start,
                                 std::int64_t step, std::int64_t count);

/// How many leading stripes make one segment, which is while their owners only rise or only fall: 3
/// for the owners 0 1 2 1 0. For stripes from `overlaid`, pass its `ways`, and both owners of the
/// pairs must do so. A stripe that repeats ends the segment.
[[nodiscard]] std::size_t segment_size(std::span<const Stripe> stripes, std::int64_t ways = 1);

/// Calls `visit(start, length)` for each stretch of `owner`, in order.
void for_each_stretch(const Stripes& stripes, std::int64_t owner,
                      const std::function<void(std::int64_t, std::int64_t)>& visit);

}  // namespace shardex::detail
