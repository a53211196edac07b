#include "tests/support/paddle_cases.h"

namespace shardex::testing {

PaddleCase random_window(Random& random, const Shape& shape, bool strided,
                         const std::function<Operand(const Array&)>& place) {
  const int ndim = static_cast<int>(shape.size());
  std::vector<int> order;
  for (int axis = 0; axis < ndim; ++axis) {
    if (random.chance(0.7)) order.insert(order.begin() + random.between(0, order.size()), axis);
  }
  PaddleCase result{.items = Items(ndim, all)};
  paddle::SliceAttributes& read = result.read;
  Shape starts, ends, steps;
  for (const int axis : order) {
    const std::int64_t length = shape[axis];
    read.axes.push_back(random.chance(0.3) ? axis - ndim : axis);
    read.infer_flags.push_back(random.pick({1, 1, -1}));
    if (length > 0 && random.chance(0.25)) {
      const std::int64_t at = random.between(-length, length - 1);
      starts.push_back(at);
      ends.push_back(at == -1 ? INT32_MAX : at + 1);
      steps.push_back(1);
      read.decrease_axis.push_back(axis);
      result.items[axis] = at;
      continue;
    }
    for (Shape* bounds : {&starts, &ends}) {
      bounds->push_back(random.chance(0.25) ? random.pick({INT32_MIN, INT32_MAX})
                                            : random.between(-length - 2, length + 2));
    }
    steps.push_back(strided ? random.pick({-3, -2, -1, 1, 2, 3}) : 1);
    if ((starts.back() > ends.back()) == (steps.back() > 0) && random.chance(0.8)) {
      std::swap(starts.back(), ends.back());
    }
    result.items[axis] = Slice{starts.back(), ends.back(), steps.back()};
  }
  const auto as_bounds = [&](const Shape& numbers) {
    if (random.chance(0.2)) return paddle::Bounds{place(Array::from(numbers))};
    paddle::Bounds bounds(numbers.begin(), numbers.end());
    for (std::size_t at = 0; at < numbers.size(); ++at) {
      if (!random.chance(0.2)) continue;
      bounds[at] = place(Array::full(Shape(random.between(0, 1), 1), numbers[at], DType::int32));
    }
    return bounds;
  };
  read.starts = as_bounds(starts);
  read.ends = as_bounds(ends);
  if (strided) read.strides = as_bounds(steps);
  result.write = {read.axes, read.starts, read.ends, read.strides, read.decrease_axis};
  return result;
}

}  // namespace shardex::testing
