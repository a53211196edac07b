#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "dist/src/files/paths.h"

/// Files, read and written at offsets by one rank. Every failure is an Error that names the path.
namespace shardex::detail {

/// The owner makes a temporary file, and in the end renames or removes it. Guests open it.
enum class Role { owner, guest };

class File {
 public:
  /// Opens a regular file for reading.
  explicit File(const std::string& path);
  /// Opens a temporary file for writing. Errors name `destination`, which it is going to become.
  File(const std::string& temporary, const std::string& destination, Role role,
       unsigned mode = 0666);
  File(File&& other) noexcept;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  /// As the user gave it.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::int64_t size() const;
  /// Differs once the file is replaced or changed.
  [[nodiscard]] std::string version() const;

  /// All of it. Throws if it has more than `most` bytes.
  [[nodiscard]] std::string text(std::int64_t most) const;
  void read(std::int64_t offset, void* data, std::int64_t bytes) const;
  void write(std::int64_t offset, const void* data, std::int64_t bytes) const;

  /// Claims disk space, where the file system can, so that a full disk shows at once.
  void reserve(std::int64_t bytes) const;
  /// Lets the disk start on what was written there, so that `close` has less to wait for.
  void start_flush(std::int64_t offset, std::int64_t bytes) const;
  /// Reports the errors that a file system keeps until the end of writing.
  void close(bool flush);

 private:
  friend class Output;
  File(std::string path, int descriptor);

  std::string path_;
  int descriptor_;
};

/// A file that is written under a temporary name, by one rank or by several, and that replaces
/// `path` only on `commit`. A symbolic link is written through, and permissions are kept.
class Output {
 public:
  /// Ranks that share the file pass the same `token`.
  Output(const std::string& path, std::int64_t token, Role role);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  [[nodiscard]] static std::int64_t new_token();
  /// Throws if `path` is something that may not be replaced.
  static void check(const std::string& path);

  [[nodiscard]] const File& file() const { return file_; }
  /// A file that replaces another is always flushed.
  void close(bool flush = false);
  /// Call it once every rank has closed the file. It does nothing for a guest.
  void commit();

 private:
  std::optional<unsigned> replaced_mode_;
  std::string destination_;
  std::string temporary_;
  File file_;
  bool owns_temporary_;
};

}  // namespace shardex::detail
