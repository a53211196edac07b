#include "dist/src/io/files/torch.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>

#include "dist/src/io/files/pickle.h"
#include "dist/src/io/files/pickled.h"
#include "mesh/src/geometry.h"
#include "mesh/src/text.h"
#include "ops/src/array/views.h"
#include "shardex/error.h"

namespace shardex::detail {
namespace {

using Pickled = Pickle::Value;
using namespace std::string_view_literals;

struct TorchType {
  std::string_view name;
  /// Newer types have no class of their own, and lie in untyped storage.
  std::string_view storage;
  DType dtype;
  /// As safetensors calls an 8-bit float that is no DType.
  std::string_view format = {};

  [[nodiscard]] Head head() const {
    return format.empty() ? head_of("", dtype, {}) : head_of("", std::string(format), {}, 1);
  }
};

constexpr std::string_view untyped_storage = "torch.storage.UntypedStorage";
constexpr auto torch_types = std::to_array<TorchType>({
    {"torch.bool", "torch.BoolStorage", DType::bool_},
    {"torch.int8", "torch.CharStorage", DType::int8},
    {"torch.int16", "torch.ShortStorage", DType::int16},
    {"torch.int32", "torch.IntStorage", DType::int32},
    {"torch.int64", "torch.LongStorage", DType::int64},
    {"torch.uint8", "torch.ByteStorage", DType::uint8},
    {"torch.uint16", "", DType::uint16},
    {"torch.uint32", "", DType::uint32},
    {"torch.uint64", "", DType::uint64},
    {"torch.float8_e4m3fn", "", DType::float8_e4m3fn},
    {"torch.float8_e5m2", "", DType::float8_e5m2},
    {"torch.float8_e4m3fnuz", "", DType::uint8, "F8_E4M3FNUZ"},
    {"torch.float8_e5m2fnuz", "", DType::uint8, "F8_E5M2FNUZ"},
    {"torch.float8_e8m0fnu", "", DType::uint8, "F8_E8M0"},
    {"torch.float16", "torch.HalfStorage", DType::float16},
    {"torch.bfloat16", "torch.BFloat16Storage", DType::bfloat16},
    {"torch.float32", "torch.FloatStorage", DType::float32},
    {"torch.float64", "torch.DoubleStorage", DType::float64},
    {"torch.complex64", "torch.ComplexFloatStorage", DType::complex64},
    {"torch.complex128", "torch.ComplexDoubleStorage", DType::complex128},
});

const TorchType* type_by(std::string_view TorchType::*field, std::string_view value) {
  const auto* found = std::ranges::find(torch_types, value, field);
  return value.empty() || found == torch_types.end() ? nullptr : found;
}

const TorchType* type_of(const Head& tensor) {
  const auto* found = std::ranges::find_if(
      torch_types, [&](const TorchType& type) { return type.head().format == tensor.format; });
  return found == torch_types.end() ? nullptr : found;
}

// The arguments of these begin with a storage, an offset, a shape and strides.
constexpr std::string_view rebuild_v1 = "torch._utils._rebuild_tensor";
constexpr std::string_view rebuild_v2 = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view rebuild_v3 = "torch._utils._rebuild_tensor_v3";
// Those of this one are one of the above, a class, its arguments, and attributes.
constexpr std::string_view rebuild_with_attributes = "torch._tensor._rebuild_from_type_v2";
// Those of these begin with a tensor.
constexpr std::array rebuild_parameter{"torch._utils._rebuild_parameter"sv,
                                       "torch._utils._rebuild_parameter_with_state"sv};
// Plain data that training scripts save beside the tensors.
constexpr std::array plain_globals{"collections.OrderedDict"sv,
                                   "collections.Counter"sv,
                                   "collections.defaultdict"sv,
                                   "collections.deque"sv,
                                   "argparse.Namespace"sv,
                                   "pathlib.PosixPath"sv,
                                   "pathlib._local.PosixPath"sv,
                                   "datetime.datetime"sv,
                                   "datetime.timedelta"sv,
                                   "builtins.list"sv,
                                   "__builtin__.list"sv,
                                   "builtins.dict"sv,
                                   "__builtin__.dict"sv,
                                   "builtins.float"sv,
                                   "__builtin__.float"sv,
                                   "builtins.int"sv,
                                   "__builtin__.long"sv,
                                   "builtins.set"sv,
                                   "__builtin__.set"sv,
                                   "builtins.complex"sv,
                                   "__builtin__.complex"sv,
                                   "builtins.bytearray"sv,
                                   "__builtin__.bytearray"sv,
                                   "_codecs.encode"sv,
                                   "numpy.dtype"sv,
                                   "numpy.core.multiarray.scalar"sv,
                                   "numpy._core.multiarray.scalar"sv,
                                   "numpy.ndarray"sv,
                                   "numpy.core.multiarray._reconstruct"sv,
                                   "numpy._core.multiarray._reconstruct"sv,
                                   "torch.torch_version.TorchVersion"sv,
                                   "torch.Size"sv,
                                   "torch.device"sv,
                                   "torch.serialization._get_layout"sv,
                                   "torch.Tensor"sv,
                                   "torch.nn.parameter.Parameter"sv};

bool rebuilds_tensor(std::string_view name) {
  return name == rebuild_v1 || name == rebuild_v2 || name == rebuild_v3;
}

bool rebuilds_parameter(std::string_view name) {
  return std::ranges::count(rebuild_parameter, name) > 0;
}

bool torch_allows(std::string_view name) {
  return rebuilds_tensor(name) || rebuilds_parameter(name) || name == rebuild_with_attributes ||
         name == untyped_storage || std::ranges::count(plain_globals, name) > 0 ||
         type_by(&TorchType::name, name) != nullptr ||
         type_by(&TorchType::storage, name) != nullptr;
}

// A reference to a storage is ("storage", its class, its key, its device, its length).
const TorchType& storage_type(const Pickled& id) {
  const TorchType* type = id[1].name() == untyped_storage
                              ? type_by(&TorchType::name, "torch.uint8")
                              : type_by(&TorchType::storage, id[1].name());
  if (type == nullptr) id[1].refuse("a class of storage");
  return *type;
}

// Finds the tensors in a pickle. Their parts are left to the caller, who knows the storages.
class TensorFinder {
 public:
  struct Found {
    Archive::Item item;
    std::string_view storage;
    /// The bytes of its storage that it needs.
    std::int64_t reach = 0;
  };

  TensorFinder(const Pickle& pickle, std::string path, Budget budget)
      : path_(std::move(path)), budget_(budget) {
    budget_.spend(pickle.held(), path_);
    walk(pickle.root(), "", 0);
  }

  [[nodiscard]] Archive placed(const std::function<Enclosed(const std::string&)>& locate,
                               bool big_endian) {
    Archive archive{.skipped = std::move(skipped_)};
    for (Found& found : found_) {
      Archive::Item& item = archive.tensors.emplace_back(std::move(found.item));
      item.place.part = locate(std::string(found.storage));
      item.place.array.big_endian = big_endian;
      if (found.reach > item.place.part.size()) {
        refuse(item.head.name, fmt::format("needs {} bytes of a storage that has {}", found.reach,
                                           item.place.part.size()));
      }
    }
    return archive;
  }

 private:
  static constexpr int most_depth = 32;
  // A pickle can refer to one list many times, and so stand for far more than it holds.
  static constexpr std::int64_t most_entries = 2'000'000;
  static constexpr std::size_t most_name_bytes = 1024;

  [[noreturn]] void refuse(const std::string& name, std::string_view what) const {
    cannot(Access::read, path_, fmt::format("its entry {} {}", shown(name), what));
  }

  void walk(const Pickled& value, const std::string& name, int depth) {
    if (++entries_ > most_entries || depth > most_depth || name.size() > most_name_bytes) {
      refuse(name, fmt::format("is past the limits of {} entries, {} levels and {} bytes in a name",
                               most_entries, most_depth, most_name_bytes));
    }
    if (valid_utf8(name) != name) refuse(name, "has a name that is not UTF-8");
    const std::string_view called = value.kind() == Pickle::Kind::call ? value.name() : "";
    if (rebuilds_parameter(called)) return walk(value.arguments()[0], name, depth + 1);
    if (rebuilds_tensor(called)) return add(name, called, value.arguments());
    if (called == rebuild_with_attributes) {
      return add(name, value.arguments()[0].name(), value.arguments()[2]);
    }
    const std::size_t tensors = found_.size();
    const std::size_t others = skipped_.size();
    const std::string stem = name.empty() ? "" : name + ".";
    budget_.spend(32 * static_cast<std::int64_t>(value.size()), path_);
    if (value.kind() == Pickle::Kind::dict) {
      for (const auto& [key, item] : value.entries()) walk(item, stem + key_of(key), depth + 1);
    } else if (value.kind() == Pickle::Kind::sequence) {
      int at = 0;
      for (const Pickled& item : value.items()) walk(item, stem + std::to_string(at++), depth + 1);
    }
    // What holds no tensor is named as a whole.
    if (found_.size() > tensors || name.empty()) return;
    budget_.spend(64 + 2 * std::ssize(name), path_);
    skipped_.resize(others);
    skipped_.push_back(name);
  }

  static std::string key_of(const Pickled& key) {
    return key.kind() == Pickle::Kind::text ? std::string(key.text().substr(0, most_name_bytes + 1))
           : key.kind() == Pickle::Kind::integer ? std::to_string(key.integer())
                                                 : "?";
  }

  void add(const std::string& name, std::string_view function, const Pickled& arguments) {
    if (!rebuilds_tensor(function) || arguments[0].kind() != Pickle::Kind::reference) {
      refuse(name, "is a tensor without a storage");
    }
    const Pickled id = arguments[0].arguments();
    const TorchType* type =
        function == rebuild_v3 ? type_by(&TorchType::name, arguments[6].name()) : &storage_type(id);
    if (type == nullptr) arguments[6].refuse("a dtype");
    // Its storage has other values than the tensor, or is a view in turn.
    const std::size_t flags = function == rebuild_v3 ? 7 : 6;
    if ((arguments.size() > flags && arguments[flags].size() > 0) ||
        (id.size() > 5 && id[5].kind() != Pickle::Kind::none)) {
      refuse(name, "is a conjugate, a negative or another lazy view; save a clone() of it");
    }
    Found found{{type->head(), {}}, id[2].text()};
    Head& head = found.item.head;
    head.name = name.empty() ? "tensor" : name;
    head.shape = arguments[2].counts();
    budget_.spend(1024 + 2 * std::ssize(name), path_);
    lay(found, arguments[1].count(), arguments[3].counts());
    found_.push_back(std::move(found));
  }

  void lay(Found& found, std::int64_t offset, Shape strides) const {
    const Head& head = found.item.head;
    EnclosedArray& place = found.item.place;
    place.array = {0, head.dtype, head.shape};
    if (strides.size() != head.shape.size()) refuse(head.name, "has strides that do not fit it");
    if (element_count(head.shape) == 0) return;
    std::int64_t last = offset;
    bool by_rows = true;
    bool by_columns = true;
    for (int axis = 0; axis < std::ssize(strides); ++axis) {
      if (head.shape[axis] == 1) {
        strides[axis] = 0;
        continue;
      }
      std::int64_t reach = 0;
      if (__builtin_mul_overflow(head.shape[axis] - 1, strides[axis], &reach) ||
          __builtin_add_overflow(last, reach, &last)) {
        last = INT64_MAX;
      }
      by_rows &= strides[axis] == product(tail(head.shape, axis + 1));
      by_columns &= strides[axis] == product(detail::head(head.shape, axis));
    }
    if (last >= longest_axis) refuse(head.name, "reaches beyond any storage");
    found.reach = (last + 1) * item_size(head.dtype);
    place.array.offset = offset * item_size(head.dtype);
    place.array.column_major = by_columns && !by_rows;
    if (!by_rows && !by_columns) place.strides = std::move(strides);
  }

  std::string path_;
  Budget budget_;
  std::vector<Found> found_;
  std::vector<std::string> skipped_;
  std::int64_t entries_ = 0;
};

// All entries are in one folder, which has the name that the file was saved under.
std::optional<std::string> torch_folder(const Zip& zip) {
  for (const std::string& name : zip.names()) {
    const std::size_t slash = name.find('/');
    if (slash != std::string::npos && name.substr(slash) == "/data.pkl") {
      return name.substr(0, slash + 1);
    }
  }
  return std::nullopt;
}

}  // namespace

bool is_torch(const Zip& zip) { return torch_folder(zip).has_value(); }

Archive read_torch(const File& file, const Zip& zip, const Budget& budget) {
  const std::string folder = torch_folder(zip).value_or("archive/");
  if (zip.has(folder + "constants.pkl")) {
    cannot(Access::read, file.path(), "it is a TorchScript program; save its state_dict() instead");
  }
  const Enclosed described = zip.locate(folder + "data.pkl");
  const Pickle pickle({file, described}, 0, torch_allows, budget);
  if (described.checksum && Contents(file, described).checksum() != described.checksum) {
    cannot(Access::read, file.path(), "its pickle is damaged, as its checksum shows");
  }
  const std::string order = folder + "byteorder";
  const bool big_endian = zip.has(order) && Contents(file, zip.locate(order)).text(0, 3) == "big";
  return TensorFinder(pickle, file.path(), budget)
      .placed([&](const std::string& key) { return zip.locate(folder + "data/" + key); },
              big_endian);
}

// Five pickles: a magic number, a version, the machine, the value, and the keys of the storages.
// Then for each key, the length of its storage in 8 bytes, and the data, which is little-endian.
Archive read_legacy_torch(const File& file, const Budget& budget) {
  constexpr std::string_view number = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.";
  const Contents contents(file, {0, file.size()});
  const auto end_of = [&](std::int64_t start) {
    return Pickle(contents, start, torch_allows, budget).end();
  };
  const std::int64_t second = end_of(0);
  if (second > 64 || !contents.text(0, second).ends_with(number)) {
    cannot(Access::read, file.path(), "it is a pickle, but not one that torch.save wrote");
  }
  const Pickle pickle(contents, end_of(end_of(second)), torch_allows, budget);
  Budget left = budget;
  left.spend(pickle.held(), file.path());
  const Pickle keys(contents, pickle.end(), torch_allows, left);
  // Storages of no tensor take room too.
  std::map<std::string_view, int> item_sizes;
  for (const Pickled& id : pickle.references()) {
    item_sizes.emplace(id[2].text(), item_size(storage_type(id).dtype));
  }
  std::map<std::string, Enclosed, std::less<>> parts;
  std::int64_t offset = keys.end();
  for (const Pickled& key : keys.root().items()) {
    if (!item_sizes.contains(key.text())) key.refuse("the key of a storage");
    std::int64_t length = 0;
    contents.read(offset, &length, 8);
    offset += 8;
    if (length < 0 || length > (contents.size() - offset) / item_sizes[key.text()]) {
      cannot(Access::read, file.path(), "it is cut off in storage " + shown(key.text()));
    }
    const Enclosed part{offset, length * item_sizes[key.text()]};
    if (!parts.emplace(key.text(), part).second) key.refuse("each key once");
    offset += part.bytes;
  }
  const auto locate = [&](const std::string& key) {
    if (!parts.contains(key)) cannot(Access::read, file.path(), "it lacks storage " + shown(key));
    return parts.at(key);
  };
  return TensorFinder(pickle, file.path(), budget).placed(locate, false);
}

Envelope torch_around(const Head& tensor, const Shape& shape, std::uint32_t checksum) {
  using namespace pickled;
  const TorchType& type = *type_of(tensor);
  const bool is_typed = !type.storage.empty();
  const std::int64_t bytes = product(shape) * item_size(type.dtype);
  const std::string id = text("storage") + global(is_typed ? type.storage : untyped_storage) +
                         text("0") + text("cpu") + integer(is_typed ? product(shape) : bytes);
  const std::string arguments = reference(tuple(id)) + integer(0) + counts(shape) +
                                counts(row_major_strides(shape)) + no +
                                call("collections.OrderedDict", "");
  const std::string value =
      is_typed ? call(rebuild_v2, arguments) : call(rebuild_v3, arguments + global(type.name));
  return zip_around({{"archive/data.pkl", pickled::file(value)},
                     {"archive/byteorder", "little"},
                     {"archive/version", "3\n"}},
                    "archive/data/0", bytes, checksum);
}

std::optional<Head> head_of_torch_type(std::string_view type) {
  const TorchType* found = type_by(&TorchType::name, type);
  return found == nullptr ? std::nullopt : std::optional(found->head());
}

std::string_view torch_type_of(const Head& tensor) {
  const TorchType* found = type_of(tensor);
  return found == nullptr ? "" : found->name;
}

}  // namespace shardex::detail
