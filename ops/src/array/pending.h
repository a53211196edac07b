#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

namespace shardex::detail {

class Backend;

/// A number that a GPU may still be computing. Any wait for that GPU brings all such numbers.
class Pending {
 public:
  Pending(std::int64_t known) : known_(known) {}
  /// The int64 that the work queued so far leaves at `device`. The backend must outlive this.
  Pending(Backend& backend, const void* device);
  /// The same for a number that `request` asks for in the way of `Backend::download_later`.
  using Arrived = std::function<void(std::int64_t)>;
  Pending(Backend& backend, const std::function<void(const Arrived&)>& request);

  [[nodiscard]] bool ready() const { return !arrival_ || arrival_->has_value(); }
  /// Waits unless it is ready.
  [[nodiscard]] std::int64_t get() const;

 private:
  std::int64_t known_ = 0;
  Backend* backend_ = nullptr;
  std::shared_ptr<std::optional<std::int64_t>> arrival_;
};

}  // namespace shardex::detail
