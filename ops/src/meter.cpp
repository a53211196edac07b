#include "ops/src/meter.h"

#include <algorithm>
#include <utility>

#include "mesh/src/fail.h"
#include "ops/src/backend.h"

namespace shardex::detail {
namespace {

thread_local const Meter::Scope* innermost_scope = nullptr;

}  // namespace

struct Meter::Charge {
  std::shared_ptr<Meter> meter;
  std::shared_ptr<void> memory;
  std::int64_t bytes = 0;

  ~Charge() {
    if (meter) meter->used_ -= bytes;
  }
};

Meter::Scope::Scope(std::shared_ptr<Meter> meter)
    : meter_(std::move(meter)), outer_(std::exchange(innermost_scope, this)) {}

Meter::Scope::~Scope() { innermost_scope = outer_; }

std::shared_ptr<void> Meter::allocate(const Device& device, std::int64_t bytes) {
  Backend& backend = Backend::of(device);
  if (innermost_scope == nullptr || !innermost_scope->meter_) return backend.allocate(bytes);
  Meter& meter = *innermost_scope->meter_;
  if (meter.quota_ > 0 && bytes > meter.quota_ - meter.used_) {
    fail(ErrorKind::memory, "allocate",
         "{} more bytes would pass the memory quota of {} bytes a rank, of which {} are in use",
         bytes, meter.quota_, meter.used());
  }
  const auto charge = std::make_shared<Charge>();
  charge->memory = backend.allocate(bytes);
  charge->meter = innermost_scope->meter_;
  charge->bytes = bytes;
  meter.peak_ = std::max(meter.peak_, meter.used_ += bytes);
  return {charge, charge->memory.get()};
}

}  // namespace shardex::detail
