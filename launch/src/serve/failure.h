#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include "shardex/error.h"
#include "shardex/v1/request.pb.h"

namespace shardex::detail {

/// gRPC's status codes, with its numbers.
enum class Code {
  ok = 0,
  cancelled = 1,
  invalid_argument = 3,
  deadline_exceeded = 4,
  not_found = 5,
  already_exists = 6,
  permission_denied = 7,
  resource_exhausted = 8,
  failed_precondition = 9,
  aborted = 10,
  out_of_range = 11,
  internal = 13,
  unavailable = 14,
  unauthenticated = 16,
};

/// As gRPC spells it: "NOT_FOUND".
[[nodiscard]] std::string_view name_of(Code code);

/// The key of the trailing metadata that names a Reply::Error::Kind.
inline constexpr const char* error_kind_key = "shardex-error-kind";

/// How a call ends that does not succeed.
struct Failure : std::runtime_error {
  Failure(Code status, const std::string& message);
  /// With the code that suits an error of the executor.
  explicit Failure(const Error& error);

  Code code;
  v1::Reply::Error::Kind kind;
};

template <class... Args>
[[noreturn]] void refuse_call(Code code, fmt::format_string<Args...> format, Args&&... args) {
  throw Failure(code, "[serve] " + fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace shardex::detail
