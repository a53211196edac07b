// Pickles, zip archives, the files of torch.save, and DCP's .metadata.
#include "dist/src/io/checkpoint/dcp.h"
#include "dist/src/io/files/npy.h"
#include "dist/src/io/files/pickle.h"
#include "dist/src/io/files/pickled.h"
#include "dist/src/io/files/torch.h"
#include "mesh/src/geometry.h"
#include "tests/fuzz/target.h"

namespace shardex::fuzz {
namespace {

using namespace detail;
using namespace std::string_literals;

std::string zipped(const std::vector<std::pair<std::string, std::string>>& small,
                   const std::string& name, const std::string& data) {
  const auto [before, after] = zip_around(small, name, std::ssize(data), 0);
  return before + data + after;
}

// A bare pickle is put into an archive, whose checksums the fuzzer would not hit on.
void run_archive(const std::string& input) {
  const bool is_whole = input.starts_with("PK") || input.starts_with("\x80");
  const File file(file_of(
      "a.pt",
      is_whole ? input : zipped({{"a/data.pkl", input}}, "a/data/0", std::string(48, 'x'))));
  for (const auto& [head, place] : read_archive(file, {}, {"fuzz", 64 << 20, 0}).tensors) {
    const EnclosedArray& enclosed = place;
    require(enclosed.part.offset >= 0 && enclosed.part.bytes <= file.size() - enclosed.part.offset,
            "an entry lies inside its file");
    if (head.nbytes() > 1 << 20) continue;
    const auto read = [&] {
      Array into = Array::empty(enclosed.array.shape, enclosed.array.dtype);
      read_enclosed({file, enclosed.part}, enclosed, enclosed.array.whole(), into);
      return into;
    };
    // Only inflating shows whether deflated data is sound.
    (void)(enclosed.part.inflated ? read() : surely(read));
  }
}

void run_dcp(const std::string& input) {
  Budget budget("fuzz", 64 << 20, 0);
  for (const StoredTensor& tensor : read_dcp(file_of(dcp_name, input), budget).tensors) {
    std::int64_t found = 0;
    for (const StoredChunk& chunk : tensor.chunks) {
      require(overlap(chunk.box, {Shape(tensor.shape.size(), 0), tensor.shape}) == chunk.box,
              "a chunk lies inside its tensor");
      found += element_count(chunk.box.shape);
    }
    require(found == element_count(tensor.shape), "the chunks hold every element");
  }
}

std::string view_pickle(std::int64_t offset, const Shape& shape, const Shape& strides) {
  using namespace pickled;
  const std::string id =
      text("storage") + global("torch.FloatStorage") + text("0") + text("cpu") + integer(12);
  return call("torch._utils._rebuild_tensor_v2",
              reference(tuple(id)) + integer(offset) + counts(shape) + counts(strides) + no + none);
}

std::string metadata_with(const std::vector<Box>& boxes) {
  std::vector<StoredChunk> chunks;
  chunks.reserve(boxes.size());
  for (const Box& box : boxes) chunks.push_back({box});
  Catalog catalog{Catalog::Kind::dcp, "dcp", {{dcp_file_name(0)}}};
  catalog.tensors.emplace_back(head_of("w", DType::float32, {3, 4}), std::move(chunks));
  catalog.metadata["k"] = "v";
  return dcp_metadata(catalog);
}

constexpr std::string_view pickle_words =
    "( ) ] } t e u s a R b Q N . K\1 M\1\1 q\1 h\1 \x85 \x86 \x87 \x88 \x8c\1a \x93 \x94 \x81 "
    "\x8a\x08\xff\xff\xff\xff\xff\xff\xff\x7f \x8a\x08\1\1\1\1\1\1\1\1 ctorch\nSize\n "
    "ccollections\nOrderedDict\n ctorch\nbfloat16\n ctorch._utils\n_rebuild_tensor_v3\n "
    "ctorch._utils\n_rebuild_parameter\n ctorch._tensor\n_rebuild_from_type_v2\n PK\1\2 PK\5\6";

}  // namespace

Target archives() {
  using namespace pickled;
  const std::string matrix = view_pickle(0, {3, 4}, {4, 1});
  const std::string legacy = file("\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") +
                             file(integer(1001)) + file(dict("")) + file(dict(text("w") + matrix)) +
                             file(list(text("0"))) + "\x0c\0\0\0\0\0\0\0"s + std::string(48, 'x');
  const std::string npz = zipped({}, "x.npy", npy_header(DType::int16, {2}) + "1234");
  return {"archives",
          run_archive,
          {matrix + ".", legacy, npz,
           dict(text("a") + list(view_pickle(1, {2, 3}, {1, 4}) + none) + integer(-1) +
                view_pickle(11, {2, 1}, {0, 99})) +
               ".",
           call("collections.OrderedDict", list(list(text("w") + matrix))) + "q\1."},
          {"", "PK", "]q\1h\1a.", call("os.system", text("true")) + ".",
           view_pickle(1, {3, 4}, {4, 1}) + ".", view_pickle(0, {3, 3}, {INT64_MAX / 32, 1}) + ".",
           legacy.substr(0, legacy.size() - 1), npz.substr(1), file(list(""))},
          pickle_words};
}

Target dcp() {
  const Box top{{0, 0}, {1, 4}};
  return {
      "dcp",
      run_dcp,
      {metadata_with({{{0, 0}, {3, 4}}}),
       metadata_with({top, {{1, 0}, {2, 3}}, {{1, 3}, {2, 1}}, {{3, 0}, {0, 4}}})},
      {"", "N.", metadata_with({top}), metadata_with({top, {{1, 0}, {3, 4}}}),
       metadata_with({top, top, top}), metadata_with({top, {{1, 0}, {2, 3}}, {{1, 2}, {2, 1}}})},
      pickle_words};
}

}  // namespace shardex::fuzz
