#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

#include "shardex/error.h"

namespace shardex::detail {

/// Throws an Error with a formatted message, which says what was received and what is valid.
template <class... Args>
[[noreturn]] void fail(ErrorKind kind, std::string_view operation,
                       fmt::format_string<Args...> format, Args&&... args) {
  throw Error(kind, operation, fmt::format(format, std::forward<Args>(args)...));
}

/// An error that all ranks are throwing. It must reach the caller as it is: a new exception in its
/// place would look like a second failure, which this rank would wait to tell the others of.
class AgreedError final : public Error {
 public:
  using Error::Error;
};

/// Runs `work`, and puts `operation` on its errors about arguments and files. So a bad position in
/// `take` reads "[take]", although the inner read finds it. Where these nest, the outermost counts.
template <class Work>
auto in_name_of(std::string_view operation, Work work) {
  try {
    return work();
  } catch (const AgreedError&) {
    throw;
  } catch (const Error& error) {
    if (error.kind() > ErrorKind::file || error.operation() == operation) throw;
    throw Error(error.kind(), operation, error.message(), std::errc{error.code().value()});
  }
}

}  // namespace shardex::detail
