#pragma once

#include <string>

/// Files and folders that go away unless they are kept, even when a signal stops the process.
///
/// While there is one, we handle those of SIGINT, SIGTERM and SIGHUP that would end the process:
/// the handler removes them all, and then lets the signal do so. A program's own handlers stay.
namespace shardex::detail {

/// While one exists, those signals wait. It is for steps that must not be left half done.
class Uninterrupted {
 public:
  Uninterrupted() noexcept;
  Uninterrupted(const Uninterrupted&) = delete;
  Uninterrupted& operator=(const Uninterrupted&) = delete;
  ~Uninterrupted();
};

/// Make this and then what it names, within one `Uninterrupted`.
class Temporary {
 public:
  enum class Kind {
    file,
    /// It goes with the files in it.
    staging_folder,
    /// It goes only if it is empty.
    folder,
    /// It has no path, and stands for the files of other ranks. A launcher kills all ranks once one
    /// has ended, so this rank waits a moment before it ends, to let the others remove theirs.
    elsewhere,
  };

  Temporary(std::string path, Kind kind) noexcept;
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary();

  [[nodiscard]] const std::string& path() const { return path_; }
  void keep() noexcept;

 private:
  static void on_signal(int signal);
  void remove() const noexcept;

  std::string path_;
  Kind kind_;
  int process_;  // A forked child leaves its parent's files alone.
  bool is_kept_ = false;
  Temporary* older_ = nullptr;
};

}  // namespace shardex::detail
