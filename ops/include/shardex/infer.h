#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shardex/index.h"
#include "shardex/spec.h"

namespace shardex {

/// What crosses ranks in a read, once the index is in place.
enum class Traffic {
  none,
  counts,    ///< How many elements each rank selected, and no data.
  selected,  ///< Counts or positions, then each selected element at most once for each replica.
};

/// The result of `x[index]`, as far as shapes and placements decide it.
struct Inference {
  DType dtype;
  /// A length that depends on the count of a mask is absent.
  std::vector<std::optional<std::int64_t>> shape;
  /// Absent, like the placements, when every operand is local.
  std::optional<Mesh> mesh;
  /// Shard sizes that depend on data are left out. So is the Only coordinate that a 0-D index
  /// without data would choose: it reads -1.
  Placements placements;
  /// The whole layout, when nothing in it depends on data.
  std::optional<Layout> layout;
  /// Whether the result shares the memory of `x`.
  bool is_view = false;
  Traffic traffic = Traffic::none;
};

/// The rules that every read follows. Needs no data and no MPI: arrays in the index may be Specs.
/// Throws what the read would, except for positions out of range.
[[nodiscard]] Inference infer(const Spec& x, const Index& index);

}  // namespace shardex
