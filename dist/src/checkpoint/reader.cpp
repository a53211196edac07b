#include "dist/src/checkpoint/reader.h"

#include "dist/src/files/folder.h"
#include "mesh/src/geometry.h"
#include "ops/src/views.h"

namespace shardex::detail {

const File& CatalogReader::file(int number) {
  if (const auto found = open_.find(number); found != open_.end()) return found->second;
  if (open_.size() == most_open_files) open_.erase(std::prev(open_.end()));
  const Catalog::Member& member = catalog_.files[number];
  // A commit that was cut short may have been finished since.
  const File& file =
      open_
          .try_emplace(number, member.folder.empty() ? member.path
                                                     : current_path(member.folder, member.name))
          .first->second;
  if (file.version() != member.version) {
    open_.erase(number);
    cannot(Access::read, member.path, "it changed while it was being read");
  }
  return file;
}

void CatalogReader::read(const StoredTensor& tensor, const Box& box, const Array& into) {
  if (into.size() == 0) return;
  if (tensor.partition.layouts().size() == 1) return read_shares(tensor, box, into);
  // Segments interleave in a piece, so they are read together, through a buffer.
  const Chunks chunks(box.shape, file_buffer_bytes / item_size(tensor.dtype));
  for (std::int64_t number = 0; number < chunks.count(); ++number) {
    read_shares(tensor, shifted(chunks[number], box.offset), window(into, chunks[number]));
  }
}

void CatalogReader::read_shares(const StoredTensor& tensor, const Box& box, const Array& into) {
  for (const Share& share : tensor.partition.sources(box)) {
    const File& from = file(tensor.places[share.piece].file);
    const StoredArray stored = *tensor.piece(share.piece);
    const auto target = [&](const Share::Block& block) {
      return window(into, relative_to(block.in_tensor, box));
    };
    if (share.blocks.size() == 1) {
      read_box(from, stored, share.hull, target(share.blocks[0]));
      continue;
    }
    const Array buffer = Array::empty(share.hull.shape, tensor.dtype);
    read_box(from, stored, share.hull, buffer);
    for (const Share::Block& block : share.blocks) {
      deliver(window(buffer, relative_to(block.in_piece, share.hull)), target(block));
    }
  }
}

}  // namespace shardex::detail
