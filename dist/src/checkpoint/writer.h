#pragma once

#include <map>
#include <optional>
#include <set>

#include "dist/src/checkpoint/catalog.h"
#include "dist/src/files/folder.h"

namespace shardex::detail {

/// The files of a catalog while the ranks write them. Nothing appears before `commit`.
class CatalogWriter {
 public:
  /// Lays out `catalog`, which must outlive this, and makes its files. Collective.
  CatalogWriter(const World& world, Catalog& catalog, bool sync);

  /// Throws if the destination is something that may not be written, and changes nothing.
  static void check(const Catalog& catalog);

  /// Valid until the next call.
  [[nodiscard]] const File& file(int number);
  /// Writes `box` of a piece of the catalog's tensor `number`. One rank writes each element.
  void write(std::size_t number, int piece, const Box& box, const Array& from);
  /// Collective.
  void commit();

 private:
  void make_files();
  void close_files();
  void commit_folder();

  World world_;
  Catalog& catalog_;
  bool sync_;
  std::vector<std::string> headers_;
  std::vector<std::uint32_t> terms_;  // Of the checksums, by tensor and piece.
  std::optional<Output> single_;
  std::optional<FolderOutput> folder_;
  std::map<int, File> open_;
  std::set<int> written_;
};

}  // namespace shardex::detail
