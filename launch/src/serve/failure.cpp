#include "launch/src/serve/failure.h"

#include <array>

#include "dist/src/files/root.h"
#include "proto/src/utf8.h"

namespace shardex::detail {
namespace {

using Problem = v1::Reply::Error;

// Stock clients refuse more than 8 KiB of metadata, and a byte of the message may take three.
std::string sendable(const std::string& message) {
  constexpr std::size_t most = 2000;
  return valid_utf8(message.size() > most ? message.substr(0, most) + "..." : message);
}

Code code_of(const Problem& error) {
  // An error crosses ranks as a kind and a text, so the finer cases are told by their words.
  const auto says = [&](std::string_view words) {
    return error.message().find(words) != std::string::npos;
  };
  switch (error.kind()) {
    case Problem::INDEX:
      return Code::out_of_range;
    case Problem::VALUE:
    case Problem::TYPE:
      return says("there is no '") ? Code::not_found : Code::invalid_argument;
    case Problem::FILE:
      if (says(outside_the_root) || says(without_a_root) || says("Permission denied")) {
        return Code::permission_denied;
      }
      return says("No such file") || says("does not exist") ? Code::not_found
                                                            : Code::failed_precondition;
    case Problem::MEMORY:
      return Code::resource_exhausted;
    default:
      return Code::internal;
  }
}

}  // namespace

std::string_view name_of(Code code) {
  constexpr std::array<std::string_view, 17> names{"OK",
                                                   "CANCELLED",
                                                   "UNKNOWN",
                                                   "INVALID_ARGUMENT",
                                                   "DEADLINE_EXCEEDED",
                                                   "NOT_FOUND",
                                                   "ALREADY_EXISTS",
                                                   "PERMISSION_DENIED",
                                                   "RESOURCE_EXHAUSTED",
                                                   "FAILED_PRECONDITION",
                                                   "ABORTED",
                                                   "OUT_OF_RANGE",
                                                   "UNIMPLEMENTED",
                                                   "INTERNAL",
                                                   "UNAVAILABLE",
                                                   "DATA_LOSS",
                                                   "UNAUTHENTICATED"};
  const auto number = static_cast<std::size_t>(code);
  return number < names.size() ? names.at(number) : "UNKNOWN";
}

Failure::Failure(Code status, const std::string& message)
    : std::runtime_error(sendable(message)),
      code(status),
      kind(status == Code::invalid_argument ? Problem::VALUE : Problem::OTHER) {}

Failure::Failure(const Problem& error)
    : std::runtime_error(sendable(error.message())), code(code_of(error)), kind(error.kind()) {}

}  // namespace shardex::detail
