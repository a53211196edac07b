#pragma once

#include <memory>

#include "launch/src/serve/front.h"

namespace shardex::detail {

/// The gRPC server: it turns calls into those of a Front, and answers health checks and reflection.
class Listener {
 public:
  /// Throws if it cannot listen. A token that the server made is in its file until it stops.
  Listener(const ServerSettings& settings, Front& front);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener();

  /// With the port that was chosen for 0.
  [[nodiscard]] const Address& address() const { return address_; }
  /// What health checks are told. At first it is false.
  void set_serving(bool serving);
  /// Cancels the calls that are left, and waits for their threads.
  void shut_down();

 private:
  struct State;

  Address address_;
  std::unique_ptr<State> state_;
};

}  // namespace shardex::detail
