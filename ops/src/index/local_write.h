#pragma once

#include <string_view>
#include <vector>

#include "ops/src/index/positions.h"
#include "ops/src/index/resolve.h"

/// Writing to one array. The distributed writes run these on their pieces.
namespace shardex::detail {

struct WriteMode {
  std::string_view operation;
  bool accumulate = false;
  /// The value is a gradient: it must have the shape of the selection, and short floats add up in
  /// float32.
  bool exact = false;
};

/// The dtype that a value is given before it is written: the target's, unless the value is added
/// and casting it first could give another sum than `np.add.at` does.
[[nodiscard]] DType written_dtype(const WriteMode& mode, DType target, DType value);
/// A number as a 0-D array, for a target of `dtype`, and any other value as it is.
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
/// NumPy usually drops a value's leading axes of length 1. It does not in `x[i, j] = value`, or for
/// a mask over all of `x`, and this throws in those cases.
void check_value_axes(const WriteMode& mode, const Index& index, int ndim, DType dtype,
                      const Shape& shape);

/// Whether all terms of an element of `dtype` add up in float32, and are rounded once.
[[nodiscard]] bool rounds_once(const WriteMode& mode, DType dtype);

// In all of these the value has the `written_dtype`, the target's device, and the shape of the
// selection. It may overlap the target, and so may a mask, but positions may not.

void add_whole_write(Schedule& schedule, const WriteMode& mode, const Array& target,
                     const Array& value);
/// `value` may have any lengths on the axes of the mask; its first row is stored.
void add_fill(Schedule& schedule, const Array& target, const Array& mask, const Array& value);
void add_masked_write(Schedule& schedule, const WriteMode& mode, const Array& target,
                      CountedMask mask, const Array& value);
/// Row `j` of `value`, or the one that `from` names, goes to the row of `target` that `to` names.
/// Work on the positions alone goes to `routing`: `schedule` itself, if they get their values
/// there.
void add_scatter(Schedule& schedule, const WriteMode& mode, Rows target, Locator to, Rows value,
                 std::optional<Locator> from = {}, Schedule& routing = Schedule::immediate());
/// `target[positions...] = value`, where they may overlap after all.
void add_put(Schedule& schedule, const WriteMode& mode, const Array& target,
             std::vector<Array> positions, const Array& value);

/// `x[index] = value`, for local operands.
void write(const WriteMode& mode, const Array& x, const Index& index, const Operand& value);

}  // namespace shardex::detail
