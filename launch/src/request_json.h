#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "shardex/v1/request.pb.h"

namespace shardex::detail {

/// The request on a line, or none if it is blank or a comment. Beyond protobuf's JSON form, keys
/// may have any letter case, and a number, a bool or a list stands for its text.
[[nodiscard]] std::optional<v1::Request> parse_request(std::string_view line);

/// On one line.
[[nodiscard]] std::string to_json(const v1::Reply& reply);

}  // namespace shardex::detail
