#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

/// Files, read and written at offsets by one rank. Every failure is an Error that names the path.
namespace shardex::detail {

class File {
 public:
  /// Opens a regular file for reading.
  explicit File(const std::string& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  /// As the user gave it.
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] std::int64_t size() const;

  void read(std::int64_t offset, void* data, std::int64_t bytes) const;
  void write(std::int64_t offset, const void* data, std::int64_t bytes) const;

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
  /// The owner makes the temporary file, and in the end renames or removes it. Guests open it.
  enum class Role { owner, guest };

  /// Ranks that share the file pass the same `token`.
  Output(const std::string& path, std::int64_t token, Role role);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  [[nodiscard]] static std::int64_t new_token();

  [[nodiscard]] const File& file() const { return file_; }
  /// Reports the errors that a file system keeps until the end.
  void close();
  /// Call it once every rank has closed the file. It does nothing for a guest.
  void commit();

 private:
  File file_;
  std::string destination_;
  std::string temporary_;
  std::optional<unsigned> replaced_mode_;
  bool owns_temporary_ = false;
};

}  // namespace shardex::detail
