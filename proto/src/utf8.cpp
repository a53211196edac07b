#include "proto/src/utf8.h"

#include <bit>
#include <string_view>

namespace shardex::detail {
namespace {

// The length of the character that `text` starts with, or 0 if it is malformed.
std::size_t character_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const int length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length > 4 || length > text.size()) return 0;
  char32_t character = lead & (0x7FU >> length);
  for (int at = 1; at < length; ++at) character = character << 6 | (text[at] & 0x3F);
  if (character > 0x10FFFF || (character >= 0xD800 && character < 0xE000)) return 0;
  std::string shortest;
  append_utf8(shortest, character);
  return text.substr(0, length) == shortest ? length : 0;
}

}  // namespace

std::string valid_utf8(std::string text) {
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t length = character_length(std::string_view(text).substr(at));
    if (length == 0) text[at] = '?';
    at += length;
  }
  return text;
}

void append_utf8(std::string& text, char32_t character) {
  if (character < 0x80) {
    text += static_cast<char>(character);
    return;
  }
  int more = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xFF80U >> more | character >> (6 * more));
  while (more-- > 0) text += static_cast<char>(0x80U | (character >> (6 * more) & 0x3FU));
}

}  // namespace shardex::detail
