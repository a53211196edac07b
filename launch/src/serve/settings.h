#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "launch/src/cli/options.h"

/// The checked settings of the server and of its clients, from the command line.
namespace shardex::detail {

inline constexpr std::int64_t chunk_bytes = 1 << 20;
inline constexpr int max_message_bytes = 16 << 20;
inline constexpr std::size_t max_name_bytes = 128;
/// Of the expressions, paths and other text of one call together.
inline constexpr std::size_t max_text_bytes = 64 << 10;

struct Address {
  /// HOST:PORT, [IPV6]:PORT, or a port on 127.0.0.1. Throws for anything else.
  [[nodiscard]] static Address parse(std::string_view option, std::string_view text);
  /// Judged by the text alone: of host names, only localhost counts.
  [[nodiscard]] bool is_loopback() const;
  /// With 127.0.0.1 for localhost, and one spelling for ::1, so that no name is looked up.
  [[nodiscard]] Address in_numbers() const;
  [[nodiscard]] std::string text() const;

  std::string host;
  int port = 0;
};

struct ServerSettings {
  /// Reads the secrets. Throws for what is wrong or unsafe.
  explicit ServerSettings(const Options& options);

  Address address;
  bool makes_token;  ///< Since it was given none.
  std::string token;
  std::string certificate;  ///< PEM; empty without TLS.
  std::string key;
  bool read_only;
  int max_queue;
  int max_transfers;
  std::chrono::duration<double> stall_timeout;
};

struct ClientSettings {
  explicit ClientSettings(const Options& options);

  Address address;
  std::string token;  ///< Empty if none was given or found.
  bool tls;
  std::string authority;  ///< PEM; empty for those that the system trusts.
  std::optional<std::chrono::duration<double>> timeout;
};

/// The bytes that this rank may hold; 0 for any number.
[[nodiscard]] std::int64_t quota_of(const Options& options, int ranks_on_this_node);

}  // namespace shardex::detail
