#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "dist/src/files/file.h"

/// Replacing a set of files in a folder, all or none.
///
/// They are written in a hidden folder inside it. One rename of that folder commits them, and
/// then they move up, the one that marks the set as complete last. If that is cut short, readers
/// find the rest through `current_path`, and the next writer finishes it. Unlike swapping whole
/// folders, this works on a mount point and on NFS, and leaves other files alone.
namespace shardex::detail {

/// Where the committed version of a file of `folder` lies.
[[nodiscard]] std::string current_path(const std::string& folder, std::string_view name);

/// Opens a file that is being written for `folder`.
[[nodiscard]] File staged_file(const std::string& folder, std::string_view name, Role role);

/// One rank holds this while all of them write. Unless committed, it removes what they wrote.
class FolderOutput {
 public:
  /// Makes the folder and those above it. Throws if another job is writing there.
  explicit FolderOutput(const std::string& folder);
  FolderOutput(const FolderOutput&) = delete;
  FolderOutput& operator=(const FolderOutput&) = delete;
  ~FolderOutput();

  /// Throws if `folder` could not be written, and changes nothing.
  static void check(const std::string& folder);

  /// Files for which `is_replaced` holds are removed if there is no new one of their name.
  /// A set is complete once its .json file is there. None of its files is empty.
  void commit(const std::function<bool(const std::string&)>& is_replaced, bool flush);

 private:
  void make(const std::string& folder);
  void prepare();
  void release() noexcept;

  std::string folder_;
  std::vector<std::string> made_;  // The outermost first.
  int lock_ = -1;
  bool staging_ = false;
};

}  // namespace shardex::detail
