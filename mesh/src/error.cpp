#include "shardex/error.h"

#include <fmt/core.h>

namespace shardex {

Error::Error(ErrorKind kind, std::string_view operation, std::string_view message, std::errc code)
    : std::runtime_error(fmt::format("[{}] {}", operation, message)),
      kind_(kind),
      code_(code),
      operation_size_(operation.size()) {}

std::string_view Error::operation() const { return {what() + 1, operation_size_}; }

std::string_view Error::message() const { return what() + operation_size_ + 3; }

}  // namespace shardex
