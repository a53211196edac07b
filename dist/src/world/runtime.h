#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "dist/src/comm/call.h"
#include "dist/src/comm/collectives.h"
#include "dist/src/comm/node.h"
#include "dist/src/exchange/collective_schedule.h"
#include "mesh/src/fail.h"
#include "shardex/mesh.h"
#include "shardex/world.h"

namespace shardex::detail {

/// The state behind a World.
class Runtime {
 public:
  /// While one exists, what is sent is tallied as control bytes.
  struct AsControl : Communicator::AsControl {
    explicit AsControl(Runtime& runtime) : Communicator::AsControl(runtime.communicator_) {}
  };

  /// The World of a fabric that is yet to be connected. Collective.
  [[nodiscard]] static World make(std::unique_ptr<Fabric> fabric, const WorldOptions& options);

  static Runtime& of(const World& world) { return *world.runtime_; }
  static const std::shared_ptr<Runtime>& shared(const World& world) { return world.runtime_; }
  static World handle(std::shared_ptr<Runtime> runtime) { return World(std::move(runtime)); }

  [[nodiscard]] int rank() const { return communicator_.rank(); }
  [[nodiscard]] int size() const { return communicator_.size(); }
  [[nodiscard]] const Device& device() const { return calls_.device; }
  /// All ranks in a line.
  [[nodiscard]] const Mesh& everyone() const { return *everyone_; }
  /// For each rank, the lowest rank of its node.
  [[nodiscard]] const std::vector<int>& nodes() const { return nodes_; }
  [[nodiscard]] Communicator& communicator() { return communicator_; }
  [[nodiscard]] CallContext& calls() { return calls_; }
  /// The channel for memory of the host, or of the World's device.
  [[nodiscard]] Channel& channel(const Device& device) {
    return device.kind() == DeviceKind::cpu ? *host_ : *gpu_;
  }
  /// A schedule for memory of the World's device.
  [[nodiscard]] CollectiveSchedule schedule(std::span<const Array> operands = {}) {
    return {communicator_, channel(device()), operands};
  }
  [[nodiscard]] bool note_capture() {
    return CollectiveSchedule::note_capture(communicator_, channel(device()));
  }

  /// `Call::run` for a public function, whose name the errors of its inner steps get. A result goes
  /// through `number_tensors(Runtime&, result)`, which tensor/serials.h declares.
  template <class Arguments, class Work>
  auto collective(std::string_view operation, const Arguments& arguments, Work&& work) {
    return Call::run(calls_, operation, arguments, [&] {
      if constexpr (std::is_void_v<decltype(work())>) {
        in_name_of(operation, std::ref(work));
      } else {
        auto result = in_name_of(operation, std::ref(work));
        number_tensors(*this, result);
        return result;
      }
    });
  }

  /// `collective` with exactly one agreement, at its end, for the start of a call whose remainder
  /// cannot fail.
  template <class Arguments, class Work>
  void begin(std::string_view operation, const Arguments& arguments, Work&& work) {
    Call::run(calls_, operation, arguments, [&] {
      work();
      if (!calls_.innermost->outermost()) agree();
    });
  }

  // Shorthands for the communicator, and for collectives.h.

  [[nodiscard]] Agreement& agreement() { return communicator_.agreement(); }
  [[nodiscard]] std::int64_t next_serial() { return agreement().next_serial(); }
  void agree() { communicator_.agree(); }
  [[nodiscard]] Shape all_gather(const Shape& values) {
    return detail::all_gather(communicator_, values);
  }
  [[nodiscard]] std::string broadcast(const std::string& text) {
    return detail::broadcast(communicator_, text);
  }
  [[nodiscard]] Shape gather_counts(std::int64_t count) {
    return detail::gather_counts(communicator_, count);
  }
  [[nodiscard]] Shape swap_counts(const std::vector<int>& peers, const Shape& counts) {
    return detail::swap_counts(communicator_, peers, counts);
  }

 private:
  Runtime(std::unique_ptr<Fabric> fabric, const WorldOptions& options);
  void start_gpu(const WorldOptions& options, const NodePlace& node);

  Communicator communicator_;
  // The other ranks are waiting by now, so these allocate only inside the first collective call.
  CallContext calls_{communicator_, this};
  std::optional<Mesh> everyone_;
  std::vector<int> nodes_;
  std::optional<Channel> host_;
  std::optional<Channel> gpu_;
};

}  // namespace shardex::detail
