#include "dist/src/orders.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>

#include "dist/src/runtime.h"

namespace shardex::detail {
namespace {

// Most orders fit, and then take one message.
struct Envelope {
  std::size_t size;
  std::array<char, 184> start;
};

// The longer nothing has come, the longer the naps: a busy server stays quick, and an idle one
// cheap.
void doze_until_done(Communicator& communicator, MPI_Request& request) {
  using namespace std::chrono_literals;
  const auto start = std::chrono::steady_clock::now();
  for (int done = 0;;) {
    communicator.check(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    if (done != 0) return;
    const std::chrono::nanoseconds waited = std::chrono::steady_clock::now() - start;
    if (waited < 30us) continue;
    std::this_thread::sleep_for(std::clamp<std::chrono::nanoseconds>(waited / 32, 1us, 500us));
  }
}

}  // namespace

std::string hand_out(const World& world, std::string order) {
  Communicator& communicator = Runtime::of(world).communicator();
  communicator.set_operation("serve");
  communicator.check_usable();
  Envelope envelope{order.size(), {}};
  order.copy(envelope.start.data(), envelope.start.size());
  MPI_Request request = MPI_REQUEST_NULL;
  communicator.check(
      MPI_Ibcast(&envelope, sizeof envelope, MPI_BYTE, 0, communicator.handle(), &request));
  if (world.rank() != 0) doze_until_done(communicator, request);
  communicator.wait({&request, 1});
  if (envelope.size <= envelope.start.size()) return {envelope.start.data(), envelope.size};
  communicator.broadcast(order, 0);
  return order;
}

}  // namespace shardex::detail
