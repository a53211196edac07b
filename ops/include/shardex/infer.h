#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "shardex/facts.h"
#include "shardex/symbolic.h"
#include "shardex/traffic.h"

namespace shardex {

/// The result of `x[index]`, as far as shapes and placements decide it.
/// With the symbolic implementation this derives from SymbolicSpec, which then gives `dtype`,
/// `shape`, `mesh`, `placements` and `values`; `layout`, `is_view` and `traffic` stay.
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
[[nodiscard]] Inference infer(const SymbolicSpec& x, const SymbolicIndex& index, Facts& facts);

using SymbolicInputs = std::map<std::string, SymbolicSpec>;

/// An expression such as `x[:shape(y)[0] - 1][m]`. It may also use the names in the inputs' shapes
/// and in `facts`. A 0-D integer input without a value has its own name as its value.
[[nodiscard]] Inference infer(std::string_view expression, const SymbolicInputs& inputs,
                              Facts& facts);

/// The same index without the bounds and slices that provably change nothing. An index that
/// selects everything becomes empty.
[[nodiscard]] SymbolicIndex normalize(const SymbolicShape& shape, const SymbolicIndex& index,
                                      const Facts& facts = {});

/// One normalised index that gives `x[first][second]` wherever that succeeds. Nothing if either is
/// not basic, or no one index will do, as for `x[None][:0]`.
[[nodiscard]] std::optional<SymbolicIndex> fuse(const SymbolicShape& shape,
                                                const SymbolicIndex& first,
                                                const SymbolicIndex& second,
                                                const Facts& facts = {});

}  // namespace shardex
