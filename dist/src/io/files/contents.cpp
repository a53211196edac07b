#include "dist/src/io/files/contents.h"

#include <fmt/core.h>
#include <isa-l/crc.h>
#include <zlib.h>

#include <algorithm>
#include <new>
#include <vector>

namespace shardex::detail {

constexpr std::int64_t contents_step = 256 << 10;

class Contents::Inflater {
 public:
  explicit Inflater(const Enclosed& part)
      : part_(part), input_(std::min(part.bytes, contents_step / 8)) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  Inflater(const Inflater&) = delete;
  Inflater& operator=(const Inflater&) = delete;
  ~Inflater() { inflateEnd(&stream_); }

  void read(const File& file, std::int64_t offset, unsigned char* data, std::int64_t bytes) {
    if (offset < given_) {
      inflateReset(&stream_);
      stream_.avail_in = 0;
      taken_ = given_ = 0;
    }
    std::vector<unsigned char> passed(std::min(offset - given_, contents_step));
    while (given_ < offset) step(file, passed.data(), offset - given_);
    while (given_ < offset + bytes) step(file, data + (given_ - offset), offset + bytes - given_);
  }

 private:
  void step(const File& file, unsigned char* into, std::int64_t room) {
    if (stream_.avail_in == 0) {
      const std::int64_t count = std::min(std::ssize(input_), part_.bytes - taken_);
      file.read(part_.offset + taken_, input_.data(), count);
      taken_ += count;
      stream_.next_in = input_.data();
      stream_.avail_in = count;
    }
    stream_.next_out = into;
    stream_.avail_out = std::min(room, contents_step);
    const int result = inflate(&stream_, Z_NO_FLUSH);
    given_ += stream_.next_out - into;
    if (result == Z_MEM_ERROR) throw std::bad_alloc();
    if (result == Z_OK || (result == Z_STREAM_END && given_ == part_.size())) return;
    cannot(Access::read, file.path(),
           fmt::format("the compressed data at byte {} is damaged", part_.offset));
  }

  Enclosed part_;
  std::vector<unsigned char> input_;
  z_stream stream_{};
  std::int64_t taken_ = 0;
  std::int64_t given_ = 0;
};

Contents::Contents(const File& file, const Enclosed& part)
    : file_(&file),
      part_(part),
      inflater_(part.inflated ? std::make_shared<Inflater>(part) : nullptr) {}

void Contents::check_range(std::int64_t offset, std::int64_t bytes) const {
  if (offset >= 0 && bytes >= 0 && bytes <= size() - offset) return;
  cannot(Access::read, path(),
         fmt::format("it is cut off or damaged: expected {} bytes at offset {} of {}", bytes,
                     offset, size()));
}

void Contents::read(std::int64_t offset, void* data, std::int64_t bytes) const {
  if (!part_) return file_->read(offset, data, bytes);
  check_range(offset, bytes);
  if (inflater_) return inflater_->read(*file_, offset, static_cast<unsigned char*>(data), bytes);
  file_->read(part_->offset + offset, data, bytes);
}

std::string Contents::text(std::int64_t offset, std::int64_t bytes) const {
  check_range(offset, bytes);
  std::string text(bytes, '\0');
  read(offset, text.data(), bytes);
  return text;
}

std::string Contents::first_bytes(std::int64_t most) const {
  return text(0, std::min(size(), most));
}

std::uint32_t Contents::checksum() const {
  const std::int64_t end = size();
  std::vector<unsigned char> buffer(std::min(end, contents_step));
  std::uint32_t sum = 0;
  for (std::int64_t offset = 0; offset < end; offset += contents_step) {
    const std::int64_t bytes = std::min(contents_step, end - offset);
    read(offset, buffer.data(), bytes);
    sum = crc32_gzip_refl(sum, buffer.data(), bytes);
  }
  return sum;
}

}  // namespace shardex::detail
