// Headers, indexes, rules and manifests. Their readers take paths, so the input becomes a file.
#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>

#include "dist/src/io/checkpoint/conversion.h"
#include "dist/src/io/checkpoint/manifest.h"
#include "dist/src/io/files/npy.h"
#include "mesh/src/geometry.h"
#include "tests/fuzz/target.h"

namespace shardex::fuzz {
namespace {

using namespace detail;
using namespace std::string_literals;

class Folder {
 public:
  Folder() { require(::mkdtemp(path_.data()) != nullptr, "there is a temporary folder"); }
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "shardex-fuzz-XXXXXX";
};

// The fuzzer would rarely hit on a length that fits.
std::string with_length(const std::string& header, int width) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), width) + header;
}

void check_inside(const StoredArray& stored, const File& file) {
  require(stored.offset >= 0 && stored.offset <= file.size() &&
              surely([&] { return stored.nbytes(); }) <= file.size() - stored.offset,
          "data lies inside its file");
  surely([&] {
    Array into = Array::empty(stored.shape, stored.dtype);
    read_box(file, stored, stored.whole(), into);
    return into;
  });
}

void run_npy(const std::string& input) {
  const std::string bytes =
      input[0] == '{' ? "\x93NUMPY\1\0"s + with_length(input, 2) + std::string(256, 1) : input;
  const File file(file_of("a.npy", bytes));
  const std::optional<DType> named =
      input.find("bf") == input.npos ? std::nullopt : std::optional(DType::bfloat16);
  const StoredArray stored = read_npy_header(file, named);
  check_inside(stored, file);
  const File copy(
      file_of("b.npy", npy_header(stored.dtype, stored.shape) + bytes.substr(stored.offset)));
  const StoredArray again = surely([&] { return read_npy_header(copy, stored.dtype); });
  require(again.shape == stored.shape, "a header is read as it was written");
}

// A header, and after a `|` its data.
std::string safetensors_of(std::string text) {
  const std::string header = take_until(text, '|');
  return with_length(header, 8) + text;
}

const std::string two_tensors =
    R"({"__metadata__":{"format":"pt"},"a":{"dtype":"F16","shape":[2,1],"data_offsets":[0,4]},)"
    R"("b":{"dtype":"U8","shape":[],"data_offsets":[4,5]}}|12345)";

// Input that begins with `{` is a header, with a space an index, and with anything else a file.
Catalog catalog_of(const std::string& input) {
  if (input[0] != ' ') {
    return open_catalog(file_of("a.safetensors", input[0] == '{' ? safetensors_of(input) : input));
  }
  static const std::string one = file_of("1", safetensors_of(two_tensors));
  static const std::string other =
      file_of("2", safetensors_of(R"({"c":{"dtype":"I8","shape":[0],"data_offsets":[0,0]}})"));
  return open_catalog(file_of(index_name, input.substr(1)));
}

void run_safetensors(const std::string& input) {
  const Catalog catalog = catalog_of(input);
  for (const StoredTensor& tensor : catalog.tensors) {
    check_inside(*tensor.piece(0), File(catalog.files.at(tensor.places[0].file).path));
  }
  if (catalog.kind != Catalog::Kind::safetensors) return;
  Catalog merged = plan_merge(catalog, "b.safetensors", {}).target;
  std::string bytes = lay_out(merged).at(0);
  bytes.resize(merged.files[0].bytes);
  const Catalog again = surely([&] { return open_catalog(file_of("b.safetensors", bytes)); });
  require(again.metadata == catalog.metadata &&
              std::ranges::equal(again.tensors, catalog.tensors, std::equal_to<Head>()),
          "a header is read as it was written");
}

// Each element is read from exactly one place, which lies inside its piece.
void check_pieces(const StoredTensor& tensor) {
  const Shape& shape = tensor.partition.shape();
  std::int64_t found = 0;
  for (const Share& share : tensor.partition.sources({Shape(shape.size(), 0), shape})) {
    const std::optional<StoredArray> piece = tensor.piece(share.piece);
    require(piece && overlap(share.hull, piece->whole()) == share.hull, "a share is in its piece");
    for (const Share::Block& block : share.blocks) found += element_count(block.in_tensor.shape);
  }
  require(found == element_count(shape), "the pieces hold every element");
}

Catalog manifest_of(const std::string& text) {
  Budget budget("fuzz", 64 << 20, 0);
  return read_manifest(file_of(manifest_name, text), budget);
}

void check_split(const Catalog& catalog) {
  const std::string text = manifest_text(catalog);
  const Catalog again = surely([&] { return manifest_of(text); });
  require(manifest_text(again) == text, "a manifest is read as it was written");
  for (const StoredTensor& tensor : catalog.tensors) {
    surely([&] { return check_pieces(tensor), true; });
  }
}

void run_rules(const std::string& input) {
  static const std::string config = file_of("config.json", R"({"h": 4, "g": 2, "none": null})");
  Catalog model{Catalog::Kind::safetensors, "model"};
  model.tensors.emplace_back(head_of("a.b", DType::float32, {24}), 0);
  model.tensors.emplace_back(head_of("a.w", DType::float16, {12, 8}), 0);
  model.tensors.emplace_back(head_of("e", DType::uint8, {0, 3}), 0);
  model.tensors.emplace_back(head_of("q", DType::uint8, {48, 2}), 0);
  model.tensors.emplace_back(head_of("q_scale", DType::float32, {12, 1}), 0);
  const int pieces = 1 + static_cast<int>(input.size() % 4);
  const Conversion split =
      plan_split(model, "out", {pieces, file_of("rules.json", input), config}, {});
  // Printing and reading thousands of layouts would leave no time for the rules.
  for (const StoredTensor& tensor : split.target.tensors) {
    if (tensor.partition.layouts().size() > 8) return;
  }
  check_split(split.target);
}

void run_manifest(const std::string& input) {
  const Catalog catalog = manifest_of(input);
  check_split(catalog);
  for (const StoredTensor& tensor : catalog.tensors) {
    (void)attempt([&] { return Partition(tensor.extent(), tensor.partition.cut(), 4); });
  }
}

std::string manifest_with(std::string_view tensor) {
  return fmt::format(R"({{"version":1,"files":["0","1"],"tensors":[{{"name":"a",{}}}]}})", tensor);
}

}  // namespace

std::string file_of(std::string_view name, const std::string& bytes) {
  static const Folder folder;
  std::string path = path_in(folder.path(), name);
  ::unlink(path.c_str());
  std::FILE* file = std::fopen(path.c_str(), "wb");
  require(file != nullptr && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
              std::fclose(file) == 0,
          "a temporary file can be written");
  return path;
}

Target npy() {
  return {
      "npy",
      run_npy,
      {"{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }",
       R"({"shape": [2L, 0], u'descr': '>c16', 'fortran_order': True})",
       "{'descr':'>i2','fortran_order':True,'shape':(2,3,2)}",
       "{'descr':'bfloat16','fortran_order':False,'shape':()}",
       "\x93NUMPY\2\0"s + with_length("{'descr':'?','fortran_order':False,'shape':()}", 4) + "1"},
      {"", "PK", "\x93NUMPY\1\0\xff\xff{}"s, "{'descr':'|O','fortran_order':False,'shape':()}",
       "{'descr':'<f8','fortran_order':False,'shape':(99,)}", "{'descr':[('a','<f4')]}"},
      "\x93NUMPY 'descr' 'fortran_order' 'shape' True False (1,) 0, 1, <f2 >f8 |b1 V2 c8 u8 L "
      "9223372036854775807 288230376151711744 4294967296"};
}

Target safetensors() {
  return {
      "safetensors",
      run_safetensors,
      {two_tensors, "{}", safetensors_of("{ }"),
       R"({"é\n":{"dtype":"F4","shape":[4],"data_offsets":[0,2]},"__metadata__":null}|12)",
       R"({"a":{"dtype":"F8_E4M3","shape":[1],"data_offsets":[0,1],"more":[1.5,true]}}|1)",
       " /* */ {\"weight_map\": {\"a\": \"1\", \"c\": \"./2\",}, \"metadata\": NaN} # end\r",
       " \xff\xfe{\0\"\0w\0e\0i\0g\0h\0t\0_\0m\0a\0p\0\"\0:\0{\0}\0}\0"s},
      {"", "{", "{}|1", R"({"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}|123)",
       R"({"a":1,"a":2})", R"( {"weight_map": {"a": "../1"}})", R"( {"weight_map": {"c": "1"}})"},
      R"("dtype": "shape": "data_offsets": "__metadata__": "weight_map": "BOOL" "BF16" "C64" )"
      R"("F8_" [0,0] null true \u0000 \ud800 \udc00 1e999 1e-999 -0 // /* */ Infinity | )"
      "9223372036854775807 18446744073709551616 288230376151711744 \xef\xbb\xbf \xfe\xff"};
}

Target rules() {
  return {
      "rules",
      run_rules,
      {"[]", R"([{"match": "*.w", "axis": -1}, {"match": ["e", "?.[a-c]"], "axis": 0, "pad": 8}])",
       R"([{"match": "a.*", "axis": 0, "segments": 3, "heads": "none|h", "groups": "g"}])",
       R"([{"match":"a.w","axis":0,"segments":[4,{"length":"8","head_size":4,"repeat":true}]}])",
       "// A comment\n[{\" Match\": \"a.w\", \"index\": \"[3, 1], ::-2\", \"axis\": 1.0,},]",
       R"([{"match": "z", "optional": true, "_why": 1}, {"match": "*b", "index": 2}])",
       R"([{"match": "*_scale", "scales": true}, {"match": "q", "axis": 0, "optional": true}])"},
      {"", "{}", "[1]", R"([{"match": "z"}])", R"([{"match": "*", "heads": 2}])",
       R"([{"match": "*", "axis": 2}])", R"([{"match": "a.b", "axis": 0, "heads": 5}])"},
      R"("match": "axis": "segments": "length": "heads": "head_size": "groups": "repeat": )"
      R"("pad": "scales": "index": "optional": "comment": "*" "e" "h" "g" true null [ ] { } None ... :: )"
      "1024 1048576 9223372036854775807 4611686018427387904 4294967296"};
}

Target manifests() {
  const std::string mesh = R"("mesh":{"dims":[{"size":2}]})";
  const std::string cut = R"("dtype":"I16","shape":[4,1],"bytes":8,"axis":0,"crc32":[1,2],)";
  const std::string half = "{" + mesh + R"(,"shape":[2,1],"placements":[{"shard":{"axis":0}}]})";
  return {
      "manifests",
      run_manifest,
      {R"({"version":1,"files":["0"],"metadata":[{"key":"k","value":"v"}],"later":[{}],)"s +
           R"("settings":[{"name":"h","value":"4"}]})",
       manifest_with(cut + R"("segments":[{"length":2,"heads":2,"groups":1},{"length":2}],)" +
                     R"("layouts":[)" + half + "," + half + "]"),
       manifest_with(
           cut + R"("segments":[{"length":4}],"pad":3,"layouts":[{)" + mesh +
           R"(,"shape":[6,1],"placements":[{"shard":{"sizes":[1,5],"backward":true}}]}])"),
       manifest_with(R"("dtype":"F4","shape":[2],"bytes":1,"crc32":[0,0],"layouts":[{"mesh":)"
                     R"({"dims":[{"name":"p","size":1}],"ranks":[1]},"shape":[1],)"
                     R"("placements":[{"replicate":{}}]}])"),
       manifest_with(R"("dtype":"U8","bytes":1,"crc32":[0,0],"layouts":[{)" + mesh +
                     R"(,"placements":[{"only":{"coordinate":1}}]}])")},
      {"", "{}", R"({"version":3,"files":["0"]})", manifest_with(cut + R"("layouts":[])")},
      R"("version": "files": "tensors": "name": "dtype": "shape": "bytes": "axis": "segments": )"
      R"("length": "heads": "groups": "repeat":true "pad": "block": "layouts": "crc32": "mesh": "dims": )"
      R"("size": "ranks": "placements": {"replicate":{}} {"shard":{}} {"partial":{}} {"only":{}} )"
      R"("sizes": {"size":1}, null -1 0, 9223372036854775807 288230376151711744 2147483647)"};
}

}  // namespace shardex::fuzz
