#include "dist/src/checkpoint/checksums.h"

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <zlib.h>

#include "dist/src/checkpoint/rounds.h"
#include "dist/src/files/json.h"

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

void verify_tensors(const World& world, CatalogReader& reader,
                    const std::vector<const StoredTensor*>& tensors,
                    const CheckpointOptions& options) {
  const Catalog& catalog = reader.catalog();
  if (catalog.kind != Catalog::Kind::split) return;
  std::int64_t total = 0;
  for_each_piece(tensors, [&](auto&, auto&, const StoredArray& piece, std::size_t) {
    total += piece.nbytes();
  });

  std::vector<std::uint32_t> found(tensors.size() * catalog.files.size());
  std::vector<char> buffer(std::min(total, file_buffer_bytes / 4));
  Rounds rounds(world, Progress::Pass::verifying, total, options);
  for_each_piece(tensors, [&](auto&, const Place& place, const StoredArray& piece, auto number) {
    const std::int64_t end = piece.offset + piece.nbytes();
    for (std::int64_t offset = piece.offset; offset < end; offset += std::ssize(buffer)) {
      const std::int64_t bytes = std::min<std::int64_t>(std::ssize(buffer), end - offset);
      if (!rounds.take(bytes)) continue;
      reader.file(place.file).read(offset, buffer.data(), bytes);
      found[number] ^= checksum_term(piece, offset, buffer.data(), bytes);
    }
  });
  rounds.report();

  combine_checksums(world, found);
  for_each_piece(tensors, [&](const Head& tensor, const Place& place, auto&, std::size_t number) {
    if (found[number] == place.checksum) return;
    cannot(Access::read, catalog.files[place.file].path,
           fmt::format("tensor {} is damaged: its checksum is {}; by the manifest, expected {}",
                       shown(tensor.name), found[number], place.checksum));
  });
}

void verify_all(const World& world, CatalogReader& reader, const CheckpointOptions& options) {
  std::vector<const StoredTensor*> tensors;
  for (const StoredTensor& tensor : reader.catalog().tensors) tensors.push_back(&tensor);
  verify_tensors(world, reader, tensors, options);
}

}  // namespace shardex::detail
