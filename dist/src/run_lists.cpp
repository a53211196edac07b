#include "dist/src/run_lists.h"

#include "dist/src/exchange.h"

namespace shardex::detail {
namespace {

using Bytes = std::vector<std::uint8_t>;

// Each run is the step from the previous start, then its length, in seven bits to a byte.
Bytes encode(const RunList& runs) {
  Bytes bytes;
  const auto put = [&](std::uint64_t number) {
    for (; number >= 0x80; number >>= 7) bytes.push_back(number | 0x80);
    bytes.push_back(number);
  };
  std::int64_t previous = 0;
  for (const Run& run : runs) {
    put(run.start - std::exchange(previous, run.start));
    put(run.length);
  }
  return bytes;
}

RunList decode(const Bytes& bytes) {
  auto next = bytes.begin();
  const auto take = [&] {
    std::int64_t number = 0;
    for (int shift = 0;; shift += 7) {
      number |= std::int64_t{*next & 0x7f} << shift;
      if (*next++ < 0x80) return number;
    }
  };
  RunList runs;
  for (std::int64_t start = 0; next != bytes.end();) {
    start += take();
    runs.push_back({start, take()});
  }
  return runs;
}

Rows message(Bytes& bytes) {
  return {Array::wrap(bytes.data(), {std::ssize(bytes)}, DType::uint8)};
}

}  // namespace

std::vector<RunList> swap_runs(Runtime& runtime, const std::vector<int>& peers,
                               const std::vector<RunList>& lists) {
  std::vector<Bytes> sent;
  Shape sizes;
  for (const RunList& list : lists) sizes.push_back(std::ssize(sent.emplace_back(encode(list))));
  sizes = runtime.swap_counts(peers, sizes);
  std::vector<Bytes> received(peers.size());
  const Runtime::AsControl control(runtime);
  Exchange exchange(runtime, Device());
  for (std::size_t at = 0; at < peers.size(); ++at) {
    received[at].resize(sizes[at]);
    exchange.swap(peers[at], message(sent[at]), message(received[at]));
  }
  exchange.run();
  std::vector<RunList> result;
  result.reserve(peers.size());
  for (const Bytes& bytes : received) result.push_back(decode(bytes));
  return result;
}

}  // namespace shardex::detail
