// Gathering and scattering rows. A scatter first sorts its positions, so that one thread sees all
// that goes to an element, in order: no atomics, and the same bits on every run.

#include <vector>

#include "ops/src/cuda/kernel.cuh"
#include "ops/src/cuda/words.h"
#include "ops/src/kernels/arithmetic.h"
#include "ops/src/kernels/position.h"

namespace shardex::detail::cuda {
namespace {

/// `Rows` without its pointers.
struct RowWalk {
  Walk<1> walk;
  std::int64_t first;

  [[nodiscard]] __device__ std::int64_t offset(const std::int64_t* positions, Count j) const {
    return walk.offsets(positions != nullptr ? static_cast<Count>(positions[j]) : first + j)[0];
  }
};

const std::int64_t* positions_of(const Rows& rows) {
  return rows.positions ? data_of<std::int64_t>(*rows.positions) : nullptr;
}

Walk<2> within_row(const Rows& from, const Rows& to) {
  Walk<2> row = trailing_walk(to.array.ndim() - to.axes, from.array, to.array);
  order_by(row, 1);
  return row;
}

/// For scatters, and for what does not fit a job. Aiming for more blocks at once makes it spill.
template <class Word>
__global__ void __launch_bounds__(block_threads, 4)
    rows_kernel(const char* from, const std::int64_t* from_positions,
                const __grid_constant__ RowWalk from_rows, char* to,
                const std::int64_t* to_positions, const __grid_constant__ RowWalk to_rows,
                const std::int64_t* order, Count count, const __grid_constant__ Walk<2> row) {
  move_words<Word>(grid_thread(), count * row.size, grid_threads(), [&](Count i) {
    const InRow item = in_row(i, row.size);
    Count source = item.row;
    if (order != nullptr) {
      if (source + 1 < count && to_positions[source + 1] == to_positions[source]) return Move{};
      source = order[source];
    }
    const Offsets<2> at = row.offsets(item.column);
    return Move{from + from_rows.offset(from_positions, source) + at[0],
                to + to_rows.offset(to_positions, item.row) + at[1]};
  });
}

/// The thread of the first row for a position adds all of them.
template <class T>
__global__ void __launch_bounds__(block_threads)
    add_rows_kernel(const T* from, const std::int64_t* from_positions,
                    const __grid_constant__ RowWalk from_rows, T* to, const std::int64_t* sorted,
                    const __grid_constant__ RowWalk to_rows, const std::int64_t* order, Count count,
                    const __grid_constant__ Walk<2> row) {
  for (Count i = grid_thread(); i < count * row.size; i += grid_threads()) {
    const InRow item = in_row(i, row.size);
    const std::int64_t position = sorted[item.row];
    if (item.row > 0 && sorted[item.row - 1] == position) continue;
    const Offsets<2> at = row.offsets(item.column);
    T* target = to + to_rows.offset(sorted, item.row) + at[1];
    T sum = *target;
    for (Count j = item.row; j < count && sorted[j] == position; ++j) {
      sum = add(sum, from[from_rows.offset(from_positions, order[j]) + at[0]]);
    }
    *target = sum;
  }
}

/// The rows of all runs are numbered in order. `table` has three lines of `runs` numbers: where
/// each run ends, and what to add to such a number for the row in the source and the destination.
template <class Word>
__global__ void __launch_bounds__(block_threads)
    runs_kernel(const char* from, std::int64_t from_stride, char* to, std::int64_t to_stride,
                const std::int64_t* table, std::int64_t runs, Count rows,
                const __grid_constant__ Walk<2> row) {
  move_words<Word>(grid_thread(), rows * row.size, grid_threads(), [&](Count i) {
    const InRow item = in_row(i, row.size);
    const auto number = static_cast<std::int64_t>(item.row);
    const std::int64_t run = count_less(table, runs, number + 1);
    const Offsets<2> at = row.offsets(item.column);
    return Move{from + (number + table[runs + run]) * from_stride + at[0],
                to + (number + table[2 * runs + run]) * to_stride + at[1]};
  });
}

}  // namespace

void CudaBackend::move_rows(const Rows& from, const Rows& to, const std::int64_t* to_positions,
                            const std::int64_t* order, std::int64_t count) {
  Words words(from.array, to.array);
  const RowWalk from_rows{words.between_rows(leading_walk(from.axes, from.array)), from.first};
  const RowWalk to_rows{words.between_rows(leading_walk(to.axes, to.array)), to.first};
  Walk<2> row = within_row(from, to);
  dispatch_word(words.cut(row), [&]<class Word>(Word) {
    launch(rows_kernel<Word>, batched_blocks_for(count * row.size), data_of<char>(from.array),
           positions_of(from), from_rows, data_of<char>(to.array), to_positions, to_rows, order,
           count, row);
  });
}

std::optional<Job> CudaBackend::job_or_move_rows(const Rows& from, const Rows& to,
                                                 std::int64_t count) {
  Words words(from.array, to.array);
  const Walk<1> from_rows = words.between_rows(leading_walk(from.axes, from.array));
  const Walk<1> to_rows = words.between_rows(leading_walk(to.axes, to.array));
  Walk<2> row = within_row(from, to);
  const int width = words.cut(row);
  const Offsets<2> strides{{from_rows.axes[0].strides[0], to_rows.axes[0].strides[0]}};
  const std::optional<Steps> steps = Steps::of(std::span(row.axes, row.ndim), strides, width);
  if (!steps || from_rows.ndim > 1 || to_rows.ndim > 1 || count * row.size >= compact_words) {
    move_rows(from, to, positions_of(to), nullptr, count);
    return std::nullopt;
  }
  const auto start = [](const Rows& rows, std::int64_t stride) {
    return data_of<char>(rows.array) + (rows.positions ? 0 : rows.first * stride);
  };
  return Job{start(from, strides[0]),
             start(to, strides[1]),
             positions_of(from),
             positions_of(to),
             static_cast<std::uint32_t>(count * row.size),
             *steps};
}

void CudaBackend::copy_rows(const Rows& from, const Rows& to, std::int64_t count) {
  if (count == 0 || to.array.size() == 0) return;
  if (const std::optional<Job> job = job_or_move_rows(from, to, count)) run(*job);
}

// The sorted positions, their order, the sort's own scratch, and slack to align them.
std::int64_t CudaBackend::scatter_scratch(std::int64_t count) {
  return static_cast<std::int64_t>((2 * count + 1) * sizeof(std::int64_t) + sort_scratch(count));
}

void CudaBackend::scatter_rows(const Rows& from, const Rows& to, std::int64_t count, bool add,
                               const Array& scratch) {
  if (count == 0 || to.array.size() == 0) return;
  const RowWalk to_rows{leading_walk(to.axes, to.array), 0};

  void* memory = scratch.data();
  auto bytes = static_cast<std::size_t>(scratch.nbytes());
  const std::size_t lists = 2 * count * sizeof(std::int64_t);
  auto* sorted = static_cast<std::int64_t*>(std::align(sizeof(std::int64_t), lists, memory, bytes));
  std::int64_t* order = sorted + count;
  sort_with(positions_of(to), count, to_rows.walk.size, sorted, order, order + count,
            bytes - lists);
  if (!add) return move_rows(from, to, sorted, order, count);

  const RowWalk from_rows{leading_walk(from.axes, from.array), from.first};
  const Walk<2> row = within_row(from, to);
  dispatch_dtype(to.array.dtype(), [&]<class T>(T) {
    launch(add_rows_kernel<T>, blocks_for(count * row.size), data_of<T>(from.array),
           positions_of(from), from_rows, data_of<T>(to.array), sorted, to_rows, order, count, row);
  });
}

void CudaBackend::copy_runs(const Array& from, const Array& to, std::span<const RowRun> runs) {
  if (runs.empty() || to.size() == 0) return;
  const std::size_t count = runs.size();
  std::vector<std::int64_t> table(3 * count);
  std::int64_t rows = 0;
  for (std::size_t k = 0; k < count; ++k) {
    table[count + k] = runs[k].from - rows;
    table[2 * count + k] = runs[k].to - rows;
    table[k] = rows += runs[k].length;
  }
  const std::shared_ptr<void> on_device = allocate(table.size() * sizeof table[0]);
  upload(table.data(), on_device.get(), table.size() * sizeof table[0]);

  Words words(from, to);
  const std::int64_t from_stride = words.between_rows(from);
  const std::int64_t to_stride = words.between_rows(to);
  Walk<2> row = within_row({from}, {to});
  dispatch_word(words.cut(row), [&]<class Word>(Word) {
    launch(runs_kernel<Word>, batched_blocks_for(rows * row.size), data_of<char>(from), from_stride,
           data_of<char>(to), to_stride, static_cast<const std::int64_t*>(on_device.get()), count,
           rows, row);
  });
}

}  // namespace shardex::detail::cuda
