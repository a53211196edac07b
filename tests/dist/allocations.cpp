#include "tests/dist/allocations.h"

#include <execinfo.h>
#include <link.h>
#include <malloc.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <new>
#include <optional>
#include <span>

namespace {

using shardex::testing::Shortage;

thread_local std::int64_t allocations = 0;
thread_local std::optional<Shortage::Of> scarce;
thread_local std::int64_t successes_left = 0;
thread_local bool struck = false;
thread_local std::size_t freed = 0;
thread_local std::int64_t let_pass = 0;

bool is_in_protobuf() {
  const auto has_a_frame = [](dl_phdr_info* library, std::size_t /*size*/, void* /*data*/) -> int {
    if (std::strstr(library->dlpi_name, "libprotobuf") == nullptr) return 0;
    std::array<void*, 16> frames{};
    for (void* frame : std::span(frames.data(), backtrace(frames.data(), frames.size()))) {
      const std::uintptr_t at = reinterpret_cast<std::uintptr_t>(frame) - library->dlpi_addr;
      for (const auto& segment : std::span(library->dlpi_phdr, library->dlpi_phnum)) {
        if (at - segment.p_vaddr < segment.p_memsz) return 1;
      }
    }
    return 0;
  };
  return dl_iterate_phdr(has_a_frame, nullptr) != 0;
}

bool refuses(Shortage::Of memory, std::size_t bytes) {
  if (scarce != memory || successes_left-- > 0) return false;
  if (struck && bytes <= freed) {
    freed -= bytes;
    return false;
  }
  if (is_in_protobuf()) {
    let_pass += struck ? 0 : 1;
    return false;
  }
  return struck = true;
}

void release(void* memory) {
  if (struck) freed += malloc_usable_size(memory);
  std::free(memory);
}

}  // namespace

// Takes the place of the one in the stand-in for CUDA.
namespace fake {
[[gnu::visibility("default")]] bool refuses_allocation() {
  return refuses(Shortage::Of::gpu, SIZE_MAX);
}
}  // namespace fake

void* operator new(std::size_t bytes) {
  ++allocations;
  void* memory = refuses(Shortage::Of::host, bytes) ? nullptr : std::malloc(bytes == 0 ? 1 : bytes);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

// A sanitizer would put its own in place of these, if they were left to the standard library.
void* operator new[](std::size_t bytes) { return operator new(bytes); }
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}

void operator delete(void* memory) noexcept { release(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { release(memory); }
void operator delete[](void* memory) noexcept { release(memory); }
void operator delete[](void* memory, std::size_t /*bytes*/) noexcept { release(memory); }

namespace shardex::testing {

std::int64_t allocations_during(const std::function<void()>& call) {
  const std::int64_t before = allocations;
  call();
  return allocations - before;
}

Shortage::Shortage(Of memory, std::int64_t successes) {
  scarce = memory;
  successes_left = successes;
  struck = false;
  freed = 0;
  let_pass = 0;
}

Shortage::~Shortage() { scarce.reset(); }

bool Shortage::has_struck() { return struck; }

std::int64_t Shortage::delay() { return let_pass; }

}  // namespace shardex::testing
