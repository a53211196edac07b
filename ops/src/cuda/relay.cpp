#include "ops/src/cuda/relay.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace shardex::detail::cuda {

Relay::Relay(int ordinal, cudaStream_t stream, std::function<void(cudaEvent_t)> wait)
    : ordinal_(ordinal), stream_(stream), wait_(std::move(wait)) {
  for (Event& event : idle_) event = make_event();
  check(cudaMallocHost(&memory_, parts * part_bytes), "cudaMallocHost");
}

// The caller's stream may be gone by now. Waiting for the whole GPU would spoil a capture.
Relay::~Relay() {
  quietly(ordinal_, [&] {
    for (const Event& event : idle_) cudaEventSynchronize(event.get());
    cudaFreeHost(memory_);
  });
}

void Relay::upload(const void* host, void* device, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  for (std::size_t at = 0; at < bytes; at += part_bytes) {
    const std::size_t size = std::min(part_bytes, bytes - at);
    char* place = take(size);
    std::memcpy(place, static_cast<const char*>(host) + at, size);
    queue(place, static_cast<char*>(device) + at, size, cudaMemcpyHostToDevice);
  }
}

void Relay::download(const void* device, void* host, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  char* place = take(bytes);
  queue(device, place, bytes, cudaMemcpyDeviceToHost);
  synchronize();
  std::memcpy(host, place, bytes);
}

void Relay::receive_later(std::size_t count, const std::function<void(std::int64_t*)>& send,
                          Arrived arrived) {
  const std::lock_guard lock(mutex_);
  auto* place = reinterpret_cast<std::int64_t*>(take(count * sizeof(std::int64_t)));
  send(place);
  mark_use();
  awaited_.push_back({{place, count}, part_, std::move(arrived)});
}

void Relay::synchronize() {
  const std::lock_guard lock(mutex_);
  wait_(nullptr);
  while (!awaited_.empty()) deliver_first();
  part_ = 0;
  used_ = 0;
}

char* Relay::take(std::size_t bytes) {
  if (used_ + bytes > part_bytes) {
    const std::size_t next = (part_ + 1) % parts;
    wait_(idle_[next].get());
    while (!awaited_.empty() && awaited_.front().part == next) deliver_first();
    part_ = next;
    used_ = 0;
  }
  char* place = static_cast<char*>(memory_) + part_ * part_bytes + used_;
  used_ += (bytes + 63) / 64 * 64;
  return place;
}

void Relay::queue(const void* from, void* to, std::size_t bytes, cudaMemcpyKind kind) {
  const CurrentDevice current(ordinal_);
  check(cudaMemcpyAsync(to, from, bytes, kind, stream_), "cudaMemcpyAsync");
  mark_use();
}

void Relay::mark_use() {
  const CurrentDevice current(ordinal_);
  check(cudaEventRecord(idle_[part_].get(), stream_), "cudaEventRecord");
}

void Relay::deliver_first() {
  const Awaited first = std::move(awaited_.front());
  awaited_.pop_front();
  first.arrived(first.numbers);
}

}  // namespace shardex::detail::cuda
