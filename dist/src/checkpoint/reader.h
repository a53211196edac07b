#pragma once

#include <map>

#include "dist/src/checkpoint/catalog.h"

namespace shardex::detail {

/// A checkpoint may have more files than a process may hold open.
inline constexpr std::size_t most_open_files = 128;

/// Reads boxes of the tensors of a catalog, on one rank.
class CatalogReader {
 public:
  explicit CatalogReader(Catalog catalog) : catalog_(std::move(catalog)) {}

  [[nodiscard]] const Catalog& catalog() const { return catalog_; }
  /// Valid until the next call.
  [[nodiscard]] const File& file(int number);

  /// Fills `into`, which has the shape of `box` and is on any device.
  void read(const StoredTensor& tensor, const Box& box, const Array& into);

 private:
  void read_shares(const StoredTensor& tensor, const Box& box, const Array& into);

  Catalog catalog_;
  std::map<int, File> open_;
};

}  // namespace shardex::detail
