#pragma once

#include <atomic>
#include <cstdint>

#include "shardex/world.h"

namespace shardex::detail {

/// Lets the ranks on the node of rank 0 sleep until it has an order for them. In MPI or UCX they
/// would poll. For a rank that shares no memory with rank 0 it does nothing.
class Doorbell {
 public:
  /// Collective.
  explicit Doorbell(const World& world);
  Doorbell(const Doorbell&) = delete;
  Doorbell& operator=(const Doorbell&) = delete;
  ~Doorbell();

  /// On rank 0, once before each order.
  void ring();
  /// On the other ranks, once before each order.
  void wait();

 private:
  World world_;
  std::atomic<std::uint32_t>* rings_ = nullptr;
  std::uint32_t heard_ = 0;
};

}  // namespace shardex::detail
