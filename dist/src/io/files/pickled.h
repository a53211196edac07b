#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shardex/shape.h"

/// Writing pickles, in protocol 2. Each function gives the code of one value, and takes that of its
/// parts.
namespace shardex::detail::pickled {

inline const std::string none = "N";
inline const std::string no = "\x89";
[[nodiscard]] std::string integer(std::int64_t value);
[[nodiscard]] std::string text(std::string_view value);
[[nodiscard]] std::string counts(const Shape& values);
[[nodiscard]] std::string tuple(const std::string& items);
[[nodiscard]] std::string list(const std::string& items);
/// Of keys and values in turn.
[[nodiscard]] std::string dict(const std::string& entries);
[[nodiscard]] std::string global(std::string_view name);
[[nodiscard]] std::string call(std::string_view function, const std::string& arguments);
[[nodiscard]] std::string object(std::string_view type, const std::string& state);
[[nodiscard]] std::string reference(const std::string& id);
/// A whole pickle.
[[nodiscard]] std::string file(const std::string& value);

}  // namespace shardex::detail::pickled
