#include "dist/src/sync/staging.h"

#include <algorithm>

#include "dist/src/tensor/shared_elements.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "ops/src/array/footprint.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

Shape stack_shape(const Layout& layout, std::int64_t count, int rank) {
  const std::optional<Box> box = stored_box(layout, rank);
  return box ? concat({count}, box->shape) : Shape(layout.ndim() + 1, 0);
}

// The piece of `rank` under the end's layout, within its array. Nothing if it is not there.
std::optional<Array> piece_within(Array array, const SyncEnd& end, int rank, int entry) {
  if (entry >= 0) {
    if (array.ndim() == 0 || entry >= array.shape()[0]) return std::nullopt;
    array = array.ndim() > end.layout.ndim() ? pick(array, 0, entry) : narrow(array, 0, entry, 1);
  }
  if (array.ndim() != end.layout.ndim()) return std::nullopt;
  const Shape shape = stored_box(end.layout, rank)->shape;
  if (!end.starts.empty()) {
    const std::int64_t start = end.starts[*end.layout.mesh().position(rank)];
    if (start < 0 || shape[end.axis] > array.shape()[end.axis] - start) return std::nullopt;
    array = narrow(array, end.axis, start, shape[end.axis]);
  }
  return array.shape() == shape ? std::optional(std::move(array)) : std::nullopt;
}

}  // namespace

SyncStaging::SyncStaging(std::shared_ptr<const SyncPlan> plan, int rank, const Device& device)
    : plan_(std::move(plan)), rank_(rank), device_(device) {
  // Calls `visit(batch, stack, offset, shape, dtype)` for the stacks of one side.
  const auto lay_out = [&](SyncPlan::Slab::End SyncPlan::Slab::*side, auto visit) {
    for (std::size_t batch = 0; batch < plan_->batches().size(); ++batch) {
      std::int64_t offset = 0;
      for (std::size_t at = 0; const SyncPlan::Stack& stack : plan_->batches()[batch].stacks) {
        const SyncPlan::Slab& slab = plan_->slabs()[stack.slab];
        const Shape shape = stack_shape((slab.*side).layout, stack.count, rank);
        visit(batch, at++, offset, shape, slab.wire);
        offset += staged_size(product(shape) * item_size(slab.wire));
      }
    }
  };
  for (const SyncPlan::Batch& batch : plan_->batches()) staged_.emplace_back(batch.stacks.size());
  for (const auto& sides : {std::pair{&SyncPlan::Slab::from, &Staged::from},
                            std::pair{&SyncPlan::Slab::to, &Staged::to}}) {
    std::int64_t bytes = 0;
    lay_out(sides.first, [&](auto, auto, std::int64_t offset, const Shape& shape, DType dtype) {
      bytes = std::max(bytes, offset + staged_size(product(shape) * item_size(dtype)));
    });
    const Array buffer = Array::empty({bytes}, DType::uint8, device);
    lay_out(sides.first, [&](auto batch, auto at, auto offset, const Shape& shape, DType dtype) {
      staged_[batch][at].*sides.second = carve(buffer, offset, shape, dtype);
    });
    buffer_bytes_ += bytes;
  }
}

std::int64_t SyncStaging::bytes() const {
  return buffer_bytes_ + (scratch_ ? scratch_->size() : 0);
}

std::optional<Array> SyncStaging::part(const SyncEnd& end, const SyncPlan::Slab::End& slab,
                                       const SyncArrays& arrays, int number, int entry) const {
  const std::optional<int> position = holder_position(slab.layout, rank_);
  if (!position) return std::nullopt;
  // The World of a link has a Device of its own, with the GPU and the stream of the job's.
  const bool is_given = number >= 0 && number < std::ssize(arrays) && arrays[number] &&
                        arrays[number]->dtype() == end.dtype &&
                        arrays[number]->device().kind() == device_.kind();
  const std::optional<Array> piece =
      is_given ? piece_within(*arrays[number], end, rank_, entry) : std::nullopt;
  if (!piece) {
    fail(ErrorKind::value, "sync",
         "tensor {} does not fit the plan; expected a piece of {} {:.200}", number,
         to_string(end.dtype), to_string(end.layout));
  }
  Array view = view_of(*piece, slab.view, end.layout, slab.layout, *position);
  return view.size() > 0 ? std::optional(std::move(view)) : std::nullopt;
}

void SyncStaging::add(Work& work, Array from, Array to) {
  if (from.dtype() == to.dtype())
    return work.copies.push_back({{std::move(from)}, {std::move(to)}});
  std::optional<Array> through;
  if (!to.is_contiguous()) {
    // Casts keep the smaller memory that they have, so it grows by doubling.
    if (!scratch_ || scratch_->size() < to.nbytes()) {
      const std::int64_t bytes = std::max(to.nbytes(), scratch_ ? 2 * scratch_->size() : 0);
      scratch_ = Array::empty({bytes}, DType::uint8, device_);
    }
    through = carve(*scratch_, 0, to.shape(), to.dtype());
  }
  work.casts.push_back({std::move(from), std::move(to), std::move(through)});
}

void SyncStaging::bind_local(const SyncArrays& sources, const SyncArrays& targets) {
  for (const int number : plan_->local_slabs()) {
    const SyncPlan::Slab& slab = plan_->slabs()[number];
    const SyncRoute& route = plan_->routes()[slab.route];
    const std::optional<Box> needed = stored_box(slab.to.layout, rank_);
    if (!needed || product(needed->shape) == 0) continue;
    const Box box = relative_to(*needed, *stored_box(slab.from.layout, rank_));
    for (const SyncCopy& copy : plan_->copies_of(slab.route)) {
      add(local_, window(part(*route.from, slab.from, sources, copy.source, -1).value(), box),
          part(route.to, slab.to, targets, copy.target, copy.entry).value());
    }
  }
  for (int number = 0; number < std::ssize(plan_->routes()); ++number) {
    const auto& [from, to] = plan_->routes()[number];
    if (from || product(to.shape) == 0) continue;
    const SyncPlan::Slab::End slab = slab_end(to, {Shape(to.shape.size(), 0), to.shape});
    const Array zero = Array::zeros({}, to.dtype, device_);
    for (const SyncCopy& copy : plan_->copies_of(number)) {
      if (const std::optional<Array> padding = part(to, slab, targets, copy.target, copy.entry)) {
        add(local_, broadcast(zero, padding->shape()), *padding);
      }
    }
  }
}

void SyncStaging::bind(const SyncArrays& sources, const SyncArrays& targets) {
  unbind();
  for (const std::optional<Array>& target : targets) output_bytes_ += target ? target->nbytes() : 0;
  bind_local(sources, targets);
  std::vector<std::size_t> next_copy(plan_->slabs().size(), 0);
  const auto add_stack = [&](const SyncPlan::Stack& stack, const Staged& staged) {
    const SyncPlan::Slab& slab = plan_->slabs()[stack.slab];
    const SyncRoute& route = plan_->routes()[slab.route];
    const auto read_of = [&](const Array& piece) {
      if (piece.ndim() == 0) return piece;
      const std::int64_t end = std::min(staged.end_read, piece.shape()[0]);
      return narrow(piece, 0, staged.first_read, end - staged.first_read);
    };
    for (std::int64_t at = 0; at < stack.count; ++at) {
      const SyncCopy& copy = plan_->copies_of(slab.route)[next_copy[stack.slab]++];
      if (staged.from.size() > 0 && staged.first_read < staged.end_read) {
        add(packs_.back(), read_of(part(*route.from, slab.from, sources, copy.source, -1).value()),
            read_of(pick(staged.from, 0, at)));
      }
      if (staged.to.size() > 0) {
        add(unpacks_.back(), pick(staged.to, 0, at),
            part(route.to, slab.to, targets, copy.target, copy.entry).value());
      }
    }
  };
  for (std::size_t number = 0; number < staged_.size(); ++number) {
    const SyncPlan::Batch& batch = plan_->batches()[number];
    for (std::int64_t repeat = 0; repeat < batch.repeats; ++repeat) {
      packs_.emplace_back();
      unpacks_.emplace_back();
      for (std::size_t at = 0; at < batch.stacks.size(); ++at) {
        add_stack(batch.stacks[at], staged_[number][at]);
      }
    }
  }
}

void SyncStaging::unbind() {
  local_ = {};
  packs_.clear();
  unpacks_.clear();
  output_bytes_ = 0;
}

void SyncStaging::run(const Work& work, std::int64_t output_bytes) const {
  Backend& backend = Backend::of(device_);
  backend.copy_all(work.copies, output_bytes);
  for (const auto& [from, to, through] : work.casts) {
    backend.cast_part(from, through ? *through : to, through ? 0 : output_bytes);
    if (through) backend.copy(*through, to);
  }
}

std::optional<std::pair<std::size_t, std::size_t>> find_overwritten(const SyncArrays& sources,
                                                                    const SyncArrays& targets) {
  std::vector<Array> arrays;
  arrays.reserve(targets.size() + 1);
  for (const std::optional<Array>& target : targets) arrays.push_back(target.value_or(Array()));
  if (const auto shared = find_shared_elements(arrays)) {
    return std::pair(sources.size() + shared->first, sources.size() + shared->second);
  }
  const Footprint written(arrays);
  for (std::size_t number = 0; number < sources.size(); ++number) {
    if (!sources[number] || !written.may_overlap(*sources[number])) continue;
    arrays.push_back(*sources[number]);
    if (const auto shared = find_shared_elements(arrays)) {
      return std::pair(number, sources.size() + shared->first);
    }
    arrays.pop_back();
  }
  return std::nullopt;
}

}  // namespace shardex::detail
