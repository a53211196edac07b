#include "dist/src/io/files/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "dist/src/io/files/formats.h"
#include "mesh/src/fail.h"
#include "mesh/src/scanner.h"
#include "mesh/src/text.h"
#include "ops/src/array/dtypes.h"

namespace shardex::detail {
namespace {

constexpr std::string_view magic = npy_magic;
constexpr std::int64_t most_header_bytes = 1 << 20;

// NumPy's sized code and its one-letter code, in the order of DType.
constexpr std::array<std::array<std::string_view, 2>, all_dtypes.size()> codes{{
    {"b1", "?"},
    {"i1", "b"},
    {"i2", "h"},
    {"i4", "i"},
    {"i8", "q"},
    {"u1", "B"},
    {"u2", "H"},
    {"u4", "I"},
    {"u8", "Q"},
    {"V1", "V1"},
    {"V1", "f1"},  // NumPy saves it as f1, which it cannot load.
    {"f2", "e"},
    {"V2", "V2"},
    {"f4", "f"},
    {"f8", "d"},
    {"c8", "F"},
    {"c16", "D"},
}};

[[noreturn]] void refuse_npy(const Contents& file, std::string_view reason) {
  cannot(Access::read, file.path(), reason);
}

std::string_view unsupported(std::string_view code) {
  switch (code.empty() ? ' ' : code[0]) {
    case 'O':
      return "pickled Python objects";
    case 'S':
    case 'U':
      return "strings";
    case 'M':
    case 'm':
      return "datetimes";
    case 'V':
      return "raw bytes";
    default:
      return code == "f16" || code == "c32" ? "long doubles" : "an unknown type";
  }
}

// Reads the Python dictionary. Its errors are about the text, and do not know the file.
class Dictionary {
 public:
  explicit Dictionary(std::string_view text)
      : in_("header", text, "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4)}") {}

  StoredArray read() {
    in_.expect("{");
    std::array<bool, 3> seen{};
    while (!in_.take("}")) {
      const std::string_view quote = open_quote();
      const std::string key = in_.name();
      in_.expect(quote);
      in_.expect(":");
      if (key == "descr") {
        read_type();
        seen[0] = true;
      } else if (key == "fortran_order") {
        stored_.column_major = in_.take("true");
        if (!stored_.column_major && !in_.take("false")) in_.refuse("True or False");
        seen[1] = true;
      } else if (key == "shape") {
        read_shape();
        seen[2] = true;
      } else {
        fail(ErrorKind::file, "header", "its header has the unknown key '{:.40}'", key);
      }
      if (in_.take(",")) continue;
      in_.expect("}");
      break;
    }
    if (seen != std::array{true, true, true}) {
      fail(ErrorKind::file, "header", "its header lacks one of descr, fortran_order and shape");
    }
    return stored_;
  }

 private:
  std::string_view open_quote() {
    in_.take("u");
    if (in_.take("\"")) return "\"";
    in_.expect("'");
    return "'";
  }

  void read_type() {
    if (in_.take("[") || in_.take("(")) {
      fail(ErrorKind::file, "header",
           "it holds a structured array; expected numbers or bools, so save each field alone");
    }
    const std::string_view quote = open_quote();
    stored_.big_endian = in_.take(">");
    if (!stored_.big_endian && !in_.take("<") && !in_.take("|")) in_.take("=");
    const std::string code = in_.take("?") ? "?" : in_.name();
    const auto* dtype = std::find_if(all_dtypes.begin(), all_dtypes.end(), [&](DType candidate) {
      const auto& [sized, letter] = codes.at(static_cast<int>(candidate));
      return code == sized || code == letter || code == to_string(candidate);
    });
    if (dtype == all_dtypes.end()) {
      fail(ErrorKind::file, "header",
           "it holds {} ('{:.40}'); expected bools, integers, floats or complex numbers",
           unsupported(code), code);
    }
    stored_.dtype = *dtype;
    in_.expect(quote);
  }

  void read_shape() {
    const std::string_view close = in_.take("[") ? "]" : ")";
    if (close == ")") in_.expect("(");
    stored_.shape.clear();
    while (!in_.take(close)) {
      stored_.shape.push_back(in_.number(0, INT64_MAX));
      in_.take("l");
      if (in_.take(",")) continue;
      in_.expect(close);
      break;
    }
    (void)element_count(stored_.shape);
  }

  Scanner in_;
  StoredArray stored_;
};

StoredArray parse_dictionary(const Contents& file, std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c < ' ' || c > '~'; }, ' ');
  text.erase(text.find_last_not_of(' ') + 1);
  try {
    return Dictionary(text).read();
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::file) refuse_npy(file, error.message());
    refuse_npy(file, fmt::format("its header is damaged: {}", error.message()));
  }
}

DType checked_dtype(const Contents& file, DType stored, std::optional<DType> named) {
  if (stored == DType::float8_e4m3fn) {
    if (named == DType::float8_e4m3fn || named == DType::float8_e5m2) return *named;
    refuse_npy(file,
               "its elements are anonymous bytes ('V1'), as NumPy saves 8-bit floats; if that is "
               "what they are, give the dtype float8_e4m3fn or float8_e5m2");
  }
  if (stored == DType::bfloat16 && named != stored) {
    refuse_npy(
        file,
        "its elements are two anonymous bytes ('V2'), as NumPy saves bfloat16; if that is what "
        "they are, give the dtype bfloat16");
  }
  return stored;
}

StoredArray parse_npy(const Contents& file, std::optional<DType> named, std::string* comment) {
  const std::int64_t size = file.size();
  const auto require = [&](std::int64_t bytes, std::string_view what) {
    if (size >= bytes) return;
    refuse_npy(file, fmt::format("it is cut off: it has {} bytes, and needs {} for {}", size, bytes,
                                 what));
  };
  const std::string start = file.first_bytes(12);
  if (start.empty() || !magic.starts_with(std::string_view(start).substr(0, magic.size()))) {
    refuse_npy(file, fmt::format("expected a .npy file, but {}",
                                 other_format(start).value_or(
                                     "it does not start as one that numpy.save writes")));
  }
  require(12, "the start of a header");
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) {
    refuse_npy(file, fmt::format("it has .npy version {}; expected 1, 2 or 3", version));
  }
  const int width = version == 1 ? 2 : 4;
  std::int64_t length = 0;
  std::memcpy(&length, &start[8], width);
  require(8 + width + length, "its header");
  if (length > most_header_bytes) {
    refuse_npy(file, fmt::format("its header has {} bytes; expected at most {}", length,
                                 most_header_bytes));
  }
  std::string text = file.text(8 + width, length);
  if (const std::size_t mark = text.find('#'); comment != nullptr && mark != std::string::npos) {
    *comment = text.substr(mark + 1);
  }

  StoredArray stored = parse_dictionary(file, std::move(text));
  stored.offset = 8 + width + length;
  stored.dtype = checked_dtype(file, stored.dtype, named);
  require(stored.offset + std::min(stored.nbytes(), INT64_MAX - stored.offset),
          to_string(stored.dtype) + to_string(stored.shape));
  return stored;
}

}  // namespace

StoredArray read_npy_header(const File& file, std::optional<DType> named, std::string* comment) {
  StoredArray stored = parse_npy(file, named, comment);
  if (named && named != stored.dtype) {
    refuse_npy(file,
               fmt::format("it holds {}, but the dtype {} was given; load it, then use astype",
                           to_string(stored.dtype), to_string(*named)));
  }
  return stored;
}

StoredArray read_npz_header(const Contents& entry, std::optional<DType> named) {
  return parse_npy(entry, named, nullptr);
}

std::string npy_header(DType dtype, const Shape& shape, const std::string& comment) {
  constexpr std::size_t alignment = 64;
  constexpr std::size_t preamble = magic.size() + 4;
  std::string text =
      fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                  item_size(dtype) == 1 ? '|' : '<', codes.at(static_cast<int>(dtype))[0],
                  join(shape, ", "), shape.size() == 1 ? "," : "");
  if (!comment.empty()) text += " #" + comment;
  text.append(alignment - 1 - (preamble + text.size()) % alignment, ' ');
  text += '\n';
  const std::string version_and_length{1, 0, static_cast<char>(text.size() % 256),
                                       static_cast<char>(text.size() / 256)};
  return std::string(magic) + version_and_length + text;
}

}  // namespace shardex::detail
