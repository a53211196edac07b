#include "tests/dist/placed.h"

#include <algorithm>
#include <set>

#include "dist/src/tensor/tensor_access.h"
#include "mesh/src/split.h"
#include "ops/src/array/meter.h"
#include "shardex/plan.h"

namespace shardex::testing {

int trials(int on_host) {
  if (std::getenv("SHARDEX_TEST_SANITIZED") != nullptr) return (on_host + 19) / 20;
  if (device_kind() != DeviceKind::cpu) return on_host / 5;
  // Ranks that outnumber the cores take turns at every step.
  return world().size() > 4 ? on_host / 2 : on_host;
}

bool any_failure() {
  const Shape failed = world().all_gather({::testing::Test::HasFailure() ? 1 : 0});
  return std::count(failed.begin(), failed.end(), 1) > 0;
}

Array part_of(const Array& whole, const Box& box) {
  std::vector<IndexItem> slices;
  for (std::size_t axis = 0; axis < box.shape.size(); ++axis) {
    slices.emplace_back(Slice{box.offset[axis], box.offset[axis] + box.shape[axis]});
  }
  return whole[Index(slices)];
}

std::optional<Array> piece_of(const Array& whole, const Layout& layout) {
  const std::optional<Box> stored = detail::stored_box(layout, world().rank());
  if (!stored || !layout.segmented())
    return stored ? part_of(whole, *stored) : std::optional<Array>();
  const Array held = Array::zeros(whole.shape(), DType::bool_);
  for (const Box& box : layout.boxes(world().rank())) part_of(held, box).set({}, true);
  return whole[held].reshape(stored->shape);
}

Tensor placed(const Array& whole, const Layout& layout) {
  Array piece;
  if (const std::optional<Array> own = piece_of(whole, layout)) {
    piece = own->transpose().copy().transpose();
    const std::vector<int> dims = detail::dims_placed<Partial>(layout);
    const Mesh& mesh = layout.mesh();
    if (layout.pending() == ReduceOp::sum && whole.dtype() != DType::bool_) {
      if (detail::coordinate_on(mesh, dims, *mesh.position(world().rank())) == 0) {
        piece.accumulate({}, 1 - detail::span_of(mesh, dims));
      } else {
        piece.set({}, 1);
      }
    }
    piece = piece.transpose().to(world().device()).transpose();
  }
  return from_local(world(), piece, layout.mesh(), layout.placements());
}

Tensor placed(Random& random, const Array& whole, const Mesh& mesh) {
  std::optional<ReduceOp> pending;
  if (random.chance(0.33)) pending = random.pick({ReduceOp::sum, ReduceOp::sum, ReduceOp::max});
  // The terms of a sum would be rounded.
  if (pending && detail::is_float(whole.dtype()) && item_size(whole.dtype()) == 1)
    pending = ReduceOp::max;
  return placed(whole, random_layout(random, mesh, whole.shape(), pending));
}

Operand placed_anyhow(Random& random, const Array& whole, const Mesh& mesh) {
  if (random.chance(0.35)) return random.chance(0.5) ? whole : whole.to(world().device());
  return placed(random, whole, random.chance(0.15) ? random_mesh(random, world().size()) : mesh);
}

::testing::AssertionResult has_value(const Tensor& x, const Array& expected) {
  // A view of segments may have no `local`.
  const Tensor own = detail::is_scattered(x) ? x.reshard(x.layout().placements()) : x;
  ::testing::AssertionResult result = same(collect(x), expected);
  const std::optional<Array> piece = result ? piece_of(expected, x.layout()) : std::nullopt;
  if (!piece || x.layout().pending()) return result << " in " << x;
  return same(own.local(), *piece) << " in this rank's piece of " << x;
}

std::int64_t lacking(const Layout& from, const Layout& to) {
  std::int64_t count = 0;
  for (int rank = 0; rank < world().size(); ++rank) {
    if (from.pending() || to.pending()) {
      count += plan(from, to, rank).elements_received();
      continue;
    }
    for (std::int64_t number = 0; number < element_count(to.shape()); ++number) {
      count += holds(to, rank, number) && !holds(from, rank, number) ? 1 : 0;
    }
  }
  return count;
}

std::int64_t array_bytes_during(const std::function<void()>& call) {
  const auto meter = std::make_shared<detail::Meter>(0);
  const detail::Meter::Scope scope(meter);
  call();
  return meter->peak();
}

std::int64_t must_move(const Layout& from, const Layout& to, const Selection& selection) {
  std::set<std::pair<int, std::int64_t>> lacking;
  for (int rank = 0; rank < world().size(); ++rank) {
    for (std::int64_t number = 0; number < std::ssize(selection.sources); ++number) {
      const std::int64_t source = selection.sources[number];
      if (holds(to, rank, number) && !holds(from, rank, source)) lacking.emplace(rank, source);
    }
  }
  return std::ssize(lacking);
}

}  // namespace shardex::testing
