// Sums in a wider dtype than their target's.

#include "ops/src/cuda/kernel.cuh"
#include "ops/src/kernels/promoted.h"

namespace shardex::detail::cuda {
namespace {

struct WidenedWalks {
  Walk<1> from_rows;
  Walk<1> to_rows;
  Walk<2> row;
  std::int64_t from_first;
  std::int64_t to_first;
};

/// The thread of the first row for a position adds all of them.
template <class Term>
__global__ void __launch_bounds__(block_threads)
    add_widened_kernel(const Term* from, const std::int64_t* from_positions, void* to, DType dtype,
                       const std::int64_t* sorted, Count count, unsigned long long* warnings,
                       const __grid_constant__ WidenedWalks walks) {
  int found = 0;
  for (Count i = grid_thread(); i < count * walks.row.size; i += grid_threads()) {
    const Count first = i / walks.row.size;
    const Count position = sorted != nullptr ? sorted[first] : walks.to_first + first;
    const auto adds_there = [&](Count j) {
      return sorted != nullptr && j < count && static_cast<Count>(sorted[j]) == position;
    };
    if (first > 0 && adds_there(first - 1)) continue;
    const Offsets<2> at = walks.row.offsets(i % walks.row.size);
    const std::int64_t place = walks.to_rows.offsets(position)[0] + at[1];

    // The loop stands outside the choice of the target's type, so that it is compiled once.
    [[maybe_unused]] float sum = 0;
    for (Count j = first; j == first || adds_there(j); ++j) {
      const Count source = from_positions != nullptr ? from_positions[j] : walks.from_first + j;
      const Term term = from[walks.from_rows.offsets(source)[0] + at[0]];
      dispatch_dtype(dtype, [&](auto type) {
        using T = decltype(type);
        [[maybe_unused]] T* target = static_cast<T*>(to) + place;
        if constexpr (may_promote_v<T, Term>) {
          found |= add_promoted(*target, term);
        } else if constexpr (std::is_same_v<T, Term> && is_short_float_v<T>) {
          sum = (j == first ? widen(*target) : sum) + widen(term);
          if (!adds_there(j + 1)) *target = convert<T>(sum);
        }
      });
    }
  }
  if (found != 0 && warnings != nullptr) atomicOr(warnings, found);
}

}  // namespace

void CudaBackend::add_widened(const Rows& from, const Rows& to, std::int64_t count,
                              std::int64_t* warnings) {
  if (count == 0 || to.array.size() == 0) return;
  const WidenedWalks walks{leading_walk(from.axes, from.array), leading_walk(to.axes, to.array),
                           trailing_walk(to.array.ndim() - to.axes, from.array, to.array),
                           from.first, to.first};
  const auto positions = [](const Rows& rows) {
    return rows.positions ? data_of<const std::int64_t>(*rows.positions) : nullptr;
  };
  dispatch_dtype(from.array.dtype(), [&]<class Term>(Term) {
    if constexpr (!is_bool_v<Term>) {
      launch(add_widened_kernel<Term>, blocks_for(count * walks.row.size),
             data_of<const Term>(from.array), positions(from), to.array.data(), to.array.dtype(),
             positions(to), count, reinterpret_cast<unsigned long long*>(warnings), walks);
    }
  });
}

}  // namespace shardex::detail::cuda
