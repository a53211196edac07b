#include "dist/src/io/tensor_output.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "dist/src/io/checkpoint/destinations.h"
#include "dist/src/io/files/formats.h"
#include "dist/src/io/files/npy.h"
#include "dist/src/io/files/piece_record.h"
#include "dist/src/io/local_files.h"
#include "mesh/src/text.h"

namespace shardex::detail {

TensorOutput::TensorOutput(const std::string& path, const std::string& name, const Spec& spec,
                           std::int64_t token, const Readers& readers, const std::string& record)
    : output_(path, token, Role::owner, readers), stored_{0, spec.dtype(), spec.shape()} {
  check_save_path(path);
  if (output_.replaces() && path.ends_with(".json")) {
    cannot(Access::write, path,
           "it is an index, a manifest or a config, which would be lost; expected a .npy or "
           ".safetensors file");
  }
  // A file that was loaded as safetensors stays so, whatever it is called.
  if (output_.replaces()) read_old_file();
  if (names_safetensors(path) || old_) {
    const std::string own = name_for(name);
    const auto same_name = [&](const HeaderEntry& entry) { return entry.head.name == own; };
    Head head = head_of(own, spec.dtype(), spec.shape());
    // The bytes of an 8-bit float that is no DType go back under its type.
    const auto old = std::ranges::find_if(kept_, same_name);
    if (old != kept_.end() && old->head.dtype == head.dtype && !old->head.opaque_bytes) {
      head.format = old->head.format;
    }
    const bool is_new = std::erase_if(kept_, same_name) == 0;
    check_tensor_destination(path, own, is_new);
    entries_ = kept_;
    entries_.push_back({std::move(head)});
  }
  set_record(record);
}

void TensorOutput::read_old_file() {
  const std::string& path = file().path();
  if (!names_safetensors(path) && ::access(path.c_str(), R_OK) != 0) return;
  old_version_ = old_.emplace(path).version();
  if (is_archive(*old_)) {
    cannot(Access::write, path,
           "it is a zip archive or a pickle, whose tensors would be lost; expected a .npy or "
           ".safetensors file");
  }
  if (!starts_as_safetensors(*old_)) return old_.reset();
  try {
    SafetensorsHeader header = read_safetensors_header(*old_, {});
    kept_ = std::move(header.entries);
    metadata_ = std::move(header.metadata);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::file) throw;
    cannot(
        Access::write, path,
        fmt::format("its other tensors would be lost, so remove it first or use another name; {}",
                    error.message()));
  }
}

std::string TensorOutput::name_for(const std::string& given) const {
  constexpr const char* usual = "tensor";
  if (!given.empty()) return given;
  if (kept_.size() == 1) return kept_[0].head.name;
  const auto is_usual = [&](const HeaderEntry& entry) { return entry.head.name == usual; };
  if (kept_.empty() || std::any_of(kept_.begin(), kept_.end(), is_usual)) return usual;
  cannot(Access::write, file().path(),
         fmt::format("it holds {} tensors, and none was named; expected the name of the one to "
                     "replace, such as {}, or a new name",
                     kept_.size(), shown(kept_[0].head.name)));
}

void TensorOutput::set_record(const std::string& record) {
  if (entries_.empty()) {
    header_ = npy_header(stored_.dtype, stored_.shape, record);
    stored_.offset = std::ssize(header_);
    return;
  }
  const std::string key = record_key(entries_.back().head.name);
  metadata_.erase(key);
  if (!record.empty()) metadata_.emplace(key, record);
  header_ = safetensors_header(file().path(), entries_, metadata_);
  stored_.offset = entries_.back().offset;
}

void TensorOutput::copy_kept_tensors() const {
  std::vector<char> buffer(kept_.empty() ? 0 : std::min(old_version_.size, file_buffer_bytes));
  for (std::size_t at = 0; at < kept_.size(); ++at) {
    const std::int64_t total = kept_[at].head.nbytes();
    for (std::int64_t done = 0; done < total; done += std::ssize(buffer)) {
      const std::int64_t bytes = std::min<std::int64_t>(std::ssize(buffer), total - done);
      old_->read(kept_[at].offset + done, buffer.data(), bytes);
      file().write(entries_[at].offset + done, buffer.data(), bytes);
      file().start_flush(entries_[at].offset + done, bytes);
    }
  }
}

bool TensorOutput::loses_a_change() const {
  if (entries_.empty()) return false;
  std::error_code missing;
  if (kept_.empty() && !std::filesystem::exists(file().path(), missing)) return false;
  const File now(file().path());
  if (old_version_.matches(now.version())) return false;
  if (!kept_.empty()) return true;
  const auto is_other = [&](const HeaderEntry& entry) {
    return entry.head.name != entries_.back().head.name;
  };
  return starts_as_safetensors(now) &&
         std::ranges::any_of(read_safetensors_header(now, {}).entries, is_other);
}

void TensorOutput::close() {
  copy_kept_tensors();
  // The header comes last, so what a killed job leaves behind does not open.
  file().write(0, header_.data(), std::ssize(header_));
  output_.close();
  if (loses_a_change()) {
    cannot(Access::write, file().path(),
           "another job changed it meanwhile, and its change would be lost; save again");
  }
}

void TensorOutput::commit() { output_.commit(); }

}  // namespace shardex::detail
