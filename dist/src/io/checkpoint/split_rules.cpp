#include "dist/src/io/checkpoint/split_rules.h"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <span>

#include "dist/src/io/checkpoint/partition.h"
#include "dist/src/io/files/json.h"
#include "dist/src/io/files/paths.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "shardex/checkpoint.h"

namespace shardex {

const std::map<std::string, std::string>& shipped_rules() {
  static const std::map<std::string, std::string> rules{
#include "shipped_rules.inc"
  };
  return rules;
}

namespace detail {
namespace {

constexpr std::int64_t most_bytes = 16 << 20;
// Over all rules, of which each has at least one.
constexpr std::int64_t most_segments_in_all = 100'000;
// Each segment has a copy of the names of its settings.
constexpr std::int64_t most_settings = 8;
constexpr std::size_t most_setting_bytes = 256;

[[noreturn]] void refuse(const Json& value, std::string_view key, std::string_view expected) {
  fail(ErrorKind::value, "split", "got {} for \"{}\"; expected {}", brief(value), key, expected);
}

std::string stripped(const std::string& text) {
  const std::size_t first = std::min(text.find_first_not_of(" \t\r\n"), text.size());
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

std::string folded(const std::string& key) {
  std::string text = stripped(key);
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

// Also one that is written as "3" or 3.0.
std::optional<std::int64_t> integer_in(const Json& value) {
  if (value.IsInt64()) return value.GetInt64();
  if (value.IsDouble() && std::abs(value.GetDouble()) < 0x1p53 &&
      value.GetDouble() == std::trunc(value.GetDouble())) {
    return static_cast<std::int64_t>(value.GetDouble());
  }
  const std::string text = stripped(string_in(value));
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && *end == '\0' ? std::optional(number) : std::nullopt;
}

bool flag_of(const Json& value, std::string_view key) {
  if (!value.IsBool()) refuse(value, key, "true or false");
  return value.GetBool();
}

std::string text_of(const Json& value, std::string_view key, std::string_view expected) {
  const std::string text = string_in(value);
  if (stripped(text).empty() || text.size() > most_setting_bytes) {
    refuse(value, key, fmt::format("{}, of at most {} bytes", expected, most_setting_bytes));
  }
  return stripped(text);
}

Quantity quantity_of(const Json& value, std::string_view key, std::int64_t least) {
  const std::optional<std::int64_t> number = integer_in(value);
  if (number && *number >= least) return {*number};
  const std::string text = string_in(value);
  if (number || stripped(text).empty()) {
    refuse(value, key, fmt::format("a whole number from {} up, or the name of a setting", least));
  }
  if (text.size() > most_setting_bytes || std::ranges::count(text, '|') >= most_settings) {
    refuse(value, key,
           fmt::format("at most {} names, of {} bytes in all", most_settings, most_setting_bytes));
  }
  Quantity quantity;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find('|', start), text.size());
    quantity.settings.push_back(stripped(text.substr(start, end - start)));
    start = end + 1;
  }
  return quantity;
}

// Calls `read(key, value)` for each member that says something.
template <class Read>
void for_each_member(const Json& object, std::string_view keys, Read read) {
  std::vector<std::string> seen;
  for (const auto& [name, member] : object.GetObject()) {
    const std::string key = folded(string_in(name));
    if (member.IsNull() || key == "comment" || key.starts_with('_') || key == "//") continue;
    if (std::count(seen.begin(), seen.end(), key) > 0) {
      fail(ErrorKind::value, "split", "got the key {} twice", shown(key));
    }
    seen.push_back(key);
    if (!read(key, member)) {
      fail(ErrorKind::value, "split", "got the key {}; expected {}heads, head_size, groups, repeat",
           shown(string_in(name)), keys);
    }
  }
}

// Whether the key is one that a rule and a segment both have.
bool read_heads(SegmentRule& segment, const std::string& key, const Json& value) {
  if (key == "heads") {
    segment.heads = quantity_of(value, key, 1);
  } else if (key == "head_size") {
    segment.head_size = quantity_of(value, key, 1);
  } else if (key == "groups") {
    segment.groups = quantity_of(value, key, 1);
  } else if (key == "repeat") {
    segment.repeat = flag_of(value, key);
  } else {
    return false;
  }
  return true;
}

std::vector<SegmentRule> segments_of(const Json& value, const SegmentRule& inherited) {
  const std::int64_t count = value.IsArray() ? value.Size() : integer_in(value).value_or(0);
  if (count < 1 || count > most_segments) {
    refuse(value, "segments",
           fmt::format("a list of lengths, or a count, of 1 to {}", most_segments));
  }
  std::vector<SegmentRule> segments(count, inherited);
  for (unsigned at = 0; value.IsArray() && at < value.Size(); ++at) {
    SegmentRule& segment = segments[at];
    if (!value[at].IsObject()) {
      segment.length = quantity_of(value[at], "segments", 0);
      continue;
    }
    for_each_member(value[at], "length, ", [&](const std::string& key, const Json& member) {
      if (key == "length") segment.length = quantity_of(member, key, 0);
      return key == "length" || read_heads(segment, key, member);
    });
  }
  return segments;
}

std::vector<std::string> globs_of(const Json& value) {
  std::vector<std::string> globs;
  for (const Json& glob :
       value.IsArray() ? std::span(value.Begin(), value.End()) : std::span(&value, 1)) {
    if (!glob.IsString()) refuse(glob, "match", "a glob, or a list of globs");
    globs.push_back(stripped(string_in(glob)));
  }
  return globs;
}

Index index_of(const Json& value) {
  if (value.IsInt64()) return value.GetInt64();
  if (!value.IsString()) refuse(value, "index", "text such as \":1000\"");
  return parse_index(string_in(value));
}

void read_rule(SplitRule& rule, const Json& object) {
  if (!object.IsObject()) {
    fail(ErrorKind::value, "split", "got {}; expected an object", brief(object));
  }
  SegmentRule inherited;
  const Json* segments = nullptr;
  bool needs_axis = false;
  const auto read = [&](const std::string& key, const Json& value) {
    if (key == "match") {
      rule.globs = globs_of(value);
    } else if (key == "optional") {
      rule.optional = flag_of(value, key);
    } else if (key == "scales") {
      rule.scales = flag_of(value, key);
    } else if (key == "refuse") {
      rule.refusal = text_of(value, key, "the reason, as text");
    } else if (key == "same_size") {
      rule.same_size = text_of(value, key, "a name, such as \"head_dim\"");
    } else if (key == "index") {
      rule.index = index_of(value);
    } else if (key == "axis") {
      const std::optional<std::int64_t> axis = integer_in(value);
      if (!axis || *axis < -max_axes || *axis >= max_axes) refuse(value, key, "an axis, such as 0");
      rule.axis = static_cast<int>(*axis);
    } else {
      needs_axis = true;
      if (key == "segments") segments = &value;
      if (key == "pad") rule.pad = quantity_of(value, key, 1);
      return key == "segments" || key == "pad" || read_heads(inherited, key, value);
    }
    return true;
  };
  for_each_member(object,
                  "match, axis, segments, pad, index, optional, same_size, refuse, scales, ", read);
  if (rule.globs.empty()) fail(ErrorKind::value, "split", "it has no \"match\"");
  if (rule.refusal && (rule.axis || rule.index)) {
    fail(ErrorKind::value, "split", "it has \"refuse\", and says how to cut; expected one");
  }
  if (rule.scales && (rule.axis || rule.index || rule.refusal)) {
    fail(ErrorKind::value, "split", "it has \"scales\", and says how to cut; expected one");
  }
  if (needs_axis && !rule.axis)
    fail(ErrorKind::value, "split", "it says how to cut, but has no \"axis\"");
  rule.segments = segments != nullptr ? segments_of(*segments, inherited) : std::vector{inherited};
}

JsonDocument json_of(const std::string& source, const std::string& name, bool is_text,
                     const Budget& budget) {
  if (is_text && std::ssize(source) > most_bytes) {
    cannot(Access::read, name,
           fmt::format("it has {} bytes; expected at most {}", source.size(), most_bytes));
  }
  if (is_text) return parse_json(source, JsonStyle::edited, name, budget);
  const auto shipped = shipped_rules().find(source);
  if (shipped != shipped_rules().end())
    return parse_json(shipped->second, JsonStyle::edited, name, budget);
  if (!is_present(source)) {
    cannot(Access::read, source,
           fmt::format("there is no such file; expected auto, a rules file, or one of {}",
                       shipped_rule_names()),
           std::errc::no_such_file_or_directory);
  }
  return read_json(source, budget, most_bytes);
}

std::int64_t bytes_of(const SplitRule& rule) {
  std::size_t bytes = 2 * (sizeof rule + rule.label.size() + rule.same_size.size() +
                           rule.refusal.value_or("").size());
  for (const SegmentRule& segment : rule.segments) {
    bytes += sizeof segment;
    for (const auto* quantity :
         {&segment.length, &segment.heads, &segment.head_size, &segment.groups}) {
      if (*quantity && !(*quantity)->settings.empty()) bytes += 2 * most_setting_bytes;
    }
  }
  return static_cast<std::int64_t>(bytes);
}

}  // namespace

std::string shipped_rule_names() {
  return join(shipped_rules(), ", ", [](const auto& one) { return one.first; });
}

bool SplitRule::matches(const std::string& name) const {
  return std::any_of(globs.begin(), globs.end(), [&](const std::string& glob) {
    return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
  });
}

std::vector<SplitRule> read_rules(const std::string& source, Budget& budget) {
  const bool is_text = stripped(source).starts_with('[') || source.find('\n') != std::string::npos;
  const std::string name = is_text ? "<rules>" : source;
  const JsonDocument list = json_of(source, name, is_text, budget);
  if (!list.IsArray()) {
    cannot(
        Access::read, name,
        fmt::format(R"(it holds {}; expected a list, such as [{{"match": "*.bias", "axis": 0}}])",
                    brief(list)));
  }
  std::vector<SplitRule> rules;
  std::int64_t segments = 0;
  for (const Json& object : list.GetArray()) {
    SplitRule& rule = rules.emplace_back();
    const auto label = [&] {
      return fmt::format("rule {}{:.400} of '{}'", rules.size(),
                         rule.globs.empty() ? "" : " (" + join(rule.globs, ", ", shown) + ")",
                         name);
    };
    try {
      read_rule(rule, object);
    } catch (const Error& error) {
      fail(ErrorKind::value, "split", "{}: {}", label(), error.message());
    }
    rule.label = label();
    segments += std::ssize(rule.segments);
    if (segments > most_segments_in_all) {
      cannot(Access::read, name,
             fmt::format("its first {} rules have {} segments; expected at most {} in all, where a "
                         "rule has at least one",
                         rules.size(), segments, most_segments_in_all));
    }
    budget.spend(bytes_of(rule), name);
  }
  return rules;
}

}  // namespace detail
}  // namespace shardex
