#pragma once

#include <optional>
#include <string>

#include "shardex/tensor.h"

/// One tensor of a .npy file, a safetensors file or a checkpoint folder. Every call but `info`
/// is collective, and each rank reads or writes only its own part. In a path, `{rank}` stands for
/// the rank, and names one file for each piece.
namespace shardex {

struct LoadOptions {
  /// What the file's elements are, if it cannot say: NumPy saves bfloat16 as two anonymous bytes.
  /// It must agree with a file that can. With uint8, 8-bit floats that are no DType load as bytes.
  std::optional<DType> dtype = {};
  /// Which tensor, where there are several.
  std::optional<std::string> tensor = {};
  /// Loads `x[index]`, and reads only that, or of a split folder the pieces that hold it. Its
  /// arrays are local, and the same on every rank.
  std::optional<Index> index = {};
};

struct SaveOptions {
  /// What the tensor is called in a safetensors file. By default it takes the name of the one
  /// tensor that the file holds, and in a new file it is "tensor".
  std::string tensor = {};
};

/// With `{rank}`, the pieces' lengths, in coordinate order, make the global shape. Pieces that
/// `save` wrote are refused if they are of several saves, or this layout gives another value.
[[nodiscard]] Tensor load(const World& world, const std::string& path, const Mesh& mesh,
                          const Placements& placements, const LoadOptions& options = {});
/// The whole tensor on every rank, on the World's device.
[[nodiscard]] Array load(const World& world, const std::string& path,
                         const LoadOptions& options = {});

/// Writes the whole value, pending reductions applied; with `{rank}`, each piece as it is.
/// The format is safetensors if the path ends in `.safetensors`, and otherwise .npy. A path that
/// ends in `.npz`, `.pt` or `.pth` is refused, since it promises another format.
/// A safetensors file keeps its metadata and its other tensors.
/// Files appear by rename, once every rank has written its part.
void save(const Tensor& x, const std::string& path, const SaveOptions& options = {});
/// The same for a local array that every rank holds.
void save(const World& world, const Array& x, const std::string& path,
          const SaveOptions& options = {});

/// What `load` would give, from headers alone. Throws if it would not load.
[[nodiscard]] Spec info(const std::string& path, const LoadOptions& options = {});

}  // namespace shardex
