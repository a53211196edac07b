#pragma once

#include <vector>

#include "dist/src/checkpoint/reader.h"

/// The CRC-32 of each piece of each tensor. It is the exclusive or of a term for each run of bytes,
/// so ranks can take the runs in any order and of any size.
namespace shardex::detail {

/// The term of `bytes` at `offset` of the file that holds `piece`.
[[nodiscard]] std::uint32_t checksum_term(const StoredArray& piece, std::int64_t offset,
                                          const void* data, std::int64_t bytes);

/// Replaces each rank's terms by the checksums that they make together. Collective.
void combine_checksums(const World& world, std::vector<std::uint32_t>& terms);

/// Throws if a piece of these tensors differs from its checksum, where there are any. Collective.
void verify_tensors(const World& world, CatalogReader& reader,
                    const std::vector<const StoredTensor*>& tensors,
                    const CheckpointOptions& options);
void verify_all(const World& world, CatalogReader& reader, const CheckpointOptions& options);

}  // namespace shardex::detail
