#include "proto/src/json_size.h"

#include <fmt/core.h>

#include <algorithm>

namespace shardex::detail {

JsonSize JsonSize::of(std::string_view text) {
  JsonSize size{std::ssize(text), 0, 0, 0};
  int depth = 0;
  bool value_follows = true;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == ' ' || (c >= '\t' && c <= '\r')) continue;
    const bool opens = c == '[' || c == '{';
    const bool closes = c == ']' || c == '}';
    size.values += value_follows && !closes ? 1 : 0;
    value_follows = opens || c == ',';
    size.objects += c == '{' ? 1 : 0;
    depth += (opens ? 1 : 0) - (closes ? 1 : 0);
    size.depth = std::max(size.depth, depth);
    if (c != '"' && c != '\'') continue;  // Protobuf takes single quotes too.
    for (++at; at < text.size() && text[at] != c; ++at) at += text[at] == '\\' ? 1 : 0;
  }
  return size;
}

std::optional<std::string> JsonSize::excess(const JsonSize& most) const {
  const auto has = [](std::int64_t count, std::string_view what, std::int64_t limit) {
    return fmt::format("has {} {}; expected at most {}", count, what, limit);
  };
  if (bytes > most.bytes) return has(bytes, "bytes", most.bytes);
  if (depth > most.depth) return fmt::format("is nested more than {} deep", most.depth);
  if (values > most.values) return has(values, "JSON values", most.values);
  if (objects > most.objects) return has(objects, "JSON objects", most.objects);
  return std::nullopt;
}

}  // namespace shardex::detail
