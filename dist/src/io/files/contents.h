#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "dist/src/io/files/file.h"

namespace shardex::detail {

/// A stretch of a file that stands for a file of its own, as in a zip archive.
struct Enclosed {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;
  /// If the stretch is deflated: the size of what it stands for.
  std::optional<std::int64_t> inflated = {};
  /// The CRC-32 of what it stands for.
  std::optional<std::uint32_t> checksum = {};

  [[nodiscard]] std::int64_t size() const { return inflated.value_or(bytes); }
};

/// The bytes of a file, or of one that it encloses. The file must outlive this. Deflated bytes are
/// best read in order, since a step back inflates them from the start.
class Contents {
 public:
  Contents(const File& file) : file_(&file) {}  // NOLINT(google-explicit-constructor)
  Contents(const File& file, const Enclosed& part);

  /// Goes on with the same file, opened anew.
  void rebind(const File& file) { file_ = &file; }

  [[nodiscard]] const std::string& path() const { return file_->path(); }
  [[nodiscard]] std::int64_t size() const { return part_ ? part_->size() : file_->size(); }
  void read(std::int64_t offset, void* data, std::int64_t bytes) const;
  [[nodiscard]] std::string text(std::int64_t offset, std::int64_t bytes) const;
  /// Fewer than `most` if there are no more.
  [[nodiscard]] std::string first_bytes(std::int64_t most) const;
  /// The CRC-32 of all of it.
  [[nodiscard]] std::uint32_t checksum() const;

 private:
  class Inflater;

  void check_range(std::int64_t offset, std::int64_t bytes) const;

  const File* file_;
  std::optional<Enclosed> part_;
  std::shared_ptr<Inflater> inflater_;
};

}  // namespace shardex::detail
