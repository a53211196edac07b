#include "launch/src/serve/failure.h"

#include <array>
#include <cerrno>
#include <system_error>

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

// An error crosses ranks as a kind and a text, so the finer cases are told by their words. Those
// count only at the very start or end, where no name can stand: names are always in quotes.
bool lacks_name(std::string_view message) {
  const std::size_t operation_end = message.find("] ");
  return operation_end != std::string_view::npos &&
         message.substr(operation_end).starts_with("] there is no '");
}

Code code_of_file_error(std::string_view message) {
  constexpr std::string_view on_rank = " (on rank ";
  if (const std::size_t at = message.rfind(on_rank);
      at != std::string_view::npos && message.ends_with(')') &&
      message.find_first_not_of("0123456789", at + on_rank.size()) == message.size() - 1) {
    message = message.substr(0, at);
  }
  const auto is_for = [&](std::string_view reason) {
    return message.ends_with(fmt::format("': {}", reason));
  };
  const std::error_category& system = std::generic_category();
  if (is_for(outside_the_root) || is_for(without_a_root) || is_for(system.message(EACCES))) {
    return Code::permission_denied;
  }
  return is_for(system.message(ENOENT)) || is_for("its directory does not exist")
             ? Code::not_found
             : Code::failed_precondition;
}

Code code_of(const Problem& error) {
  switch (error.kind()) {
    case Problem::INDEX:
      return Code::out_of_range;
    case Problem::VALUE:
    case Problem::TYPE:
    case Problem::NUMBER_OVERFLOW:
      return lacks_name(error.message()) ? Code::not_found : Code::invalid_argument;
    case Problem::FILE:
      return code_of_file_error(error.message());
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
