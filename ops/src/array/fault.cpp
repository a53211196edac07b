#include "ops/src/array/fault.h"

#include "mesh/src/fail.h"
#include "ops/src/array/access.h"
#include "ops/src/array/backend.h"

namespace shardex::detail {
namespace {

constexpr std::int64_t fault_words = sizeof(Fault) / sizeof(std::int64_t);

void throw_fault_at(Backend& backend, void* record, std::string_view operation,
                    std::string_view when) {
  Fault fault;
  backend.download(record, &fault, sizeof fault);
  if (fault.kind == Fault::none) return;
  const Fault cleared;
  backend.upload(&cleared, record, sizeof cleared);
  if (fault.kind == Fault::outside) {
    fail(ErrorKind::index, operation,
         "{}index {} is out of range for axis {} of length {}; expected {} to {}", when,
         fault.value, fault.axis, fault.limit, -fault.limit, fault.limit - 1);
  }
  fail(ErrorKind::value, operation,
       "{}the index has {} positions on rank {} that ask for rows of rank {}; expected at most "
       "the plan's capacity, {}",
       when, fault.value, fault.rank, fault.holder, fault.limit);
}

}  // namespace

Array no_faults(std::int64_t count, const Device& device) {
  return Array::zeros({count, fault_words}, DType::int64, device);
}

void throw_fault(const Array& record, std::string_view operation, std::string_view when) {
  throw_fault_at(Backend::of(record), record.data(), operation, when);
}

Array watched_record(const Device& device, Array& holder) {
  if (holder.size() == 0) {
    holder = no_faults(1, device);
    Backend::of(device).fault_record = ArrayAccess::owner(holder);
  }
  return holder;
}

void wait_and_report(Backend& backend, const std::function<void()>& wait) {
  const std::shared_ptr<void> record = backend.fault_record.lock();
  if (!record || backend.capturing()) return wait();
  const Pending kind(backend, record.get());
  wait();
  if (kind.get() == Fault::none) return;
  throw_fault_at(backend, record.get(), "IndexPlan",
                 "an earlier run on the GPU did not read or write what it should: ");
}

}  // namespace shardex::detail
