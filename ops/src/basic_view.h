#pragma once

#include <cstdint>
#include <vector>

#include "shardex/array.h"
#include "shardex/layout.h"

namespace shardex::detail {

/// The normal form of a basic index or a transpose, with everything in range.
struct BasicView {
  static constexpr int inserted = -1;

  /// An axis of the view: a progression along an axis of the source, or a new one of length 1.
  struct Axis {
    int source = inserted;
    std::int64_t length = 1;
    std::int64_t start = 0;
    std::int64_t step = 1;
  };
  /// An axis of the source that is fixed at one entry.
  struct Pick {
    int source;
    std::int64_t at;
  };

  std::vector<Axis> axes;
  std::vector<Pick> picks;

  /// Gives `shape` exactly `ndim` axes, by adding or dropping leading ones of length 1.
  static BasicView padded(const Shape& shape, int ndim);
  /// This view, then a transpose.
  [[nodiscard]] BasicView transposed(const std::vector<int>& order) const;
  [[nodiscard]] Shape shape() const;
};

[[nodiscard]] Array view_of(const Array& array, const BasicView& view);
[[nodiscard]] Layout view_of(const Layout& layout, const BasicView& view);
/// The view of one piece, which covers the box `from` of the source and `to` of the view.
[[nodiscard]] Array view_of(const Array& piece, const BasicView& view, const Box& from,
                            const Box& to);

}  // namespace shardex::detail
