// Kernels on lists of positions, and the scans and sorts of CUB.

#include <bit>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "ops/src/cuda/kernel.cuh"
#include "ops/src/kernels/position.h"

namespace shardex::detail::cuda {
namespace {

__global__ void __launch_bounds__(block_threads)
    iota_kernel(Count start, Count step, std::int64_t* to, Count size) {
  for (Count i = grid_thread(); i < size; i += grid_threads()) {
    to[i] = static_cast<std::int64_t>(start + i * step);
  }
}

/// Each block gives the outcome of `find_outside` for its own elements. Without signs, the least of
/// those is the outcome for all.
__global__ void __launch_bounds__(block_threads)
    outside_kernel(const void* index, DType dtype, const __grid_constant__ Walk<1> walk,
                   std::int64_t length, std::int64_t* outcomes) {
  constexpr auto none_negative = static_cast<unsigned long long>(Backend::none_negative);
  __shared__ unsigned long long of_block;
  if (threadIdx.x == 0) of_block = none_negative;
  __syncthreads();
  unsigned long long least = none_negative;
  dispatch_integer(dtype, [&]<class Integer>(Integer) {
    SHARDEX_KEEP_LOOP
    for (Count first = grid_thread(); first < walk.size; first += batch * grid_threads()) {
      Count numbers[batch];
      Integer positions[batch];
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        numbers[k] = first + k * grid_threads() < walk.size ? first + k * grid_threads() : first;
        positions[k] = static_cast<const Integer*>(index)[walk.offsets(numbers[k])[0]];
      }
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        const Count outcome = is_outside(positions[k], length) ? numbers[k]
                              : convert<std::int64_t>(positions[k]) < 0
                                  ? static_cast<Count>(Backend::maybe_negative)
                                  : none_negative;
        least = outcome < least ? outcome : least;
      }
    }
  });
  if (least != none_negative) atomicMin(&of_block, least);
  __syncthreads();
  if (threadIdx.x == 0) outcomes[blockIdx.x] = static_cast<std::int64_t>(of_block);
}

__global__ void __launch_bounds__(block_threads)
    confine_kernel(std::int64_t* numbers, Count size, Count bound) {
  for (Count i = grid_thread(); i < size; i += grid_threads()) {
    if (static_cast<Count>(numbers[i]) >= bound) numbers[i] = 0;
  }
}

/// A few edges travel with the launch, which spares an upload.
struct Edges {
  explicit Edges(const Array& edges) : intervals(edges.size() - 1) {
    if (edges.device().kind() == DeviceKind::cpu) {
      std::copy_n(data_of<std::int64_t>(edges), edges.size(), few);
    } else {
      many = data_of<std::int64_t>(edges);
    }
  }
  template <class Visit>
  void visit_pointers(Visit visit) const {
    visit(many);
  }

  std::int64_t intervals;
  const std::int64_t* many = nullptr;
  std::int64_t few[Backend::few_edges] = {};
};

__global__ void __launch_bounds__(block_threads)
    locate_kernel(const void* index, DType dtype, const __grid_constant__ Walk<1> walk, Count first,
                  const __grid_constant__ Edges grid, bool leading, std::int64_t* positions,
                  std::int64_t* cells, const std::int64_t* order, Count size) {
  const std::int64_t* const edges = grid.many != nullptr ? grid.many : grid.few;
  const std::int64_t intervals = grid.intervals;
  for (Count j = grid_thread(); j < size; j += grid_threads()) {
    const std::int64_t at = walk.offsets(first + j)[0];
    std::int64_t value = 0;
    dispatch_integer(dtype, [&](auto type) {
      value = convert<std::int64_t>(static_cast<const decltype(type)*>(index)[at]);
    });
    if (order != nullptr) value = stored_position(order, value, edges[intervals]);
    const Location old = leading ? Location{} : Location{positions[j], cells ? cells[j] : 0};
    const Location location = locate_one(old, value, edges, intervals);
    positions[j] = location.position;
    if (cells != nullptr) cells[j] = location.cell;
  }
}

__global__ void __launch_bounds__(block_threads)
    count_below_kernel(const std::int64_t* sorted, std::int64_t count, std::int64_t* to,
                       Count size) {
  for (Count k = grid_thread(); k < size; k += grid_threads()) {
    to[k] = count_less(sorted, count, static_cast<std::int64_t>(k));
  }
}

/// CUB reports as its own any error that is on the runtime's record, such as one that the caller
/// has long since dealt with.
template <class Call>
void run_cub(std::string_view what, Call call) {
  cudaGetLastError();
  check(call(), what);
}

/// The one instance of the sort. Without `temporary` it only sets `bytes`.
void sort_pairs(void* temporary, std::size_t& bytes, const std::int64_t* keys, std::int64_t* sorted,
                const std::int64_t* numbers, std::int64_t* order, std::int64_t count, int bits,
                cudaStream_t stream) {
  run_cub("a sort", [&] {
    return cub::DeviceRadixSort::SortPairs(temporary, bytes, reinterpret_cast<const Count*>(keys),
                                           reinterpret_cast<Count*>(sorted), numbers, order, count,
                                           0, bits, stream);
  });
}

}  // namespace

void CudaBackend::iota(std::int64_t start, std::int64_t step, const Array& to) {
  if (to.size() == 0) return;
  launch(iota_kernel, batched_blocks_for(to.size()), start, step, data_of<std::int64_t>(to),
         to.size());
}

Pending CudaBackend::find_outside(const Array& index, std::int64_t length) {
  if (index.size() == 0) return none_negative;
  const unsigned blocks = std::min(batched_blocks_for(index.size()), resident_blocks());
  return least_of(blocks, [&](std::int64_t* outcomes) {
    launch(outside_kernel, blocks, index.data(), index.dtype(), walk_of(index), length, outcomes);
  });
}

void CudaBackend::confine(const Array& numbers, std::int64_t bound) {
  if (numbers.size() == 0) return;
  launch(confine_kernel, blocks_for(numbers.size()), data_of<std::int64_t>(numbers), numbers.size(),
         bound);
}

void CudaBackend::locate(const Array& index, std::int64_t first, const Array& edges, bool leading,
                         const Array& positions, const Array* cells, const Array* order) {
  if (positions.size() == 0) return;
  launch(locate_kernel, blocks_for(positions.size()), index.data(), index.dtype(), walk_of(index),
         first, Edges(edges), leading, data_of<std::int64_t>(positions),
         cells != nullptr ? data_of<std::int64_t>(*cells) : nullptr,
         order != nullptr ? data_of<std::int64_t>(*order) : nullptr, positions.size());
}

void CudaBackend::exclusive_sum(const Array& numbers) {
  const CurrentDevice current(ordinal_);
  auto* data = data_of<std::int64_t>(numbers);
  std::size_t bytes = 0;
  const auto scan = [&](void* temporary) {
    run_cub("a scan", [&] {
      return cub::DeviceScan::ExclusiveSum(temporary, bytes, data, data, numbers.size(), queue());
    });
  };
  scan(nullptr);
  scan(allocate(bytes).get());
}

std::size_t CudaBackend::radix_scratch(std::int64_t count) {
  const CurrentDevice current(ordinal_);
  std::size_t bytes = 0;
  sort_pairs(nullptr, bytes, nullptr, nullptr, nullptr, nullptr, count, 64, stream_);
  return bytes;
}

void CudaBackend::sort_with(const std::int64_t* keys, const std::int64_t* values,
                            std::int64_t count, std::int64_t bound, std::int64_t* sorted_keys,
                            std::int64_t* sorted_values, void* scratch, std::size_t bytes) {
  const CurrentDevice current(ordinal_);
  const auto bits = static_cast<int>(std::bit_width(static_cast<Count>(bound - 1) | 1));
  sort_pairs(scratch, bytes, keys, sorted_keys, values, sorted_values, count, bits, queue());
}

// The numbers of the keys, and then CUB's own.
std::int64_t CudaBackend::sort_scratch(std::int64_t count, std::int64_t /*bound*/) {
  return static_cast<std::int64_t>(count * sizeof(std::int64_t) + radix_scratch(count));
}

void CudaBackend::sort_in(const Array& scratch, const Array& keys, std::int64_t bound,
                          const Array& sorted, const Array& order) {
  const std::int64_t count = keys.size();
  if (count == 0) return;
  auto* numbers = data_of<std::int64_t>(scratch);
  launch(iota_kernel, batched_blocks_for(count), 0, 1, numbers, count);
  sort_with(data_of<std::int64_t>(keys), numbers, count, bound, data_of<std::int64_t>(sorted),
            data_of<std::int64_t>(order), numbers + count, scratch.size() - keys.nbytes());
}

void CudaBackend::count_below(const Array& sorted, const Array& to) {
  if (to.size() == 0) return;
  launch(count_below_kernel, blocks_for(to.size()),
         sorted.size() > 0 ? data_of<std::int64_t>(sorted) : nullptr, sorted.size(),
         data_of<std::int64_t>(to), to.size());
}

}  // namespace shardex::detail::cuda
