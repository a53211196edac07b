#include "ops/src/operations/arguments.h"

#include <algorithm>
#include <numeric>

#include "mesh/src/text.h"

namespace shardex::detail {

std::vector<int> axes_in(const Engine& engine, const Axes& axes, int ndim) {
  if (!axes.list) return with_first({}, ndim);
  std::vector<int> result;
  for (const int axis : *axes.list) {
    if (axis < -ndim || axis >= ndim) {
      engine.refuse(
          ErrorKind::index, "axis {} is out of range for {} axes; {}", axis, ndim,
          ndim == 0 ? "no axis is valid" : fmt::format("expected {} to {}", -ndim, ndim - 1));
    }
    result.push_back(axis < 0 ? axis + ndim : axis);
    if (std::ranges::count(result, result.back()) > 1) {
      engine.refuse(ErrorKind::value, "got axis {} twice; expected distinct axes", result.back());
    }
  }
  return result;
}

int axis_in(const Engine& engine, const Axes& axes, int ndim) {
  if (!axes.list || axes.list->size() != 1) {
    engine.refuse(ErrorKind::type, "got {} as the axis; expected one integer",
                  axes.list ? fmt::format("[{:.80}]", join(*axes.list, ", ")) : "None");
  }
  return axes_in(engine, axes, ndim).front();
}

void require_lengths(Engine& engine, std::string_view what, const SymbolicShape& lengths) {
  for (const Length& length : lengths) {
    if (engine.require(length >= 0)) continue;
    engine.refuse(ErrorKind::value, "got the {} {}; expected 0 or more", what, to_string(length));
  }
}

void require_gradient(Engine& engine, const Variable& grad, const SymbolicShape& shape) {
  if (grad.shape == shape) return;
  engine.refuse(ErrorKind::value, "got a gradient of shape {}; expected the result's, {}",
                to_string(grad.shape), to_string(shape));
}

Length size_of(const SymbolicShape& shape) {
  if (std::ranges::count(shape, Length(0)) > 0) return 0;
  return std::accumulate(shape.begin(), shape.end(), Length(1), std::multiplies());
}

SymbolicView whole_view(const SymbolicShape& shape) {
  return SymbolicView::padded(shape, static_cast<int>(shape.size()));
}

SymbolicView window_view(const SymbolicShape& shape, int axis, const Length& start,
                         const Length& length) {
  SymbolicView view = whole_view(shape);
  view.axes[axis] = {axis, length, length == 0 ? 0 : start};
  return view;
}

SymbolicView dropping_view(const SymbolicShape& shape, const std::vector<int>& axes) {
  SymbolicView view = whole_view(shape);
  for (const int axis : axes) {
    view.axes.erase(view.axes.begin() + axis - std::ssize(view.picks));
    view.picks.push_back({axis, 0});
  }
  return view;
}

SymbolicView inserting_view(const SymbolicShape& shape, const std::vector<int>& axes) {
  SymbolicView view = whole_view(shape);
  for (const int axis : axes) view.axes.emplace(view.axes.begin() + axis);
  (void)element_count(Shape(view.axes.size()));  // Refuses too many axes.
  return view;
}

Variable transposed(Engine& engine, const Variable& x, const std::vector<int>& order) {
  return engine.view(x, whole_view(x.shape).transposed(order));
}

Variable as_dtype(Engine& engine, const Variable& x, DType dtype) {
  return x.dtype == dtype ? x : engine.astype(x, dtype);
}

Along::Along(Engine& engine, const Variable& operand, const Axes& given) : x(operand) {
  if (given.list) {
    axis = axis_in(engine, given, x.ndim());
  } else if (x.ndim() != 1) {
    x = engine.reshape(x, {engine.tidy(size_of(x.shape))}, Sharing::if_strided);
  }
}

}  // namespace shardex::detail
