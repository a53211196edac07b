#include "dist/src/io/files/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "dist/src/io/files/formats.h"
#include "dist/src/io/files/json.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "ops/src/array/dtypes.h"

namespace shardex::detail {
namespace {

constexpr std::int64_t length_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";

// In the order of DType.
constexpr std::array<std::string_view, all_dtypes.size()> formats{
    "BOOL",    "I8",      "I16", "I32",  "I64", "U8",  "U16", "U32", "U64",
    "F8_E4M3", "F8_E5M2", "F16", "BF16", "F32", "F64", "C64", ""};

[[noreturn]] void refuse(const File& file, std::string_view reason) {
  cannot(Access::read, file.path(), reason);
}

Shape counts_in(const Json& entry, std::string_view key) {
  const Json* list = member_of(entry, key);
  if (list == nullptr || !list->IsArray()) {
    fail(ErrorKind::file, "load", "expected a list as \"{}\"", key);
  }
  Shape counts;
  for (const Json& item : list->GetArray()) {
    if (!item.IsInt64() || item.GetInt64() < 0) {
      fail(ErrorKind::file, "load", "got {} in \"{}\"; expected a count", brief(item), key);
    }
    counts.push_back(item.GetInt64());
  }
  return counts;
}

// With the offset as the header gives it.
HeaderEntry entry_of(const std::string& name, const Json& member) {
  const Json* format = member_of(member, "dtype");
  if (format == nullptr || string_in(*format).empty()) {
    fail(ErrorKind::file, "load", "expected an object with a \"dtype\"");
  }
  const Shape range = counts_in(member, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) {
    fail(ErrorKind::file, "load", "got the data_offsets {:.80}; expected a start and an end",
         to_string(range));
  }
  return {head_of(name, string_in(*format), counts_in(member, "shape"), range[1] - range[0]),
          range[0]};
}

std::map<std::string, std::string> metadata_of(const File& file, const Json& member) {
  if (member.IsNull()) return {};
  if (!member.IsObject()) {
    refuse(file, fmt::format("its {} is {}; expected an object", metadata_key, brief(member)));
  }
  std::map<std::string, std::string> metadata;
  for (const auto& [key, item] : member.GetObject()) {
    if (!item.IsString()) {
      refuse(file, fmt::format("{} in its {} is {}; expected a string", shown(string_in(key)),
                               metadata_key, brief(item)));
    }
    metadata.emplace(string_in(key), string_in(item));
  }
  return metadata;
}

std::string header_text(const File& file, const Budget& budget) {
  const std::int64_t size = file.size();
  const std::string start = Contents(file).first_bytes(16);
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), std::min(size, length_bytes));
  if (size == 0 || length > most_json.bytes) {
    const std::string excess =
        fmt::format("its header would have {} bytes; the most is {}", length, most_json.bytes);
    refuse(file, fmt::format("expected a safetensors file, but {}",
                             other_format(start).value_or(excess)));
  }
  if (size < length_bytes + length) {
    refuse(file, fmt::format("it is cut off: it has {} bytes, and needs {} for its header", size,
                             length_bytes + length));
  }
  budget.check(json_copies * static_cast<std::int64_t>(length), file.path());
  return Contents(file).text(length_bytes, static_cast<std::int64_t>(length));
}

// Makes the offsets count from the start of the file.
void check_coverage(const File& file, std::vector<HeaderEntry>& entries, std::int64_t start) {
  const auto span = [](const HeaderEntry& entry) {
    return std::pair(entry.offset, entry.head.nbytes());
  };
  std::sort(entries.begin(), entries.end(),
            [&](const HeaderEntry& a, const HeaderEntry& b) { return span(a) < span(b); });
  const std::int64_t room = file.size() - start;
  std::int64_t end = 0;
  std::string before = "the header";
  for (HeaderEntry& entry : entries) {
    if (entry.offset != end) {
      refuse(file, fmt::format("tensor {} starts at offset {}; expected {}, where {} ends",
                               shown(entry.head.name), entry.offset, end, before));
    }
    if (entry.head.nbytes() > room - end) {
      refuse(file, fmt::format("it is cut off in tensor {}, which has {} of its {} bytes",
                               shown(entry.head.name), room - end, entry.head.nbytes()));
    }
    end += entry.head.nbytes();
    entry.offset += start;
    before = "tensor " + shown(entry.head.name);
  }
  if (end != room) {
    refuse(file, fmt::format("{} bytes follow {}; expected none", room - end, before));
  }
}

}  // namespace

std::string Head::type_name() const {
  return opaque_bytes || format.starts_with("F8_") ? format : to_string(dtype);
}

Head head_of(std::string name, DType dtype, Shape shape) {
  return {std::move(name), std::string(formats.at(static_cast<int>(dtype))), dtype,
          std::move(shape)};
}

Head head_of(std::string name, std::string format, Shape shape, std::int64_t bytes) {
  const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
  if (format.empty() || format.size() > 32 ||
      !std::all_of(format.begin(), format.end(), is_plain)) {
    fail(ErrorKind::file, "load", "got the dtype {}; expected a name such as F32", shown(format));
  }
  Head head{std::move(name), std::move(format), DType::uint8, std::move(shape)};
  const std::int64_t count = element_count(head.shape);
  const auto* known = std::find(formats.begin(), formats.end(), head.format);
  if (known != formats.end()) {
    head.dtype = all_dtypes.at(known - formats.begin());
  } else if (!head.format.starts_with("F8_")) {
    if (bytes < 0) fail(ErrorKind::file, "load", "got {} bytes; expected a count", bytes);
    head.opaque_bytes = bytes;
    return head;
  }
  const int item = item_size(head.dtype);
  if (bytes % item != 0 || bytes / item != count) {
    fail(ErrorKind::file, "load", "it has {} bytes; expected {} elements of {} for {}{}", bytes,
         count, item, head.format, to_string(head.shape));
  }
  return head;
}

SafetensorsHeader read_safetensors_header(const File& file, const Budget& budget) {
  const std::string text = header_text(file, budget);
  const JsonDocument json = parse_json(text, JsonStyle::strict, file.path(), budget, "its header");
  if (!json.IsObject()) {
    refuse(file, fmt::format("its header is {}; expected an object", brief(json)));
  }
  SafetensorsHeader header;
  for (const auto& [key, member] : json.GetObject()) {
    const std::string name = string_in(key);
    if (name == metadata_key) {
      header.metadata = metadata_of(file, member);
      continue;
    }
    try {
      header.entries.push_back(entry_of(name, member));
    } catch (const Error& error) {
      refuse(file, fmt::format("tensor {}: {}", shown(name), error.message()));
    }
  }
  check_coverage(file, header.entries, length_bytes + std::ssize(text));
  return header;
}

std::string safetensors_header(const std::string& path, std::vector<HeaderEntry>& entries,
                               const std::map<std::string, std::string>& metadata) {
  std::vector<HeaderEntry*> order;
  order.reserve(entries.size());
  for (HeaderEntry& entry : entries) order.push_back(&entry);
  const auto width = [](const HeaderEntry* entry) {
    return entry->head.opaque_bytes ? 0 : item_size(entry->head.dtype);
  };
  std::stable_sort(order.begin(), order.end(),
                   [&](const HeaderEntry* a, const HeaderEntry* b) { return width(a) > width(b); });

  std::vector<std::string> members;
  if (!metadata.empty()) {
    members.push_back(
        fmt::format("\"{}\":{{{}}}", metadata_key, join(metadata, ",", [](auto& item) {
                      return json_string(item.first) + ":" + json_string(item.second);
                    })));
  }
  std::int64_t end = 0;
  for (HeaderEntry* entry : order) {
    const Head& head = entry->head;
    if (head.format.empty() || head.name == metadata_key) {
      cannot(Access::write, path,
             fmt::format("safetensors cannot hold tensor {}, since it has no such {}",
                         shown(head.name), head.format.empty() ? "type as complex128" : "name"));
    }
    entry->offset = end;
    if (__builtin_add_overflow(end, head.nbytes(), &end) || end > INT64_MAX / 2) {
      cannot(Access::write, path, fmt::format("tensor {} is too large", shown(head.name)));
    }
    members.push_back(fmt::format(R"({}:{{"dtype":{},"shape":[{}],"data_offsets":[{},{}]}})",
                                  json_string(head.name), json_string(head.format),
                                  join(head.shape, ","), entry->offset, end));
  }
  std::string text = "{" + join(members, ",", [](const std::string& item) { return item; }) + "}";
  text.append(-text.size() % length_bytes, ' ');
  const std::int64_t length = std::ssize(text);
  if (const auto excess = JsonSize::of(text).excess(most_json)) {
    cannot(Access::write, path, "its header " + *excess);
  }
  for (HeaderEntry& entry : entries) entry.offset += length_bytes + length;
  return std::string(reinterpret_cast<const char*>(&length), length_bytes) + text;
}

}  // namespace shardex::detail
