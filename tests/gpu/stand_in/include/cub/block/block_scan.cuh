// A stand-in for CUB's scan over the threads of a block.
#pragma once

#include <cuda_runtime.h>

// NOLINTBEGIN: the names are CUB's.
namespace cub {

template <class T, int Threads>
class BlockScan {
 public:
  struct TempStorage {
    T values[Threads];
    T total;
    bool summed;
  };

  explicit BlockScan(TempStorage& storage) : storage_(storage) {}

  /// As in CUB, the storage may be used again only after another barrier.
  void ExclusiveSum(T input, T& output, T& total) {
    if (blockDim.x != Threads) fake::violation("BlockScan is for another size of block");
    storage_.values[threadIdx.x] = input;
    storage_.summed = false;
    __syncthreads();
    if (!std::exchange(storage_.summed, true)) {
      storage_.total = 0;
      for (T& value : storage_.values) storage_.total += std::exchange(value, storage_.total);
    }
    output = storage_.values[threadIdx.x];
    total = storage_.total;
  }

 private:
  TempStorage& storage_;
};

}  // namespace cub
// NOLINTEND
