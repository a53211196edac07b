#include "dist/src/files/file.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>

#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_read(const std::string& path, std::string_view reason) {
  fail(ErrorKind::file, "load", "cannot read '{}': {}", path, reason);
}

[[noreturn]] void cannot_write(const std::string& path, std::string_view reason) {
  fail(ErrorKind::file, "save", "cannot write '{}': {}", path, reason);
}

std::string last_error() { return std::generic_category().message(errno); }

std::string_view irregularity(mode_t mode) {
  return S_ISDIR(mode) ? "it is a directory; expected a file"
                       : "it is a pipe or a device; expected a regular file";
}

int open_for_reading(const std::string& path) {
  if (path.find('\0') != std::string::npos) cannot_read(path.c_str(), "the path holds a NUL");
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) cannot_read(path, last_error());
  return descriptor;
}

// The file that a chain of symbolic links ends at, which need not exist.
fs::path followed(fs::path path) {
  constexpr int most_links = 40;
  std::error_code error;
  for (int link = 0; link < most_links && fs::is_symlink(path, error); ++link) {
    path = path.parent_path() / fs::read_symlink(path, error);
  }
  return path;
}

// The permissions of the file that is there, if there is one. Throws if it may not be replaced.
std::optional<unsigned> replaceable(const std::string& path) {
  if (path.empty()) cannot_write(path, "the path is empty");
  if (path.find('\0') != std::string::npos) cannot_write(path.c_str(), "the path holds a NUL");
  struct stat status {};
  if (::stat(path.c_str(), &status) != 0) {
    if (errno != ENOENT) cannot_write(path, last_error());
    return std::nullopt;
  }
  if (!S_ISREG(status.st_mode)) cannot_write(path, irregularity(status.st_mode));
  if (::access(path.c_str(), W_OK) != 0) cannot_write(path, last_error());
  return status.st_mode & 0777U;
}

}  // namespace

File::File(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

File::File(const std::string& path) : File(path, open_for_reading(path)) {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) cannot_read(path_, last_error());
  if (!S_ISREG(status.st_mode)) cannot_read(path_, irregularity(status.st_mode));
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) cannot_read(path_, last_error());
  return status.st_size;
}

void File::read(std::int64_t offset, void* data, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (count == 0) cannot_read(path_, fmt::format("it is cut off at byte {}", offset + done));
    if (count < 0 && errno != EINTR) cannot_read(path_, last_error());
    if (count > 0) done += count;
  }
}

void File::write(std::int64_t offset, const void* data, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (count == 0) cannot_write(path_, "the file system takes no more");
    if (count < 0 && errno != EINTR) cannot_write(path_, last_error());
    if (count > 0) done += count;
  }
}

Output::Output(const std::string& path, std::int64_t token, Role role)
    : file_(path, -1), replaced_mode_(replaceable(path)) {
  const fs::path destination = followed(path);
  destination_ = destination;
  temporary_ = destination.parent_path() /
               fmt::format(".shardex-{:016x}.tmp", static_cast<std::uint64_t>(token));
  const int flags = O_WRONLY | O_CLOEXEC | (role == Role::owner ? O_CREAT | O_EXCL : O_NOFOLLOW);
  file_.descriptor_ = ::open(temporary_.c_str(), flags, replaced_mode_ ? 0600 : 0666);
  if (file_.descriptor_ < 0) {
    if (errno != ENOENT) cannot_write(path, last_error());
    cannot_write(path, role == Role::owner
                           ? "its directory does not exist"
                           : "the ranks do not all see its directory; use a shared file system, "
                             "or {rank} in the path");
  }
  owns_temporary_ = role == Role::owner;
}

Output::~Output() {
  if (owns_temporary_) ::unlink(temporary_.c_str());
}

std::int64_t Output::new_token() {
  std::int64_t token = 0;
  if (::getentropy(&token, sizeof(token)) != 0) {
    fail(ErrorKind::file, "save", "cannot choose a temporary name: {}", last_error());
  }
  return token;
}

void Output::close() {
  // The old contents must not give way to data that a power cut would lose.
  if (replaced_mode_ && ::fdatasync(file_.descriptor_) != 0 && errno != EINVAL) {
    cannot_write(file_.path(), last_error());
  }
  // Some file systems have no permissions, which is no reason to fail.
  if (replaced_mode_ && owns_temporary_) ::fchmod(file_.descriptor_, *replaced_mode_);
  if (::close(std::exchange(file_.descriptor_, -1)) != 0) cannot_write(file_.path(), last_error());
}

void Output::commit() {
  if (!owns_temporary_) return;
  if (::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    cannot_write(file_.path(), last_error());
  }
  owns_temporary_ = false;
}

}  // namespace shardex::detail
