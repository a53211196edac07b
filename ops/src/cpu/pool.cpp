#include "ops/src/cpu/pool.h"

#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <new>

#include "mesh/src/fail.h"

// Null, unless AddressSanitizer is linked.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void*, std::size_t);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void*, std::size_t);
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)

namespace shardex::detail::cpu {
namespace {

constexpr std::size_t alignment = 64;
constexpr std::size_t least_pooled = 64 << 10;
constexpr std::size_t huge_page = 2 << 20;
constexpr std::size_t most_blocks = 256;
constexpr std::size_t headroom = 32 << 20;

std::size_t machine_bytes() {
  struct sysinfo info {};
  if (sysinfo(&info) != 0) return SIZE_MAX / 2;
  return (std::size_t{info.totalram} + info.totalswap) * info.mem_unit;
}

// The bytes from `value` up to a multiple of `step`.
std::size_t gap(std::size_t value, std::size_t step) { return (step - value % step) % step; }

std::byte* aligned(void* memory, std::size_t step) {
  return static_cast<std::byte*>(memory) + gap(reinterpret_cast<std::uintptr_t>(memory), step);
}

// Has AddressSanitizer report any access to a block, except to `bytes` at `data`.
void allow_only(void* block, std::size_t block_bytes, void* data, std::size_t bytes) {
  if (__asan_poison_memory_region == nullptr) return;
  __asan_poison_memory_region(block, block_bytes);
  __asan_unpoison_memory_region(data, bytes);
}

void unmap(void* block, std::size_t bytes) {
  allow_only(block, 0, block, bytes);
  munmap(block, bytes);
}

// Null on failure. The end is not rounded to a huge page, which would waste up to one of them.
void* map(std::size_t bytes) {
  const std::size_t spare = bytes >= huge_page ? huge_page : 0;
  void* memory =
      mmap(nullptr, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return nullptr;
  if (spare == 0) return memory;
  std::byte* data = aligned(memory, huge_page);
  const std::size_t before = data - static_cast<std::byte*>(memory);
  if (before > 0) munmap(memory, before);
  munmap(data + bytes, spare - before);
  madvise(data, bytes, MADV_HUGEPAGE);
  return data;
}

}  // namespace

std::size_t Pool::default_most_kept() { return machine_bytes() / 8; }

// With its capacity reserved, the list never allocates when a buffer comes back.
Pool::Pool(std::size_t most_kept) : most_kept_(most_kept) { kept_.reserve(most_blocks); }

std::shared_ptr<void> Pool::allocate(std::size_t bytes) {
  // A system that overcommits would grant more than it has, and kill the process later.
  static const std::size_t limit = machine_bytes();
  if (bytes > limit) {
    fail(ErrorKind::memory, "allocate",
         "out of host memory: asked for {} bytes, and this machine has {}", bytes, limit);
  }
  if (auto memory = try_allocate(bytes)) return memory;
  release();
  if (auto memory = try_allocate(bytes)) return memory;
  fail(ErrorKind::memory, "allocate", "out of host memory: the system refused {} bytes", bytes);
}

std::shared_ptr<void> Pool::try_allocate(std::size_t bytes) try {
  if (bytes < least_pooled) {
    const std::shared_ptr<void> memory(::operator new(bytes + alignment),
                                       [](void* data) { ::operator delete(data); });
    std::byte* data = aligned(memory.get(), alignment);
    allow_only(memory.get(), bytes + alignment, data, bytes);
    return {memory, data};
  }
  static const std::size_t page = sysconf(_SC_PAGESIZE);
  const Block block = take(bytes + gap(bytes, page));
  if (block.data == nullptr) return nullptr;
  allow_only(block.data, block.bytes, block.data, bytes);
  return {block.data, [this, block](void*) { give_back(block); }};
} catch (const std::bad_alloc&) {
  return nullptr;
}

Pool::Block Pool::take(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  // The tightest fit, and of those the one most likely to be in a cache.
  auto best = kept_.end();
  for (auto block = kept_.begin(); block != kept_.end(); ++block) {
    const std::size_t most = best == kept_.end() ? bytes + bytes / 2 : best->bytes;
    if (block->bytes >= bytes && block->bytes <= most) best = block;
  }
  Block block{nullptr, bytes};
  if (best != kept_.end()) {
    block = *best;
    kept_.erase(best);
    kept_bytes_ -= block.bytes;
  } else {
    const std::size_t peak = std::max(peak_bytes_, used_bytes_ + bytes);
    shrink_to(peak + peak / 4 + headroom - used_bytes_ - bytes);
    block.data = map(bytes);
    if (block.data == nullptr) return block;
  }
  used_bytes_ += block.bytes;
  peak_bytes_ = std::max(peak_bytes_, used_bytes_);
  return block;
}

void Pool::give_back(Block block) {
  const std::lock_guard lock(mutex_);
  used_bytes_ -= block.bytes;
  allow_only(block.data, block.bytes, block.data, 0);
  if (block.bytes > most_kept_) {
    unmap(block.data, block.bytes);
    return;
  }
  if (kept_.size() == most_blocks) shrink_to(kept_bytes_ - 1);
  shrink_to(most_kept_ - block.bytes);
  kept_.push_back(block);
  kept_bytes_ += block.bytes;
}

void Pool::shrink_to(std::size_t bytes) {
  auto block = kept_.begin();
  for (; kept_bytes_ > bytes; ++block) {
    unmap(block->data, block->bytes);
    kept_bytes_ -= block->bytes;
  }
  kept_.erase(kept_.begin(), block);
}

void Pool::release() {
  const std::lock_guard lock(mutex_);
  shrink_to(0);
  peak_bytes_ = used_bytes_;
}

std::size_t Pool::kept_bytes() {
  const std::lock_guard lock(mutex_);
  return kept_bytes_;
}

}  // namespace shardex::detail::cpu
