// Adding rows whose positions may repeat, with NumPy's bits.
//
// Integers of 32 and 64 bits give the same sum in any order, so they use atomics. Other rows are
// sorted by position, stably. The rows of one position are then a *run*, which is added in order.

#include <bit>

#include "ops/src/cuda/vectors.cuh"
#include "ops/src/cuda/words.h"
#include "ops/src/kernels/arithmetic.h"
#include "ops/src/kernels/position.h"

namespace shardex::detail::cuda {
namespace {

/// The type that adds as T does: a part of a complex number, or an integer without its sign.
template <class T>
auto term_of() {
  if constexpr (is_complex_v<T>) {
    return T{}.real;
  } else if constexpr (std::is_integral_v<T> && sizeof(T) == 8) {
    return 0ULL;
  } else if constexpr (std::is_integral_v<T>) {
    return std::make_unsigned_t<T>{};
  } else {
    return T{};
  }
}

constexpr int cached_sums = 2048;
constexpr int block_terms = 2 * cached_sums;

/// The first element to ask for a slot of the block's cache is summed there, and added to the
/// target once. So the elements that many rows name do not queue for one atomic in global memory.
template <class T>
__global__ void __launch_bounds__(block_threads)
    add_atomically_kernel(const char* from, const std::int64_t* from_positions,
                          const __grid_constant__ RowWalk from_rows, T* to,
                          const std::int64_t* to_positions, const __grid_constant__ RowWalk to_rows,
                          Count count, const __grid_constant__ Walk<2> row) {
  __shared__ unsigned long long tags[cached_sums];  // 0, or an offset in bytes plus 1.
  __shared__ T sums[cached_sums];
  for (unsigned slot = threadIdx.x; slot < cached_sums; slot += block_threads) {
    tags[slot] = 0;
    sums[slot] = 0;
  }
  __syncthreads();
  const auto target = [&](Count tag) {
    return to + std::int64_t(tag - 1) / std::int64_t{sizeof(T)};
  };
  const Count end = count * row.size;
  for (Count first = grid_thread(); first < end; first += batch * grid_threads()) {
    T terms[batch] = {};
    unsigned long long wanted[batch] = {};
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      if (first + k * grid_threads() >= end) continue;
      const InRow item = in_row(first + k * grid_threads(), row.size);
      const Offsets<2> at = row.offsets(item.column);
      terms[k] =
          *reinterpret_cast<const T*>(from + from_rows.offset(from_positions, item.row) + at[0]);
      wanted[k] = to_rows.offset(to_positions, item.row) + at[1] + 1;
    }
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      if (terms[k] == 0) continue;
      const unsigned slot = wanted[k] / sizeof(T) % cached_sums;
      unsigned long long held = static_cast<volatile unsigned long long*>(tags)[slot];
      if (held == 0) held = atomicCAS(tags + slot, 0, wanted[k]);
      if (held == 0 || held == wanted[k]) {
        atomicAdd(sums + slot, terms[k]);
      } else {
        atomicAdd(target(wanted[k]), terms[k]);
      }
    }
  }
  __syncthreads();
  for (unsigned slot = threadIdx.x; slot < cached_sums; slot += block_threads) {
    if (sums[slot] != 0) atomicAdd(target(tags[slot]), sums[slot]);
  }
}

/// A run of more rows is left to a whole block.
constexpr int longest_short_run = 64;
/// With no more rows than this in all, that would not be worth its launches.
constexpr int few_terms = 512;

/// Rows in the order of their positions.
struct Sorted {
  template <class Visit>
  void visit_pointers(Visit visit) const {
    visit(positions);
    visit(sources);
    visit(long_runs);
  }

  const std::int64_t* positions;
  const std::int64_t* sources;  ///< Offsets in bytes.
  unsigned count;
  /// How many there are, and then where each starts and ends. Null if all runs count as short.
  unsigned* long_runs;
};

__global__ void __launch_bounds__(block_threads)
    offsets_kernel(const std::int64_t* positions, const __grid_constant__ RowWalk rows,
                   std::int64_t* to, Count count) {
  for (Count j = grid_thread(); j < count; j += grid_threads()) to[j] = rows.offset(positions, j);
}

/// The threads of the first row of a run add all of it, each for one word. They list a long run.
template <class T, class Word>
__global__ void __launch_bounds__(block_threads)
    add_short_kernel(const char* from, char* to, const __grid_constant__ Walk<1> to_rows,
                     Sorted sorted, const __grid_constant__ Walk<2> row) {
  using Terms = Pack<T, sizeof(Word) / sizeof(T)>;
  const std::int64_t* positions = sorted.positions;
  for (Count i = grid_thread(); i < sorted.count * Count(row.size); i += grid_threads()) {
    const InRow item = in_row(i, row.size);
    const auto first = static_cast<unsigned>(item.row);
    const std::int64_t position = positions[first];
    if (first > 0 && positions[first - 1] == position) continue;
    if (sorted.long_runs != nullptr && first + longest_short_run < sorted.count &&
        positions[first + longest_short_run] == position) {
      if (item.column > 0) continue;
      unsigned* entry = sorted.long_runs + 1 + 2 * atomicAdd(sorted.long_runs, 1U);
      entry[0] = first;
      entry[1] = first + count_less(positions + first, sorted.count - first, position + 1);
      continue;
    }
    const Offsets<2> at = row.offsets(item.column);
    auto* target = reinterpret_cast<Word*>(to + to_rows.offsets(Count(position))[0] + at[1]);
    const Word old = *target;
    auto sum = bits_as<Terms>(old);
    bool in_run[batch];
    unsigned next = first;
    do {
      std::int64_t sources[batch];
#pragma unroll
      for (int k = 0; k < batch; ++k, ++next) {
        const unsigned j = next < sorted.count ? next : first;
        in_run[k] = (next < sorted.count) & (positions[j] == position);
        sources[k] = sorted.sources[j];
      }
      Word words[batch] = {};
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (in_run[k]) words[k] = *reinterpret_cast<const Word*>(from + sources[k] + at[0]);
      }
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (!in_run[k]) break;
        const auto terms = bits_as<Terms>(words[k]);
#pragma unroll
        for (int lane = 0; lane < sizeof(Word) / sizeof(T); ++lane) {
          sum.of[lane] = add(sum.of[lane], terms.of[lane]);
        }
      }
    } while (in_run[batch - 1]);
    *target = bits_as<Word>(sum);
  }
}

/// A block takes a few columns of a long run. All of its threads fetch the next rows, while one for
/// each column adds the last ones. Narrow strips keep that chain of additions from waiting for
/// memory, and spread even a single run over many blocks.
template <class T>
__global__ void __launch_bounds__(block_threads)
    add_long_kernel(const char* from, char* to, const __grid_constant__ Walk<1> to_rows,
                    Sorted sorted, const __grid_constant__ Walk<2> row, int column_bits) {
  constexpr int depth = sizeof(T) < 8 ? 16 : 8;
  __shared__ T tile[depth * block_threads];
  const unsigned columns = 1U << column_bits;
  const unsigned pass_rows = block_threads >> column_bits;
  const unsigned own_row = threadIdx.x >> column_bits;
  const Count strips = (row.size + columns - 1) >> column_bits;
  for (Count item = blockIdx.x; item < sorted.long_runs[0] * strips; item += gridDim.x) {
    const InRow strip = in_row(item, strips);
    const unsigned first = sorted.long_runs[1 + 2 * strip.row];
    const unsigned end = sorted.long_runs[2 + 2 * strip.row];
    const Count column = (strip.column << column_bits) + threadIdx.x % columns;
    const bool adds = own_row == 0 && column < row.size;
    const Offsets<2> at = row.offsets(column < row.size ? column : 0);
    auto* target =
        reinterpret_cast<T*>(to + to_rows.offsets(Count(sorted.positions[first]))[0] + at[1]);
    T sum = adds ? *target : T{};
    unsigned in_tile = 0;
    for (unsigned next = first; next < end || in_tile > 0; next += depth * pass_rows) {
      T fetched[depth];
#pragma unroll
      for (int k = 0; k < depth; ++k) {
        const unsigned j = next + k * pass_rows + own_row;
        fetched[k] =
            *reinterpret_cast<const T*>(from + sorted.sources[j < end ? j : first] + at[0]);
      }
      if (adds) {
#pragma unroll 8
        for (unsigned j = 0; j < in_tile; ++j)
          sum = add(sum, tile[(j << column_bits) + threadIdx.x]);
      }
      __syncthreads();
#pragma unroll
      for (int k = 0; k < depth; ++k) tile[k * block_threads + threadIdx.x] = fetched[k];
      in_tile = next >= end ? 0 : end - next < depth * pass_rows ? end - next : depth * pass_rows;
      __syncthreads();
    }
    if (adds) *target = sum;
  }
}

/// In int64s.
std::int64_t long_runs_size(std::int64_t count) { return count / longest_short_run + 1; }

}  // namespace

// The sources, the same and the positions once sorted, the long runs, and the sort's own scratch.
std::size_t CudaBackend::sum_scratch(std::int64_t count) {
  return (3 * count + long_runs_size(count)) * sizeof(std::int64_t) + sort_scratch(count);
}

void CudaBackend::add_rows(const RowSide& from, const RowSide& to, std::int64_t count,
                           void* scratch, std::size_t bytes) {
  Words words(from.array, to.array);
  const RowWalk from_rows{words.between_rows(from.between_rows()), from.first};
  const RowWalk to_rows{words.between_rows(to.between_rows()), 0};
  const auto* source = data_of<char>(from.array);
  auto* target = data_of<char>(to.array);
  Walk<2> in_words = within_row(from, to);
  Walk<2> in_terms = in_words;
  const int width = words.cut(in_words);

  dispatch_dtype(to.array.dtype(), [&]<class Element>(Element) {
    using T = decltype(term_of<Element>());
    (void)words.cut(in_terms, sizeof(T));
    if constexpr (std::is_integral_v<T> && sizeof(T) >= 4) {
      launch(add_atomically_kernel<T>, blocks_for(count * in_terms.size, block_terms), source,
             from.positions, from_rows, data_of<T>(to.array), to.positions, to_rows, count,
             in_terms);
    } else {
      auto* offsets = static_cast<std::int64_t*>(scratch);
      std::int64_t* positions = offsets + count;
      std::int64_t* sources = positions + count;
      std::int64_t* rest = sources + count + long_runs_size(count);
      launch(offsets_kernel, blocks_for(count), from.positions, from_rows, offsets, count);
      sort_with(to.positions, offsets, count, to_rows.walk.size, positions, sources, rest,
                bytes - (rest - offsets) * sizeof *rest);
      Sorted sorted{positions, sources, static_cast<unsigned>(count), nullptr};
      if (count > few_terms) {
        sorted.long_runs = reinterpret_cast<unsigned*>(sources + count);
        set_bytes(sorted.long_runs, 0, sizeof(unsigned));
      }

      // Vectors of the rarer types would only make the library larger.
      using Wide = std::conditional_t<is_inexact_v<T> && (sizeof(T) > 1), uint4, T>;
      const bool wide = width == sizeof(Wide);
      const Walk<2>& row = wide ? in_words : in_terms;
      launch(wide ? add_short_kernel<T, Wide> : add_short_kernel<T, T>,
             blocks_for(count * row.size), source, target, to_rows.walk, sorted, row);
      if (sorted.long_runs == nullptr) return;
      constexpr Count sector = 32 / sizeof(T);
      const int column_bits = std::bit_width(std::min<Count>(in_terms.size, sector) - 1);
      const std::int64_t strips = divide_up(in_terms.size, std::int64_t{1} << column_bits);
      launch(add_long_kernel<T>, blocks_for(count / longest_short_run * strips, 1), source, target,
             to_rows.walk, sorted, in_terms, column_bits);
    }
  });
}

}  // namespace shardex::detail::cuda
