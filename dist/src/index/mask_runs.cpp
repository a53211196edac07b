// A mask of [3, 8] that 2 ranks shard on axis 1 falls into 6 *stretches*: half a row each, which is
// consecutive in row-major order and lies on one rank. What a stretch selects starts in the result
// at the sum of the counts of all earlier stretches. So that no rank needs all the counts, each
// adds up those of one range of stretches.
#include "dist/src/index/mask_runs.h"

#include <algorithm>
#include <numeric>

#include "dist/src/exchange/exchange.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "ops/src/array/views.h"

namespace shardex::detail {
namespace {

// Each run is the step from the previous start, then its length, in seven bits to a byte.
Array encode(const RunList& runs) {
  std::vector<std::uint8_t> bytes;
  const auto put = [&](std::uint64_t number) {
    for (; number >= 0x80; number >>= 7) bytes.push_back(number | 0x80);
    bytes.push_back(number);
  };
  std::int64_t previous = 0;
  for (const Run& run : runs) {
    put(run.start - std::exchange(previous, run.start));
    put(run.length);
  }
  return Array::from(bytes);
}

RunList decode(const Array& bytes) {
  const auto* next = static_cast<const std::uint8_t*>(bytes.data());
  const std::uint8_t* const end = next + bytes.size();
  const auto take = [&] {
    std::int64_t number = 0;
    for (int shift = 0;; shift += 7) {
      number |= std::int64_t{*next & 0x7f} << shift;
      if (*next++ < 0x80) return number;
    }
  };
  RunList runs;
  std::int64_t start = 0;
  while (next != end) {
    start += take();
    runs.push_back({start, take()});
  }
  return runs;
}

// The number and the count of each of this rank's stretches that selects anything, sorted into
// lists for the `ranks` that will add them up.
std::vector<RunList> count_stretches(const Layout& layout, const std::optional<CountedMask>& mask,
                                     int rank, int ranks) {
  std::vector<RunList> lists(ranks);
  if (!mask || mask->count == 0) return lists;
  const std::vector<Split>& splits = splits_of(layout);
  int axis = layout.ndim() - 1;
  while (!splits[axis].sharded()) --axis;
  const Box box = *layout.box(rank);
  const Shape lengths = head(box.shape, axis);
  const Array counts = Array::empty({product(lengths)}, DType::int64, mask->mask.device());
  Backend::of(counts).count_rows(mask->mask, axis, counts);

  const Shape grid = concat(head(layout.shape(), axis), {splits[axis].intervals()});
  const Shape strides = row_major_strides(grid);
  const Shape corner = concat(head(box.offset, axis), {splits[axis].interval_at(box.offset[axis])});
  const std::int64_t first =
      std::inner_product(corner.begin(), corner.end(), strides.begin(), std::int64_t{0});
  const std::int64_t range = ceil_div(product(grid), ranks);
  Shape at(axis, 0);
  for (const std::int64_t count : counts.to_vector<std::int64_t>()) {
    const std::int64_t number = std::inner_product(at.begin(), at.end(), strides.begin(), first);
    if (count > 0) lists[number / range].push_back({number, count});
    advance(at, lengths);
  }
  return lists;
}

// Replaces the number of each stretch by where its rows start.
void add_up(Runtime& runtime, const std::vector<int>& group, std::vector<RunList>& lists) {
  std::vector<Run*> stretches;
  std::int64_t total = 0;
  for (RunList& list : lists) {
    for (Run& stretch : list) {
      stretches.push_back(&stretch);
      total += stretch.length;
    }
  }
  std::ranges::stable_sort(stretches, {}, &Run::start);  // It merges, and each list is in order.
  const Shape totals = runtime.gather_counts(total);
  std::int64_t start = 0;
  for (auto rank = group.begin(); rank != group.end() && *rank != runtime.rank(); ++rank) {
    start += totals[*rank];
  }
  for (Run* stretch : stretches) stretch->start = std::exchange(start, start + stretch->length);
}

}  // namespace

std::vector<RowRun> locate_runs(Runtime& runtime, const std::vector<int>& group,
                                const Layout& layout, const std::optional<CountedMask>& mask) {
  std::vector<RunList> lists =
      swap_runs(runtime, group,
                count_stretches(layout, mask, runtime.rank(), static_cast<int>(group.size())));
  add_up(runtime, group, lists);
  std::vector<RowRun> runs;
  std::int64_t own = 0;
  for (const RunList& list : swap_runs(runtime, group, lists)) {
    for (const auto& [start, length] : list) {
      if (!runs.empty() && runs.back().to + runs.back().length == start) {
        runs.back().length += length;
      } else {
        runs.push_back({own, start, length});
      }
      own += length;
    }
  }
  return runs;
}

std::vector<RunList> swap_runs(Runtime& runtime, const std::vector<int>& peers,
                               const std::vector<RunList>& lists) {
  std::vector<Array> sent;
  Shape sizes;
  for (const RunList& list : lists) sizes.push_back(sent.emplace_back(encode(list)).size());
  sizes = runtime.swap_counts(peers, sizes);
  std::vector<Array> received;
  Exchange exchange(runtime.communicator(), runtime.channel(Device()), Cargo::control);
  for (std::size_t at = 0; at < peers.size(); ++at) {
    received.push_back(Array::empty({sizes[at]}, DType::uint8));
    exchange.swap(peers[at], {sent[at]}, {received[at]});
  }
  exchange.run();
  std::vector<RunList> result;
  result.reserve(peers.size());
  for (const Array& bytes : received) result.push_back(decode(bytes));
  return result;
}

}  // namespace shardex::detail
