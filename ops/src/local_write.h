#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "ops/src/backend.h"
#include "ops/src/resolve.h"

/// Writing to one array. The distributed writes run these on their pieces.
namespace shardex::detail {

struct WriteMode {
  std::string_view operation;
  bool accumulate = false;
  /// The value must have the shape of the selection, as a gradient must.
  bool exact = false;
};

/// A number as a 0-D array of the target's dtype, and any other value as it is.
[[nodiscard]] Operand typed_value(const WriteMode& mode, const Operand& value, DType dtype);

/// Throws unless a value of `shape` can be written to a `selection`, given in selection order.
/// Returns the view that gives it the selection's axes, of the same lengths or 1.
[[nodiscard]] BasicView arrange_value(const WriteMode& mode, const Resolved& index,
                                      const Shape& shape, const Shape& selection);
/// The same if the value is one row, to be stored wherever a lone mask is true. That needs no
/// count.
[[nodiscard]] std::optional<BasicView> arrange_row(const WriteMode& mode, const Resolved& index,
                                                   const Shape& shape);
/// The shape that a lone mask selects, in selection order.
[[nodiscard]] Shape masked_shape(const Resolved& index, std::int64_t count);
/// NumPy refuses a value of several axes for `x[mask]` when the mask covers all of `x`.
void check_mask_value(const WriteMode& mode, const Index& index, int ndim, const Shape& shape);

/// A write for which everything is allocated, and copied if it overlaps the target. Nothing has
/// been written yet, and calling it cannot fail.
using Commit = std::function<void()>;

// In all of these the value has the target's dtype and device, and the shape of the selection.

[[nodiscard]] Commit prepare_whole(const Array& target, const Array& value, bool accumulate);
/// `value` may have any lengths on the axes of the mask; its first row is stored.
[[nodiscard]] Commit prepare_fill(const Array& target, const Array& mask, const Array& value);
[[nodiscard]] Commit prepare_masked(const Array& target, CountedMask mask, const Array& value,
                                    bool accumulate);
[[nodiscard]] Commit prepare_put(const Array& target, std::vector<Array> positions,
                                 const Array& value, bool accumulate);
/// Row `j` of `value` goes to row `j` of `target`, which has positions.
[[nodiscard]] Commit prepare_scatter(const Rows& target, Rows value, bool accumulate);

/// `x[index] = value`, for local operands.
void write(const WriteMode& mode, const Array& x, const Index& index, const Operand& value);

}  // namespace shardex::detail
