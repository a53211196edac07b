// Device memory and copies. All fake GPUs share one range of addresses, which is protected except
// while a stream runs. Fresh memory, freed memory and a margin round each block hold poison.

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "tests/gpu/stand_in/state.h"

struct FakePool {
  int device;
};

namespace fake {
namespace {

constexpr std::size_t capacity = std::size_t{16} << 30;
constexpr std::size_t huge_page = std::size_t{2} << 20;
constexpr std::size_t margin = 256;  // Also the alignment.
constexpr char poison = '\xa5';

std::size_t round_up(std::size_t bytes, std::size_t unit) {
  return (bytes + unit - 1) / unit * unit;
}

struct Block {
  std::size_t bytes;
  int device = 0;
  bool freed = false;  ///< By the host. The block goes when the stream gets there.
};

using Blocks = std::map<const char*, Block>;

struct Memory {
  Memory() {
    void* mapped = mmap(nullptr, capacity + huge_page, PROT_NONE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) violation("no address space for device memory");
    const auto address = reinterpret_cast<std::uintptr_t>(mapped);
    base = static_cast<char*>(mapped) + (round_up(address, huge_page) - address);
    madvise(base, capacity, MADV_HUGEPAGE);  // Few pages make protection cheap.
  }

  char* base;
  std::size_t used = 0;  ///< The high-water mark, in whole huge pages.
  Blocks device;
  Blocks pinned;
};

Memory& memory() {
  static auto* state = new Memory;
  return *state;
}

const Block* find(const Blocks& blocks, const void* pointer, std::size_t bytes) {
  const auto* first = static_cast<const char*>(pointer);
  auto at = blocks.upper_bound(first);
  if (at == blocks.begin()) return nullptr;
  --at;
  return first + bytes <= at->first + at->second.bytes ? &at->second : nullptr;
}

bool in_device_range(const void* pointer) {
  return (pointer >= memory().base && pointer < memory().base + capacity) ||
         ipc::device_of(pointer, 0);
}

/// The first gap that fits, or null.
char* place(std::size_t bytes) {
  if (bytes > capacity) return nullptr;
  Memory& state = memory();
  const std::size_t span = round_up(bytes, margin) + 2 * margin;
  std::size_t start = 0;
  for (const auto& [first, block] : state.device) {
    const std::size_t offset = first - state.base;
    if (start + span + margin <= offset) break;
    start = offset + round_up(block.bytes, margin) + margin;
  }
  if (start + span > capacity) return nullptr;
  state.used = std::max(state.used, round_up(start + span, huge_page));
  return state.base + start + margin;
}

bool poisoned(const char* first, std::size_t bytes) {
  return std::all_of(first, first + bytes, [](char byte) { return byte == poison; });
}

}  // namespace

[[gnu::weak]] bool refuses_allocation() { return false; }

void expose_device_memory(bool exposed) {
  mprotect(memory().base, memory().used, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
  ipc::expose(exposed);
}

void require_device_memory(const void* pointer, std::size_t bytes) {
  const auto held = lock();
  if (const std::optional<int> device = ipc::device_of(pointer, bytes)) {
    if (ipc::is_freed(pointer)) violation("device memory is used after it was freed");
    if (*device != current_device()) violation("memory of another device is used");
    return;
  }
  if (!in_device_range(pointer)) violation("host memory is passed as device memory");
  const Block* block = find(memory().device, pointer, bytes);
  if (block == nullptr) violation("device memory is used outside any allocation");
  if (block->freed) violation("device memory is used after it was freed");
  if (block->device != current_device()) violation("memory of another device is used");
}

bool is_pinned(const void* pointer) {
  const auto held = lock();
  return find(memory().pinned, pointer, 1) != nullptr;
}

bool is_freed(const void* pointer) {
  const auto held = lock();
  if (ipc::device_of(pointer, 0)) return ipc::is_freed(pointer);
  const Block* block = find(memory().device, pointer, 0);
  return block == nullptr || block->freed;
}

void require_not_yet_freed(const void* pointer, std::size_t bytes) {
  if (find(memory().device, pointer, bytes) == nullptr && !ipc::device_of(pointer, bytes)) {
    violation("memory was freed under a transfer");
  }
}

}  // namespace fake

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  if (properties->allocType != cudaMemAllocationTypePinned ||
      properties->location.type != cudaMemLocationTypeDevice) {
    return fake::refuse(cudaErrorInvalidValue);
  }
  *pool = new FakePool{properties->location.id};
  return cudaSuccess;
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool) {
  if (pool == nullptr) return fake::refuse(cudaErrorInvalidValue);
  delete pool;
  return cudaSuccess;
}

// These pools keep nothing for reuse.
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr /*attribute*/,
                                    void* /*value*/) {
  return pool != nullptr ? cudaSuccess : fake::refuse(cudaErrorInvalidValue);
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, std::size_t /*keep*/) {
  return pool != nullptr ? cudaSuccess : fake::refuse(cudaErrorInvalidValue);
}

cudaError_t cudaMallocFromPoolAsync(void** pointer, std::size_t bytes, cudaMemPool_t pool,
                                    cudaStream_t stream) {
  const auto held = fake::lock();
  fake::require_not_captured(stream);
  if (const cudaError_t error = fake::check_no_capture()) return error;
  *pointer = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (fake::ipc::serves_pools()) {
    *pointer = fake::ipc::allocate(bytes, pool->device);
    return *pointer != nullptr ? cudaSuccess : fake::refuse(cudaErrorMemoryAllocation);
  }
  // Freed blocks wait for the stream, so without this a loop that never waits would grow for ever.
  if (fake::memory().device.size() >= 512) fake::advance(stream);
  char* first = fake::refuses_allocation() ? nullptr : fake::place(bytes);
  if (first == nullptr) return fake::refuse(cudaErrorMemoryAllocation);
  const cudaError_t error = fake::enqueue(stream, [=] {
    std::memset(first - fake::margin, fake::poison, fake::margin);
    std::memset(first + bytes, fake::poison, fake::margin);
    if (!fake::counts_only) std::memset(first, fake::poison, bytes);
  });
  if (error != cudaSuccess) return error;
  fake::memory().device[first] = {.bytes = bytes, .device = pool->device};
  *pointer = first;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  const auto held = fake::lock();
  fake::require_not_captured(stream);
  if (const cudaError_t error = fake::check_no_capture()) return error;
  if (fake::ipc::serves_pools()) return fake::ipc::free_after(pointer, stream);
  auto* first = static_cast<char*>(pointer);
  const auto at = fake::memory().device.find(first);
  if (at == fake::memory().device.end() || at->second.freed) {
    fake::violation("what is freed is not a live allocation");
  }
  at->second.freed = true;
  const cudaError_t error = fake::enqueue(stream, [=] {
    const std::size_t bytes = at->second.bytes;
    if (!fake::poisoned(first - fake::margin, fake::margin) ||
        !fake::poisoned(first + bytes, fake::margin)) {
      fake::violation("device memory was written outside an allocation");
    }
    if (!fake::counts_only) std::memset(first, fake::poison, bytes);
    fake::memory().device.erase(at);
  });
  if (error != cudaSuccess) fake::violation("memory is freed while another device is current");
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** pointer, std::size_t bytes) {
  const auto held = fake::lock();
  if (const cudaError_t error = fake::check_no_capture()) return error;
  if (bytes > fake::capacity || fake::refuses_allocation() ||
      posix_memalign(pointer, fake::margin, bytes) != 0) {
    return fake::refuse(cudaErrorMemoryAllocation);
  }
  std::memset(*pointer, fake::poison, std::min<std::size_t>(bytes, 1 << 20));
  fake::memory().pinned[static_cast<char*>(*pointer)] = {.bytes = bytes};
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  const auto held = fake::lock();
  if (const cudaError_t error = fake::check_no_capture()) return error;
  if (fake::memory().pinned.erase(static_cast<char*>(pointer)) == 0) {
    return fake::refuse(cudaErrorInvalidValue);
  }
  std::free(pointer);
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  const auto held = fake::lock();
  if (kind == cudaMemcpyDeviceToDevice) {
    fake::require_device_memory(from, bytes);
    fake::require_device_memory(to, bytes);
    const std::size_t apart = std::abs(static_cast<const char*>(from) - static_cast<char*>(to));
    if (apart < bytes) fake::violation("the two sides of a copy overlap");
    ++fake::launches;
    return fake::enqueue(stream, [=] { std::memcpy(to, from, fake::counts_only ? 0 : bytes); });
  }
  fake::require_not_captured(stream);
  const bool up = kind == cudaMemcpyHostToDevice;
  const void* host = up ? from : to;
  fake::require_device_memory(up ? to : from, bytes);
  if (fake::in_device_range(host)) fake::violation("device memory is passed as host memory");

  if (fake::find(fake::memory().pinned, host, bytes) != nullptr) {
    return fake::enqueue(stream, [=] {
      if (fake::find(fake::memory().pinned, host, bytes) == nullptr) {
        fake::violation("pinned memory was freed before its copy ran");
      }
      std::memcpy(to, from, bytes);
    });
  }
  // A copy with pageable memory may wait for the stream, yet need not be complete on return.
  fake::block_on(stream);
  if (!up) return fake::enqueue(stream, [=] { std::memcpy(to, from, bytes); });
  const auto* first = static_cast<const char*>(from);
  return fake::enqueue(stream, [to, staged = std::vector<char>(first, first + bytes)] {
    std::memcpy(to, staged.data(), staged.size());
  });
}

cudaError_t cudaMemsetAsync(void* to, int value, std::size_t bytes, cudaStream_t stream) {
  fake::require_device_memory(to, bytes);
  return fake::enqueue(stream, [=] { std::memset(to, value, fake::counts_only ? 0 : bytes); });
}
