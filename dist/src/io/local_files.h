#pragma once

#include <string>

/// What the program does with files besides loading and saving. Nothing here is collective.
namespace shardex::detail {

/// Whether `path` would be read as a .npy file, and not as a checkpoint.
[[nodiscard]] bool is_npy(const std::string& path);
/// Whether saving to `output` writes a file of `source`, which may be a folder.
[[nodiscard]] bool overwrites(const std::string& output, const std::string& source);
/// Throws for the name of a format that Shardex reads but does not write.
void check_save_path(const std::string& path);

/// The file appears once it is whole.
void write_text(const std::string& path, const std::string& text);

}  // namespace shardex::detail
