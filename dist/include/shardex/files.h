#pragma once

#include <optional>
#include <string>

#include "shardex/tensor.h"

/// NumPy's .npy files. Every call but `inspect` is collective, and each rank reads or writes only
/// its own part. In a path, `{rank}` stands for the rank, and names one file for each piece.
namespace shardex {

struct LoadOptions {
  /// What the file's elements are, if it cannot say: NumPy saves bfloat16 as two anonymous bytes.
  /// It must agree with a file that can.
  std::optional<DType> dtype = {};
};

/// With `{rank}`, the pieces' lengths, in coordinate order, make the global shape.
[[nodiscard]] Tensor load(const World& world, const std::string& path, const Mesh& mesh,
                          const Placements& placements, const LoadOptions& options = {});
/// The whole file on every rank, on the World's device.
[[nodiscard]] Array load(const World& world, const std::string& path,
                         const LoadOptions& options = {});

/// Writes the whole value, pending reductions applied; with `{rank}`, each piece as it is.
/// Files appear by rename, once every rank has written its part.
void save(const Tensor& x, const std::string& path);
/// The same for a local array that every rank holds.
void save(const World& world, const Array& x, const std::string& path);

/// What a file holds, from its header. Throws if it would not load.
[[nodiscard]] Spec inspect(const std::string& path, const LoadOptions& options = {});

}  // namespace shardex
