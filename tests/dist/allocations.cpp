#include "tests/dist/allocations.h"

#include <cstdlib>
#include <new>
#include <optional>

namespace {

thread_local std::int64_t allocations = 0;
thread_local std::optional<std::int64_t> failing;

}  // namespace

void* operator new(std::size_t bytes) {
  if (allocations++ == failing) throw std::bad_alloc();
  if (void* memory = std::malloc(bytes == 0 ? 1 : bytes)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace shardex::testing {

std::int64_t allocations_during(const std::function<void()>& call) {
  const std::int64_t before = allocations;
  call();
  return allocations - before;
}

void with_failing_allocation(std::int64_t successes, const std::function<void()>& call) {
  failing = allocations + successes;
  try {
    call();
  } catch (...) {
    failing.reset();
    throw;
  }
  failing.reset();
}

}  // namespace shardex::testing
