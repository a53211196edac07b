#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "shardex/index.h"
#include "tests/support/support.h"

/// NumPy's indexing, element by element, sharing no code with the library's.
namespace shardex::testing {

/// For each element of `x[index]` in row-major order, the row-major number of its source.
struct Selection {
  Shape shape;
  std::vector<std::int64_t> sources;
};

/// An index whose arrays are at hand, so that they can be placed in any way.
using Item = std::variant<std::int64_t, Slice, NewAxis, Ellipsis, Array>;
using Items = std::vector<Item>;

[[nodiscard]] Index make_index(const Items& items,
                               const std::function<Operand(const Array&)>& place = nullptr);

/// `items` must be a valid index.
[[nodiscard]] Selection naive_selection(const Shape& shape, const Items& items);
[[nodiscard]] Array naive_get(const Array& x, const Selection& selection);
/// A changed copy of `x`. `value` broadcasts to the selection, and unless added has its dtype.
[[nodiscard]] Array naive_set(const Array& x, const Selection& selection, const Array& value,
                              bool accumulate);

/// For each element of `to`, the number of the element of `from` that is broadcast to it.
[[nodiscard]] std::vector<std::int64_t> broadcast_sources(const Shape& from, const Shape& to);
[[nodiscard]] Shape coordinates_of(std::int64_t number, const Shape& shape);

}  // namespace shardex::testing
