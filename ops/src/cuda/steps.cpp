#include "ops/src/cuda/steps.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <utility>

namespace shardex::detail::cuda {
namespace {

std::optional<Stride> in_words(Offsets<2> bytes, int width) {
  const std::int64_t from = bytes[0] / width;
  const std::int64_t to = bytes[1] / width;
  if (!std::in_range<std::int32_t>(from) || !std::in_range<std::int32_t>(to)) return std::nullopt;
  return Stride{static_cast<std::int32_t>(from), static_cast<std::int32_t>(to)};
}

// Makes the items vectors, if the target's runs are long enough for that.
void use_vectors(Job& job, std::span<const WalkAxis<2>> axes) {
  const int width = job.steps.width;
  const int looked_up = job.ends.to_positions != nullptr ? job.steps.row_axis : -1;
  std::int64_t run = 1;
  int axis = 0;
  for (; axis < axes.size() && axis != looked_up && axes[axis].strides[1] == run * width; ++axis) {
    run *= axes[axis].length;
  }
  if (width == vector_bytes || run * width < vector_bytes) return;

  std::uint64_t stride_bits = 0;
  for (const WalkAxis<2>& outer : axes.subspan(axis)) stride_bits |= outer.strides[1];
  job.run_words = static_cast<std::uint32_t>(run);
  job.run_vectors = Divisor::of(vectors_met(job.ends.to, stride_bits, run * width));
  job.items = job.items / job.run_words * job.run_vectors.value;
  const std::int64_t step = axes[0].strides[0] / width;
  const bool gathers = job.ends.from_positions != nullptr && job.steps.row_axis == 0;
  if (!gathers && Job::has_window(step)) job.step = static_cast<std::int8_t>(step);
}

}  // namespace

// The reciprocal, rounded up to 33 bits, of which the top one is left to `quotient`.
Divisor Divisor::of(std::int64_t value) {
  const auto divisor = static_cast<std::uint64_t>(value);
  const std::uint64_t factor =
      (std::uint64_t{1} << (32 + std::bit_width(divisor - 1))) / divisor + 1;
  return {static_cast<std::uint32_t>(divisor), static_cast<std::uint32_t>(factor)};
}

std::optional<Steps> Steps::of(std::span<const WalkAxis<2>> axes, int row_axis, int width) {
  if (axes.size() > most_axes + 1) return std::nullopt;
  Steps steps{.width = static_cast<std::int8_t>(width),
              .ndim = static_cast<std::int8_t>(axes.size() - 1),
              .row_axis = static_cast<std::int8_t>(row_axis)};
  for (int axis = 0; axis < axes.size(); ++axis) {
    std::optional<Stride> stride = in_words(axes[axis].strides, width);
    if (!stride) return std::nullopt;
    if (axis == row_axis) steps.between_rows = std::exchange(*stride, {});
    if (axis == steps.ndim) {
      steps.outermost = *stride;
    } else {
      steps.axes[axis] = {Divisor::of(axes[axis].length), *stride};
    }
  }
  return steps;
}

std::optional<Job> Job::of(Ends ends, const Walk<2>& walk, int width,
                           const std::optional<WalkAxis<2>>& rows) {
  const std::int64_t words = walk.size * (rows ? rows->length : 1);
  if (words >= compact_words || walk.ndim > Steps::most_axes + 1) return std::nullopt;
  WalkAxis<2> axes[Steps::most_axes + 2];
  WalkAxis<2>* end = std::copy_if(walk.axes, walk.axes + walk.ndim, axes,
                                  [&](const auto& axis) { return axis.length > 1; });
  run_forwards(ends, {axes, end});

  // The rows take their place among the axes, so that neighbouring threads store side by side.
  WalkAxis<2>* place = end - (end > axes ? 1 : 0);
  if (rows || end == axes) {
    const WalkAxis<2> added = rows.value_or(walk.axes[0]);
    const std::int64_t reach = added.length > 1 ? std::abs(added.strides[1]) : INT64_MAX;
    place = std::find_if(axes, end, [&](const auto& axis) { return axis.strides[1] > reach; });
    std::copy_backward(place, end, end + 1);
    ++end;
    *place = added;
  }
  const std::optional<Steps> steps = Steps::of({axes, end}, static_cast<int>(place - axes), width);
  if (!steps) return std::nullopt;
  Job job{ends, static_cast<std::uint32_t>(words), 0, {}, *steps, no_window};
  use_vectors(job, {axes, end});
  return job;
}

void run_forwards(Ends& ends, std::span<WalkAxis<2>> axes) {
  for (auto& [length, strides] : axes) {
    if (strides[1] >= 0) continue;
    ends.from += (length - 1) * strides[0];
    ends.to += (length - 1) * strides[1];
    strides = {{-strides[0], -strides[1]}};
  }
}

std::int64_t vectors_met(const char* start, std::uint64_t stride_bits, std::int64_t bytes) {
  const std::int64_t grain = std::int64_t{1} << std::countr_zero(stride_bits | vector_bytes);
  const auto fixed = static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(start) % grain);
  return divide_up(vector_bytes - grain + fixed + bytes, vector_bytes);
}

}  // namespace shardex::detail::cuda
