#include "mesh/src/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool in_name(char c) { return c == '_' || std::isalnum(static_cast<unsigned char>(c)) != 0; }

}  // namespace

bool is_identifier(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::all_of(text.begin(), text.end(), in_name);
}

char Scanner::peek() {
  while (at_ < text_.size() && std::isspace(static_cast<unsigned char>(text_[at_])) != 0) ++at_;
  return at_ < text_.size() ? text_[at_] : '\0';
}

bool Scanner::take(std::string_view token) {
  peek();
  const std::string_view next = text_.substr(at_, token.size());
  const auto same = [](char a, char b) {
    return std::tolower(static_cast<unsigned char>(a)) == static_cast<unsigned char>(b);
  };
  if (!std::equal(next.begin(), next.end(), token.begin(), token.end(), same)) return false;
  at_ += token.size();
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!take(token)) refuse(fmt::format("'{}'", token));
}

void Scanner::expect_end() {
  peek();
  if (at_ < text_.size()) refuse("',' or the end");
}

std::int64_t Scanner::number(std::int64_t low, std::int64_t high) {
  peek();
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
  if (error != std::errc() || value < low || value > high) {
    refuse(high == INT64_MAX ? fmt::format("a number of {} or more", low)
                             : fmt::format("a number from {} to {}", low, high));
  }
  at_ = end - text_.data();
  return value;
}

std::string Scanner::name() {
  if (is_digit(peek())) return {};
  const std::size_t start = at_;
  while (at_ < text_.size() && in_name(text_[at_])) ++at_;
  return std::string(text_.substr(start, at_ - start));
}

void Scanner::refuse(std::string_view expected) {
  peek();
  fail(ErrorKind::value, operation_, "cannot read '{:.200}': expected {} at {}; examples: {}",
       text_, expected, at_ < text_.size() ? fmt::format("'{:.20}'", text_.substr(at_)) : "the end",
       examples_);
}

}  // namespace shardex::detail
