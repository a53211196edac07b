#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "shardex/shape.h"

/// Who owns each element of an axis, where an owner may have any number of stretches. What repeats
/// is kept as a count, so that nothing here takes longer for a million repeats than for two.
namespace shardex::detail {

/// Elements of one owner, or else `count` repeats of `pattern`.
struct Stripe {
  std::int64_t length = 0;  ///< Of one repeat.
  std::int64_t owner = 0;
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
/// For one length. Each element has the owner `in_a * ways + in_b`.
[[nodiscard]] Stripes overlaid(const Stripes& a, const Stripes& b, std::int64_t ways);
/// How many elements have the same owner in both. Owners are less than `ways`.
[[nodiscard]] std::int64_t count_alike(const Stripes& a, const Stripes& b, std::int64_t ways);

[[nodiscard]] std::int64_t owner_at(const Stripes& stripes, std::int64_t element);
/// How many elements before `end` are those of `owner`.
[[nodiscard]] std::int64_t owned_before(const Stripes& stripes, std::int64_t owner,
                                        std::int64_t end);
/// Which element is the one that has `number` of the same owner before it.
[[nodiscard]] std::int64_t owned_element(const Stripes& stripes, std::int64_t owner,
                                         std::int64_t number);
/// How many elements each of `ways` owners has.
[[nodiscard]] Shape owned_counts(const Stripes& stripes, std::int64_t ways);
/// Whether what a slice takes from each owner is evenly spaced among that owner's elements.
[[nodiscard]] bool keeps_strides(const Stripes& stripes, std::int64_t ways, std::int64_t start,
                                 std::int64_t step, std::int64_t count);

/// How many leading stripes make one segment: none repeats, and both `owner / ways` and
/// `owner % ways` only rise or only fall.
[[nodiscard]] std::size_t segment_size(std::span<const Stripe> stripes, std::int64_t ways = 1);

/// Calls `visit(start, length)` for each stretch of `owner`, in order.
void for_each_stretch(const Stripes& stripes, std::int64_t owner,
                      const std::function<void(std::int64_t, std::int64_t)>& visit);

}  // namespace shardex::detail
