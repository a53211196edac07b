#include "dist/src/io/checkpoint/checksums.h"

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <zlib.h>

#include <set>

#include "dist/src/io/checkpoint/round_robin.h"
#include "mesh/src/hash.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

// Calls `visit(tensor, place, piece, number)` for each piece, with `number` counting all places.
template <class Visit>
void for_each_piece(const std::vector<const StoredTensor*>& tensors, Visit visit) {
  std::size_t number = 0;
  for (const StoredTensor* tensor : tensors) {
    for (int piece = 0; piece < std::ssize(tensor->places); ++piece, ++number) {
      if (const std::optional<StoredArray> stored = tensor->piece(piece)) {
        visit(*tensor, tensor->places[piece], *stored, number);
      }
    }
  }
}

// Reads a piece through a buffer, and gives the terms of the runs for which `takes(bytes)` holds.
class Checksummer {
 public:
  explicit Checksummer(CatalogReader& reader) : reader_(reader) {}

  template <class Takes>
  [[nodiscard]] std::uint32_t of(const PieceInFile& place, const StoredArray& piece, Takes takes) {
    const std::int64_t step = file_buffer_bytes / 4;
    const std::int64_t end = piece.offset + piece.nbytes();
    std::uint32_t terms = 0;
    for (std::int64_t offset = piece.offset; offset < end; offset += step) {
      const std::int64_t bytes = std::min(step, end - offset);
      if (!takes(bytes)) continue;
      if (std::ssize(buffer_) < bytes) buffer_ = std::vector<char>(bytes);
      reader_.file(place.file).read(offset, buffer_.data(), bytes);
      terms ^= checksum_term(piece, offset, buffer_.data(), bytes);
    }
    return terms;
  }

 private:
  CatalogReader& reader_;
  std::vector<char> buffer_;
};

void compare_checksum(const CatalogReader& reader, const Head& tensor, const PieceInFile& place,
                      std::uint32_t found) {
  if (found == place.checksum) return;
  reader.check_unchanged();
  cannot(Access::read, reader.catalog().files[place.file].path,
         fmt::format("tensor {} is damaged: its checksum is {}; by the manifest, expected {}",
                     shown(tensor.name), found, place.checksum));
}

// Tensors may view one storage, which is visited once.
template <class Visit>
void for_each_chunk(const std::vector<const StoredTensor*>& tensors, Visit visit) {
  std::set<std::pair<int, std::int64_t>> seen;
  for (const StoredTensor* tensor : tensors) {
    for (const StoredChunk& chunk : tensor->chunks) {
      if (seen.emplace(chunk.file, chunk.stretch.offset).second) visit(*tensor, chunk);
    }
  }
}

void verify_chunk(CatalogReader& reader, const StoredTensor& tensor, const StoredChunk& chunk) {
  const Enclosed part = reader.array_of(tensor, chunk).part;
  if (!part.checksum) return;
  const std::uint32_t found = Contents(reader.file(chunk.file), part).checksum();
  if (found == part.checksum) return;
  reader.check_unchanged();
  cannot(Access::read, reader.catalog().files[chunk.file].path,
         fmt::format("tensor {} is damaged: its checksum is {}; by its zip archive, expected {}",
                     shown(tensor.name), found, *part.checksum));
}

// For each file, whether any rank has read from it.
std::vector<bool> files_read(const World& world, const CatalogReader& reader) {
  constexpr int bits = 32;
  const int files = static_cast<int>(reader.catalog().files.size());
  std::vector<std::int64_t> words(files / bits + 1);
  for (int file = 0; file < files; ++file) {
    if (reader.has_read(file)) words[file / bits] |= std::int64_t{1} << file % bits;
  }
  const std::vector<std::int64_t> all = world.all_gather(words);
  for (std::size_t at = 0; at < all.size(); ++at) words[at % words.size()] |= all[at];
  std::vector<bool> read(files);
  for (int file = 0; file < files; ++file)
    read[file] = (words[file / bits] >> file % bits & 1) != 0;
  return read;
}

}  // namespace

// ISA-L computes zlib's checksum several times as fast, but only zlib can shift one.
std::uint32_t checksum_term(const StoredArray& piece, std::int64_t offset, const void* data,
                            std::int64_t bytes) {
  const std::uint32_t own = crc32_gzip_refl(0, static_cast<const unsigned char*>(data), bytes);
  return crc32_combine(own, 0, piece.offset + piece.nbytes() - offset - bytes);
}

void combine_checksums(const World& world, std::vector<std::uint32_t>& terms) {
  const std::size_t step = std::max<std::int64_t>(file_buffer_bytes / 16 / world.size(), 1);
  for (std::size_t first = 0; first < terms.size(); first += step) {
    const std::span<std::uint32_t> part(&terms[first], std::min(step, terms.size() - first));
    const std::vector<std::int64_t> all = world.all_gather({part.begin(), part.end()});
    std::fill(part.begin(), part.end(), 0);
    for (std::size_t at = 0; at < all.size(); ++at) part[at % part.size()] ^= all[at];
  }
}

std::vector<const StoredTensor*> all_tensors(const Catalog& catalog) {
  std::vector<const StoredTensor*> tensors;
  tensors.reserve(catalog.tensors.size());
  for (const StoredTensor& tensor : catalog.tensors) tensors.push_back(&tensor);
  return tensors;
}

void verify_tensors(const World& world, CatalogReader& reader,
                    const std::vector<const StoredTensor*>& tensors,
                    const CheckpointOptions& options, Verified which) {
  const Catalog& catalog = reader.catalog();
  if (!catalog.has_checksums()) return;
  const std::vector<const StoredTensor*> pieced =
      catalog.has_manifest() ? tensors : std::vector<const StoredTensor*>();
  const std::vector<bool> wanted = which == Verified::pieces_read
                                       ? files_read(world, reader)
                                       : std::vector<bool>(catalog.files.size(), true);
  std::int64_t total = 0;
  for_each_piece(pieced,
                 [&](auto&, const PieceInFile& place, const StoredArray& piece, std::size_t) {
                   if (wanted[place.file]) total += piece.nbytes();
                 });
  for_each_chunk(tensors, [&](auto&, const StoredChunk& chunk) {
    if (wanted[chunk.file]) total += chunk.stretch.bytes;
  });

  std::vector<std::uint32_t> found(pieced.size() * catalog.files.size());
  Checksummer checksummer(reader);
  RoundRobin turns(world, Progress::Pass::verifying, total, options);
  const auto takes = [&](std::int64_t bytes) { return turns.take(bytes); };
  for_each_piece(pieced,
                 [&](auto&, const PieceInFile& place, const StoredArray& piece, auto number) {
                   if (wanted[place.file]) found[number] = checksummer.of(place, piece, takes);
                 });
  for_each_chunk(tensors, [&](const StoredTensor& tensor, const StoredChunk& chunk) {
    if (wanted[chunk.file] && takes(chunk.stretch.bytes)) verify_chunk(reader, tensor, chunk);
  });
  turns.report();

  combine_checksums(world, found);
  for_each_piece(pieced,
                 [&](const Head& tensor, const PieceInFile& place, auto&, std::size_t number) {
                   if (wanted[place.file]) compare_checksum(reader, tensor, place, found[number]);
                 });
}

void verify_locally(CatalogReader& reader, const StoredTensor& tensor) {
  for (const StoredChunk& chunk : tensor.chunks) verify_chunk(reader, tensor, chunk);
  if (!reader.catalog().has_manifest()) return;
  Checksummer checksummer(reader);
  for_each_piece(
      {&tensor}, [&](auto&, const PieceInFile& place, const StoredArray& piece, std::size_t) {
        compare_checksum(reader, tensor, place,
                         checksummer.of(place, piece, [](std::int64_t) { return true; }));
      });
}

void check_one_version(const World& world, CatalogReader& reader,
                       const std::vector<const StoredTensor*>& tensors) {
  std::uint64_t stamp = 0;
  for (const Catalog::Member& member : reader.catalog().files) {
    const FileVersion& version = member.version;
    stamp = mix(mix(mix(stamp, version.inode), version.size), version.modified);
  }
  const Shape stamps = world.all_gather({static_cast<std::int64_t>(stamp)});
  const std::int64_t own = stamps[world.rank()];
  const std::int64_t sharers = std::ranges::count(stamps, own);
  if (sharers == world.size()) return;

  // The ranks that have the same files take turns.
  const std::int64_t own_turn = std::count(stamps.begin(), stamps.begin() + world.rank(), own);
  std::int64_t turn = 0;
  const auto takes = [&](std::int64_t /*bytes*/) { return turn++ % sharers == own_turn; };
  Checksummer checksummer(reader);
  std::uint32_t terms = 0;
  const auto add = [&](const PieceInFile& place, const StoredArray& piece) {
    terms = crc32_combine(terms, checksummer.of(place, piece, takes), piece.nbytes());
  };
  for_each_piece(tensors, [&](auto&, const PieceInFile& place, const StoredArray& piece,
                              std::size_t) { add(place, piece); });
  for_each_chunk(tensors, [&](auto&, const StoredChunk& chunk) {
    add({chunk.file}, {chunk.stretch.offset, DType::uint8, {chunk.stretch.bytes}});
  });
  const Shape all = world.all_gather({terms});
  std::map<std::int64_t, std::int64_t> checksums;
  for (std::size_t rank = 0; rank < all.size(); ++rank) checksums[stamps[rank]] ^= all[rank];
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (checksums[stamps[rank]] == checksums[stamps[0]]) continue;
    cannot(Access::read, reader.catalog().path,
           fmt::format("ranks 0 and {} found different versions of it; if it was replaced just "
                       "now, try again, and if hosts have copies of it, make them the same",
                       rank));
  }
}

}  // namespace shardex::detail
