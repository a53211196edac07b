#pragma once

#include <functional>
#include <string>
#include <thread>

#include "launch/src/serve/settings.h"

namespace shardex::detail {

/// The listening socket. gRPC's own stops accepting for good once descriptors have run out, and
/// leaves none for the files of requests.
class Acceptor {
 public:
  /// Throws if it cannot listen.
  explicit Acceptor(const Address& address);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  ~Acceptor();

  /// With the port that was chosen for 0.
  [[nodiscard]] const Address& address() const { return address_; }
  /// From a thread of its own, gives each connection to `take`, which then owns the descriptor, or
  /// closes it and tells `turned_away` why.
  void start(std::function<void(int)> take, std::function<void(const std::string&)> turned_away);

 private:
  Address address_;
  int socket_ = -1;
  std::jthread thread_;
};

}  // namespace shardex::detail
