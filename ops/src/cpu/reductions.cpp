// Sums, maxima and minima of rows. Real sums add up in the order in which NumPy's do.

#include <algorithm>
#include <array>
#include <cstdlib>

#include "ops/src/array/views.h"
#include "ops/src/cpu/cpu_backend.h"
#include "ops/src/cpu/flat.h"
#include "ops/src/kernels/arithmetic.h"

namespace shardex::detail::cpu {
namespace {

constexpr std::int64_t lanes = 8;
constexpr std::int64_t leaf_size = 128;

template <ReduceOp op, class T, class Result>
struct Reducer {
  static Result start(Result first) { return op == ReduceOp::sum ? add(Result{}, first) : first; }

  // For at least `lanes` elements. Halves are reduced apart, which keeps the error of a sum small.
  static Result pairwise(const Flat& flat, std::int64_t first, std::int64_t count, Buffer& buffer) {
    if (count > leaf_size) {
      const std::int64_t half = count / 2 / lanes * lanes;
      const Result front = pairwise(flat, first, half, buffer);
      return combine(op, front, pairwise(flat, first + half, count - half, buffer));
    }
    const auto* terms = reinterpret_cast<const T*>(flat.read(first, count, buffer));
    std::array<Result, lanes> parts;
    for (std::int64_t k = 0; k < lanes; ++k) parts[k] = convert<Result>(terms[k]);
    std::int64_t at = lanes;
    for (; at + lanes <= count; at += lanes) {
      for (std::int64_t k = 0; k < lanes; ++k) {
        parts[k] = combine(op, parts[k], convert<Result>(terms[at + k]));
      }
    }
    for (std::int64_t left = lanes / 2; left > 0; left /= 2) {
      for (std::int64_t k = 0; k < left; ++k)
        parts[k] = combine(op, parts[2 * k], parts[2 * k + 1]);
    }
    for (; at < count; ++at) parts[0] = combine(op, parts[0], convert<Result>(terms[at]));
    return parts[0];
  }

  // Where the order makes no difference, many lanes let the compiler use vectors.
  static Result in_any_order(const Flat& flat, std::int64_t first, std::int64_t count,
                             Buffer& buffer) {
    std::array<Result, leaf_size> parts;
    const auto* terms = reinterpret_cast<const T*>(flat.read(first, leaf_size, buffer));
    for (std::int64_t k = 0; k < leaf_size; ++k) parts[k] = convert<Result>(terms[k]);
    for (std::int64_t at = leaf_size; at < count; at += leaf_size) {
      const std::int64_t size = std::min(leaf_size, count - at);
      merge(parts.data(), reinterpret_cast<const T*>(flat.read(first + at, size, buffer)), size);
    }
    for (std::int64_t half = leaf_size / 2; half > 0; half /= 2)
      merge(&parts[0], &parts[half], half);
    return parts[0];
  }

  template <class Term>
  static void merge(Result* results, const Term* terms, std::int64_t count) {
    SHARDEX_INDEPENDENT
    for (std::int64_t j = 0; j < count; ++j) {
      results[j] = combine(op, results[j], convert<Result>(terms[j]));
    }
  }

  // `flat` has one row after another.
  static void along(const Flat& flat, std::int64_t rows, Range range, void* to) {
    const std::int64_t length = flat.size() / rows;
    const bool is_exact = op != ReduceOp::sum || std::is_integral_v<Result>;
    const auto reduce = is_exact && length >= leaf_size ? in_any_order : pairwise;
    Buffer buffer;
    for (std::int64_t row = range.begin; row < range.end; ++row) {
      static_cast<Result*>(to)[row] = start(reduce(flat, row * length, length, buffer));
    }
  }

  // `flat` has the first elements of all rows, then the second ones, and so on.
  static void across(const Flat& flat, std::int64_t rows, Range range, void* to) {
    Buffer buffer;
    for_each_block(range, flat.block(), [&](std::int64_t first, std::int64_t count) {
      Result* const results = static_cast<Result*>(to) + first;
      const auto* terms = reinterpret_cast<const T*>(flat.read(first, count, buffer));
      for (std::int64_t j = 0; j < count; ++j) results[j] = start(convert<Result>(terms[j]));
      for (std::int64_t at = first + rows; at < flat.size(); at += rows) {
        merge(results, reinterpret_cast<const T*>(flat.read(at, count, buffer)), count);
      }
    });
  }
};

using ReduceLoop = void (*)(const Flat&, std::int64_t, Range, void*);

ReduceLoop reduce_loop(ReduceOp op, DType dtype, bool along_memory) {
  const auto loop_of = [&]<class R>(R) -> ReduceLoop {
    return along_memory ? R::along : R::across;
  };
  return dispatch_dtype(dtype, [&]<class T>(T) {
    if (op == ReduceOp::max) return loop_of(Reducer<ReduceOp::max, T, T>());
    if (op == ReduceOp::min) return loop_of(Reducer<ReduceOp::min, T, T>());
    return loop_of(Reducer<ReduceOp::sum, T, Summed<T>>());
  });
}

}  // namespace

void CpuBackend::reduce(ReduceOp op, const Array& from, int axes, const Array& to) {
  if (to.size() == 0) return;
  const Walk<1> rows = leading_walk(axes, from);
  const Walk<1> row = trailing_walk(from.ndim() - axes, from);
  const bool along_memory =
      row.size >= lanes &&
      (rows.size == 1 || std::abs(row.axes[0].strides[0]) < std::abs(rows.axes[0].strides[0]));
  const Flat flat(
      along_memory ? from : from.transpose(swapped_blocks(from.ndim(), axes, from.ndim() - axes)));
  const ReduceLoop loop = reduce_loop(op, from.dtype(), along_memory);
  parallel(parts_for(from.nbytes()), [&](ThreadPart part) {
    loop(flat, rows.size, part.of(rows.size, along_memory ? 1 : 64), to.data());
  });
}

}  // namespace shardex::detail::cpu
