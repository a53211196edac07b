#include "dist/src/tensor/box_reads.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "ops/src/array/dtypes.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

// Null for a periodic axis, and if there are no edges.
const Fixed* fixed_edge(const Edges& edges, std::size_t axis) {
  return edges.empty() ? nullptr : std::get_if<Fixed>(&edges[edges.size() == 1 ? 0 : axis]);
}

// Entries of one axis of a box that are consecutive in the tensor too.
struct Stretch {
  std::int64_t in_box;
  std::int64_t in_tensor;
  std::int64_t length;
};

std::vector<Stretch> stretches_of(std::int64_t offset, std::int64_t count, std::int64_t length,
                                  bool periodic) {
  std::vector<Stretch> stretches;
  std::int64_t at = periodic ? offset : std::max<std::int64_t>(offset, 0);
  const std::int64_t end = periodic ? offset + count : std::min(offset + count, length);
  while (at < end) {
    const std::int64_t start = at % length + (at % length < 0 ? length : 0);
    stretches.push_back({at - offset, start, std::min(end - at, length - start)});
    at += stretches.back().length;
  }
  return stretches;
}

// Adds the copies that bring some ranks the box that they all name. The other ranks see only the
// parts that they hold.
void add_read(PreparedCopies& prepared, const Tensor& x, const std::vector<int>& readers,
              const Box& box, const Array& to, const Edges& edges) {
  const bool is_reader = std::ranges::binary_search(readers, x.world().rank());
  const std::optional<Box> held = stored_box(x);
  if (product(box.shape) == 0 || (!is_reader && !held)) return;
  std::vector<std::vector<Stretch>> axes;
  Shape counts;
  for (int axis = 0; axis < x.ndim(); ++axis) {
    std::vector<Stretch>& stretches = axes.emplace_back(stretches_of(
        box.offset[axis], box.shape[axis], x.shape()[axis], fixed_edge(edges, axis) == nullptr));
    std::erase_if(stretches, [&](const Stretch& stretch) {
      return !is_reader && !x.layout().segmented() &&
             (stretch.in_tensor >= held->offset[axis] + held->shape[axis] ||
              stretch.in_tensor + stretch.length <= held->offset[axis]);
    });
    if (stretches.empty()) return;
    counts.push_back(std::ssize(stretches));
  }
  const Mesh replicas({{"", static_cast<int>(readers.size())}}, readers);
  Shape at(x.ndim(), 0);
  do {
    std::vector<IndexItem> slices;
    Box part;
    for (int axis = 0; axis < x.ndim(); ++axis) {
      const auto [in_box, in_tensor, length] = axes[axis][at[axis]];
      slices.emplace_back(Slice{in_tensor, in_tensor + length});
      part.offset.push_back(in_box);
      part.shape.push_back(length);
    }
    slices.emplace_back(ellipsis);  // A view, even of a 0-D tensor.
    prepared.add(x[Index(std::move(slices))],
                 TensorAccess::make(x.world(), Layout(replicas, part.shape),
                                    is_reader ? window(to, part) : to));
  } while (advance(at, counts));
}

// From the last axis to the first, each fixed edge takes what is left of the box outside it.
void add_fixed_values(PreparedCopies& prepared, const Tensor& x, const Box& box, Array rest,
                      const Edges& edges) {
  for (int axis = x.ndim() - 1; axis >= 0; --axis) {
    const Fixed* fixed = fixed_edge(edges, axis);
    if (fixed == nullptr) continue;
    const std::int64_t count = box.shape[axis];
    const auto begin = std::clamp<std::int64_t>(-box.offset[axis], 0, count);
    const auto end = std::clamp<std::int64_t>(x.shape()[axis] - box.offset[axis], 0, count);
    if (fixed->value) {
      const std::string& operation = runtime_of(x).communicator().operation();
      const Array element = as_array(operation, *fixed->value, x.dtype());
      prepared.add_fill(element, narrow(rest, axis, 0, begin));
      prepared.add_fill(element, narrow(rest, axis, end, count - end));
    }
    rest = narrow(rest, axis, begin, end - begin);
  }
}

}  // namespace

void check_box(const Tensor& x, const Box& box, const Edges& edges) {
  const std::string& operation = runtime_of(x).communicator().operation();
  const Shape& shape = x.shape();
  if (edges.size() > 1 && edges.size() != shape.size()) {
    fail(ErrorKind::value, operation, "got {} edges for shape {}; expected 1, or one for each axis",
         edges.size(), to_string(shape));
  }
  constexpr std::int64_t farthest = std::int64_t{1} << 61;
  bool valid = box.offset.size() == shape.size() && box.shape.size() == shape.size();
  for (std::size_t axis = 0; valid && axis < shape.size(); ++axis) {
    valid = -farthest <= box.offset[axis] && box.offset[axis] <= farthest && 0 <= box.shape[axis] &&
            box.shape[axis] <= farthest;
  }
  if (!valid) {
    fail(ErrorKind::value, operation,
         "got a box at {} of shape {}; expected {} offsets and lengths within 2^61, and no "
         "negative length",
         to_string(box.offset), to_string(box.shape), shape.size());
  }
  if (element_count(box.shape) == 0) return;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const bool inside = box.offset[axis] >= 0 && box.offset[axis] + box.shape[axis] <= shape[axis];
    if (inside || fixed_edge(edges, axis) != nullptr || (!edges.empty() && shape[axis] > 0))
      continue;
    fail(ErrorKind::index, operation,
         "box {} reaches outside axis {} of length {}; expected it inside, or {}", to_string(box),
         axis, shape[axis], edges.empty() ? "edges" : "a fixed edge on an empty axis");
  }
}

void add_box_reads(PreparedCopies& prepared, const Tensor& x, const Box& box, const Array& to,
                   const Edges& edges) {
  Runtime& runtime = runtime_of(x);
  check_box(x, box, edges);
  const Device& device = runtime.device();
  if (to.shape() != box.shape || to.dtype() != x.dtype() ||
      (to.device() != device && to.size() > 0)) {
    fail(ErrorKind::value, runtime.communicator().operation(),
         "got {} on {} for box {}; expected {}{} on {}", to_string(Operand(to)),
         to_string(to.device()), to_string(box), to_string(x.dtype()), to_string(box.shape),
         to_string(device));
  }
  const Shape all = runtime.all_gather(concat(box.offset, box.shape));
  const std::ptrdiff_t ndim = x.ndim();
  // Ranks of a node that name one box are replicas, so it reaches them once. Under a pending
  // reduction each folds for itself.
  std::map<std::tuple<int, Shape, Shape>, std::vector<int>> groups;
  for (int reader = 0; reader < runtime.size(); ++reader) {
    const auto first = all.begin() + 2 * ndim * reader;
    const int group = x.layout().pending() ? reader : runtime.nodes()[reader];
    groups[{group, Shape(first, first + ndim), Shape(first + ndim, first + 2 * ndim)}].push_back(
        reader);
  }
  for (const auto& [key, readers] : groups) {
    add_read(prepared, x, readers, {std::get<1>(key), std::get<2>(key)}, to, edges);
  }
  add_fixed_values(prepared, x, box, to, edges);
}

}  // namespace shardex::detail
