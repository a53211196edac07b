#include "ops/src/array/pending.h"

#include "ops/src/array/backend.h"

namespace shardex::detail {

Pending::Pending(Backend& backend, const void* device)
    : Pending(backend, [&](const Arrived& arrived) { backend.download_later(device, arrived); }) {}

Pending::Pending(Backend& backend, const std::function<void(const Arrived&)>& request)
    : backend_(&backend), arrival_(std::make_shared<std::optional<std::int64_t>>()) {
  request([arrival = arrival_](std::int64_t number) { *arrival = number; });
}

std::int64_t Pending::get() const {
  if (!ready()) wait_and_report(*backend_, [&] { backend_->synchronize(); });
  return arrival_ ? **arrival_ : known_;
}

}  // namespace shardex::detail
