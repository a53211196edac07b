#pragma once

#include <string>

namespace shardex::detail {

/// With '?' for each byte that is not part of a UTF-8 character. Protobuf strings take no others.
[[nodiscard]] std::string valid_utf8(std::string text);

void append_utf8(std::string& text, char32_t character);

}  // namespace shardex::detail
