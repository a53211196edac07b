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

std::string_view irregularity(mode_t mode) {
  return S_ISDIR(mode) ? "it is a directory; expected a file"
                       : "it is a pipe or a device; expected a regular file";
}

int open_for_reading(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor =
      ::open(admitted(path, Access::read).c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) cannot(Access::read, path);
  return descriptor;
}

int open_temporary(const std::string& temporary, const std::string& destination, Role role,
                   unsigned mode) {
  const int flags = O_WRONLY | O_CLOEXEC | (role == Role::owner ? O_CREAT | O_EXCL : O_NOFOLLOW);
  const int descriptor = ::open(admitted(temporary, Access::write).c_str(), flags, mode);
  if (descriptor >= 0) return descriptor;
  if (errno != ENOENT) cannot(Access::write, destination);
  cannot(Access::write, destination,
         role == Role::owner ? "its directory does not exist"
                             : "the ranks do not all see its directory; use a shared file "
                               "system, or for one tensor, {rank} in the path",
         std::errc::no_such_file_or_directory);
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
  const std::string real = admitted(path, Access::write);
  struct stat status {};
  if (::stat(real.c_str(), &status) != 0) {
    if (errno != ENOENT) cannot(Access::write, path);
    return std::nullopt;
  }
  if (!S_ISREG(status.st_mode)) cannot(Access::write, path, irregularity(status.st_mode));
  if (::access(real.c_str(), W_OK) != 0) cannot(Access::write, path);
  return status.st_mode & 0777U;
}

}  // namespace

File::File(std::string path, int descriptor) : path_(std::move(path)), descriptor_(descriptor) {}

File::File(const std::string& path) : File(path, -1) {
  descriptor_ = open_for_reading(path);
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) cannot(Access::read, path_);
  if (!S_ISREG(status.st_mode)) cannot(Access::read, path_, irregularity(status.st_mode));
}

File::File(const std::string& temporary, const std::string& destination, Role role, unsigned mode)
    : path_(destination), descriptor_(open_temporary(temporary, destination, role, mode)) {}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t File::size() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) cannot(Access::read, path_);
  return status.st_size;
}

std::string File::version() const {
  struct stat status {};
  if (::fstat(descriptor_, &status) != 0) cannot(Access::read, path_);
  return fmt::format("{} {} {}.{}", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                     status.st_mtim.tv_nsec);
}

std::string File::text(std::int64_t most) const {
  const std::int64_t bytes = size();
  if (bytes > most) {
    cannot(Access::read, path_, fmt::format("it has {} bytes; expected at most {}", bytes, most));
  }
  std::string text(bytes, '\0');
  read(0, text.data(), bytes);
  return text;
}

void File::read(std::int64_t offset, void* data, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pread(descriptor_, static_cast<char*>(data) + done, bytes - done, offset + done);
    if (count == 0)
      cannot(Access::read, path_, fmt::format("it is cut off at byte {}", offset + done));
    if (count < 0 && errno != EINTR) cannot(Access::read, path_);
    if (count > 0) done += count;
  }
}

void File::write(std::int64_t offset, const void* data, std::int64_t bytes) const {
  for (std::int64_t done = 0; done < bytes;) {
    const ssize_t count =
        ::pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done, offset + done);
    if (count == 0) cannot(Access::write, path_, "the file system takes no more");
    if (count < 0 && errno != EINTR) cannot(Access::write, path_);
    if (count > 0) done += count;
  }
}

void File::reserve(std::int64_t bytes) const {
  if (::fallocate(descriptor_, 0, 0, bytes) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) {
    const std::errc code{errno};
    cannot(Access::write, path_, fmt::format("{}; it needs {} bytes", system_reason(), bytes),
           code);
  }
}

void File::start_flush(std::int64_t offset, std::int64_t bytes) const {
  // Only whole pages: one that the disk is taking could hold up the next write to it.
  constexpr std::int64_t page = 64 << 10;
  const std::int64_t first = offset / page * page;
  const std::int64_t last = (offset + bytes) / page * page;
  if (last > first) ::sync_file_range(descriptor_, first, last - first, SYNC_FILE_RANGE_WRITE);
}

void File::close(bool flush) {
  if (flush && ::fdatasync(descriptor_) != 0 && errno != EINVAL) {
    cannot(Access::write, path_);
  }
  if (::close(std::exchange(descriptor_, -1)) != 0) cannot(Access::write, path_);
}

Output::Output(const std::string& path, std::int64_t token, Role role)
    : replaced_mode_(replaceable(path)),
      destination_(admitted(followed(admitted(path, Access::write)), Access::write)),
      temporary_(path_in(folder_of(destination_),
                         fmt::format(".shardex-{:016x}.tmp", static_cast<std::uint64_t>(token)))),
      file_(temporary_, path, role, replaced_mode_ ? 0600 : 0666),
      owns_temporary_(role == Role::owner) {}

Output::~Output() {
  if (owns_temporary_) ::unlink(temporary_.c_str());
}

std::int64_t Output::new_token() {
  std::int64_t token = 0;
  if (::getentropy(&token, sizeof(token)) != 0) {
    fail(ErrorKind::file, "save", "cannot choose a temporary name: {}", system_reason());
  }
  return token;
}

void Output::check(const std::string& path) {
  if (!replaceable(path) && !is_folder(folder_of(path))) {
    cannot(Access::write, path, "its directory does not exist",
           std::errc::no_such_file_or_directory);
  }
}

void Output::close(bool flush) {
  // Some file systems have no permissions, which is no reason to fail.
  if (replaced_mode_ && owns_temporary_) ::fchmod(file_.descriptor_, *replaced_mode_);
  // The old contents must not give way to data that a power cut would lose.
  file_.close(flush || replaced_mode_);
}

void Output::commit() {
  if (!owns_temporary_) return;
  if (::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    cannot(Access::write, file_.path());
  }
  owns_temporary_ = false;
}

}  // namespace shardex::detail
