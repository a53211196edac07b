#pragma once

#include <span>

#include "ops/src/array/basic_view.h"
#include "shardex/operand.h"

namespace shardex::detail {

/// Adds `view`, of a tensor of `shape`, to the text: "[1:4]" may become "[1:4][:, 2]". A view that
/// changes nothing adds nothing, so `x[...]` reads like `x`. If the text gets too long, the earlier
/// steps are replaced by their hash.
[[nodiscard]] ViewSteps with_step(const ViewSteps& steps, const BasicView& view,
                                  const Shape& shape);
/// The same for a step that is no basic view, and whose result has these strides.
[[nodiscard]] ViewSteps with_step(const ViewSteps& steps, std::string_view name, Shape strides);
/// The strides that the whole array would have in NumPy.
[[nodiscard]] Shape strides_of(const ViewSteps& steps, const Shape& shape);
/// For a result of `ndim` axes that is computed from `operands`. NumPy gives such a result the
/// memory order of its operands, so `x.T + 1` is column-major. That order is not tracked: unless it
/// is row-major, the strides are 0, for which every reshape counts as a view.
[[nodiscard]] ViewSteps computed_from(std::span<const Operand> operands, int ndim);

}  // namespace shardex::detail
