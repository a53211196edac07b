#pragma once

#include <map>
#include <string>

#include "shardex/tensor.h"

/// Turns a server's values into tensors that a checkpoint can hold, and back. A checkpoint has no
/// local arrays, no complex128 and no tensor called __metadata__. All is part of a collective call.
namespace shardex::detail {

[[nodiscard]] std::string stored_name(const std::string& name);
[[nodiscard]] Tensor stored_form(const World& world, const Operand& value);
/// The values that were stored under these names, each as its Spec says.
[[nodiscard]] std::map<std::string, Operand> load_stored(const World& world,
                                                         const std::string& folder,
                                                         const std::map<std::string, Spec>& wanted);

}  // namespace shardex::detail
