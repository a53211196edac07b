#pragma once

#include <optional>
#include <string>

#include "dist/src/files/boxes.h"

/// The header of NumPy's .npy format.
namespace shardex::detail {

/// Throws unless the file is long enough for what it describes. `named` is LoadOptions::dtype.
[[nodiscard]] StoredArray read_npy_header(const File& file, std::optional<DType> named);

/// All that precedes the data of a row-major, little-endian array, in version 1.
[[nodiscard]] std::string npy_header(DType dtype, const Shape& shape);

}  // namespace shardex::detail
