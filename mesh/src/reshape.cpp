#include "mesh/src/reshape.h"

#include <algorithm>
#include <utility>

#include "mesh/src/geometry.h"

namespace shardex::detail {
namespace {

// Of the ways to give each mesh dimension one of the new axes, so many are tried.
constexpr int most_candidates = 256;

// The owners of some axes in row-major order, each as what it adds to a position of the mesh.
Stripes merged_offsets(const Mesh& mesh, std::span<const Split> splits) {
  Stripes inner{{1, 0}};
  for (auto split = splits.rbegin(); split != splits.rend(); ++split) {
    inner = substituted(split->owners(), [&](std::int64_t length, std::int64_t owner) {
      const int outer = offset_of(mesh, split->dims, static_cast<int>(owner));
      return repeated(length, substituted(inner, [&](std::int64_t size, std::int64_t offset) {
                        return Stripe{size, outer + offset};
                      }));
    });
  }
  return inner;
}

Split split_on(const Mesh& mesh, const std::vector<int>& dims, const Stripes& offsets) {
  return Split::owned_by(
      dims, span_of(mesh, dims),
      substituted(offsets, [&](std::int64_t length, std::int64_t offset) {
        return Stripe{length, coordinate_on(mesh, dims, static_cast<int>(offset))};
      }));
}

std::vector<int> dims_of(std::span<const Split> splits) {
  std::vector<int> dims;
  for (const Split& split : splits) dims.insert(dims.end(), split.dims.begin(), split.dims.end());
  std::ranges::sort(dims);
  return dims;
}

Split merged(const Mesh& mesh, std::span<const Split> splits) {
  if (splits.size() == 1) return splits[0];
  return split_on(mesh, dims_of(splits), merged_offsets(mesh, splits));
}

// Cuts one axis into several of these lengths.
class Divider {
 public:
  Divider(const Mesh& mesh, const Split& whole, Shape lengths)
      : mesh_(mesh),
        whole_(whole),
        offsets_(merged_offsets(mesh, {&whole, 1})),
        lengths_(std::move(lengths)) {
    for (int axis = 0; axis < std::ssize(lengths_); ++axis) {
      if (lengths_[axis] > 1) long_axes_.push_back(axis);
    }
  }

  // The split that leaves most elements where they are. If the outermost axis has an entry for each
  // rank, the shards stay on it, unless another choice moves nothing at all.
  [[nodiscard]] std::vector<Split> best() const {
    const int outer = long_axes_.front();
    const bool stays_outer = !whole_.segmented() && lengths_[outer] >= whole_.intervals();
    Shape choice(whole_.dims.size());
    std::vector<Split> best = following(choice);
    std::int64_t most = kept(best);
    const Shape choices(choice.size(), std::ssize(long_axes_));
    for (int tried = 1; most < whole_.length && tried < most_candidates && advance(choice, choices);
         ++tried) {
      std::vector<Split> other = following(choice);
      const std::int64_t count = kept(other);
      if (stays_outer ? count < whole_.length : count <= most) continue;
      best = std::move(other);
      most = count;
    }
    std::vector<Split> even = whole_splits(lengths_);
    even[outer] = Split::even(lengths_[outer], mesh_, whole_.dims);
    // Segments are worth having only if they save half of the traffic.
    const int gain = std::ranges::any_of(best, &Split::segmented) ? 2 : 1;
    return (whole_.length - most) * gain >= whole_.length - kept(even) ? even : best;
  }

 private:
  // `choice` names the new axis that each mesh dimension cuts. When 12 elements become [3, 4], row
  // 1 stands for elements 4 to 7, and goes to the owner of the middle one, 6.
  [[nodiscard]] std::vector<Split> following(const Shape& choice) const {
    std::vector<Split> splits;
    for (int axis = 0; axis < std::ssize(lengths_); ++axis) {
      std::vector<int> dims;
      for (std::size_t at = 0; at < choice.size(); ++at) {
        if (long_axes_[choice[at]] == axis) dims.push_back(whole_.dims[at]);
      }
      const std::int64_t inner = product(tail(lengths_, axis + 1));
      splits.push_back(
          dims.empty() ? Split{lengths_[axis]}
                       : split_on(mesh_, dims, sliced(offsets_, inner / 2, inner, lengths_[axis])));
    }
    return splits;
  }

  [[nodiscard]] std::int64_t kept(const std::vector<Split>& splits) const {
    return count_alike(offsets_, merged_offsets(mesh_, splits), mesh_.size());
  }

  const Mesh& mesh_;
  const Split& whole_;
  Stripes offsets_;
  Shape lengths_;
  std::vector<int> long_axes_;
};

}  // namespace

std::vector<AxisGroup> axis_groups(const Shape& from, const Shape& to) {
  const int olds = static_cast<int>(from.size());
  const int news = static_cast<int>(to.size());
  const bool is_empty = product(from) == 0;
  std::vector<AxisGroup> groups;
  for (int i = 0, j = 0; i < olds || j < news;) {
    AxisGroup group{i, i + 1, j, j + 1};
    if (i < olds && j < news && from[i] == to[j]) {
      // One axis stays as it is.
    } else if (is_empty) {
      group = {i, olds, j, news};
      while (group.end_old > i && group.end_new > j &&
             from[group.end_old - 1] == to[group.end_new - 1]) {
        --group.end_old;
        --group.end_new;
      }
    } else if (i < olds && from[i] == 1) {
      group.end_new = j;
    } else if (j < news && to[j] == 1) {
      group.end_old = i;
    } else {
      for (std::int64_t a = from[i], b = to[j]; a != b;) {
        a < b ? a *= from[group.end_old++] : b *= to[group.end_new++];
      }
    }
    groups.push_back(group);
    i = group.end_old;
    j = group.end_new;
  }
  return groups;
}

Reshaping reshaping(const Layout& from, const Shape& shape) {
  const Mesh& mesh = from.mesh();
  const bool is_empty = product(shape) == 0;
  Placements others = kinds_of(from);
  std::vector<Split> splits;
  std::vector<Split> before;
  std::vector<Split> after;
  bool moves = false;
  for (const auto& [first_old, end_old, first_new, end_new] : axis_groups(from.shape(), shape)) {
    const std::span old = std::span(splits_of(from)).subspan(first_old, end_old - first_old);
    const Shape lengths(shape.begin() + first_new, shape.begin() + end_new);
    std::vector<Split> fresh = whole_splits(lengths);
    if (old.size() == 1 && fresh.size() == 1 && old[0].length == lengths[0]) {
      fresh = {old[0]};
      before.push_back(old[0]);
      after.push_back(old[0]);
    } else if (is_empty) {
      if (!fresh.empty()) fresh[0] = Split::even(lengths[0], mesh, dims_of(old));
    } else if (fresh.empty()) {
      pin(others, mesh, old[0], 0);
    } else {
      const Split& whole = before.emplace_back(merged(mesh, old));
      if (whole.sharded()) {
        fresh = fresh.size() == 1 ? std::vector{whole} : Divider(mesh, whole, lengths).best();
      }
      after.push_back(merged(mesh, fresh));
      moves = moves ||
              count_alike(whole.owners(), after.back().owners(), whole.intervals()) < whole.length;
    }
    splits.insert(splits.end(), fresh.begin(), fresh.end());
  }
  return {assemble(mesh, std::move(splits), others), moves,
          assemble(mesh, std::move(before), others), assemble(mesh, std::move(after), others)};
}

// From the last axis on, old axes that follow each other in memory make a run, which new axes must
// fill exactly.
std::optional<Shape> reshaped_strides(const Shape& shape, const Shape& strides, const Shape& to) {
  Shape result(to.size(), 1);
  if (product(shape) == 0) return result;
  std::ptrdiff_t next = std::ssize(to) - 1;
  std::int64_t length = 1;
  std::int64_t stride = 1;
  const auto fill_run = [&] {
    std::int64_t filled = 1;
    for (; next >= 0 && (filled < length || to[next] == 1); filled *= to[next--]) {
      result[next] = stride * filled;
    }
    return filled == std::exchange(length, 1);
  };
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (length > 1 && strides[axis] != stride * length && !fill_run()) return std::nullopt;
    if (length == 1) stride = strides[axis];
    length *= shape[axis];
  }
  return fill_run() ? std::optional(result) : std::nullopt;
}

}  // namespace shardex::detail
