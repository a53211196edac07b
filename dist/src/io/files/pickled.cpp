#include "dist/src/io/files/pickled.h"

#include <fmt/core.h>

#include "mesh/src/text.h"

namespace shardex::detail::pickled {

std::string integer(std::int64_t value) {
  const auto* bytes = reinterpret_cast<const char*>(&value);
  return value == static_cast<std::int32_t>(value) ? "J" + std::string(bytes, 4)
                                                   : "\x8a\x08" + std::string(bytes, 8);
}

std::string text(std::string_view value) {
  const auto size = static_cast<std::uint32_t>(value.size());
  return "X" + std::string(reinterpret_cast<const char*>(&size), 4) + std::string(value);
}

std::string counts(const Shape& values) { return tuple(join(values, "", integer)); }
std::string tuple(const std::string& items) { return "(" + items + "t"; }
std::string list(const std::string& items) { return "](" + items + "e"; }
std::string dict(const std::string& entries) { return "}(" + entries + "u"; }

std::string global(std::string_view name) {
  const std::size_t dot = name.rfind('.');
  return fmt::format("c{}\n{}\n", name.substr(0, dot), name.substr(dot + 1));
}

std::string call(std::string_view function, const std::string& arguments) {
  return global(function) + tuple(arguments) + "R";
}

std::string object(std::string_view type, const std::string& state) {
  return global(type) + ")\x81" + state + "b";
}

std::string reference(const std::string& id) { return id + "Q"; }
std::string file(const std::string& value) { return "\x80\x02" + value + "."; }

}  // namespace shardex::detail::pickled
