#pragma once

#include <optional>
#include <string>

#include "dist/src/io/checkpoint/catalog.h"

/// What output may take the place of. Nothing here changes a file.
namespace shardex::detail {

/// Throws if the catalog may not be written where it says.
void check_destination(const Catalog& target);
/// The same for saving one tensor to a safetensors file, which `is_new` to that file or not.
void check_tensor_destination(const std::string& path, const std::string& tensor, bool is_new);

/// A set that is saved as one file or as DCP must have all the tensors of what it replaces, or
/// this throws. It takes over the metadata for which it has no values of its own.
void inherit_from_old_file(Catalog& target);

/// A merge replaces a model only if that has no other tensors or shapes. It must also have the
/// same data, unless it came from a merge or the merge names its file. This throws if the headers
/// show otherwise, and returns the model if its data has yet to be compared.
[[nodiscard]] std::optional<Catalog> model_to_compare(const Catalog& target, const Budget& budget);
/// For a model that a merge would destroy.
[[noreturn]] void refuse_to_replace(const Catalog& target, std::string_view reason);

}  // namespace shardex::detail
