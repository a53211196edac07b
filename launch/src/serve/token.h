#pragma once

#include <string>

#include "launch/src/serve/settings.h"

/// The token that a server makes for itself, and where its user's clients find it.
/// python/shardex/_channel.py looks in the same place.
namespace shardex::detail {

[[nodiscard]] std::string new_token();
/// shardex/tokens, in XDG_STATE_HOME or else in ~/.local/state.
[[nodiscard]] std::string token_folder();
/// For a server on a loopback address of this machine, which may share its home folder.
[[nodiscard]] std::string token_path(const Address& address);

/// The file, which only this user can read. Keep it only while the port is held, since the next
/// server there writes the same one.
class TokenFile {
 public:
  TokenFile(const Address& address, const std::string& token);
  TokenFile(const TokenFile&) = delete;
  TokenFile& operator=(const TokenFile&) = delete;
  ~TokenFile();

 private:
  std::string path_;
};

/// Makes `folder` and those above it that are missing, for this user alone. Returns false and sets
/// `errno` if it cannot.
[[nodiscard]] bool make_private_folder(const std::string& folder);

}  // namespace shardex::detail
