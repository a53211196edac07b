// Sums in a wider dtype than their target's.

#include "ops/src/cuda/ordered_sums.cuh"
#include "ops/src/kernels/promoted.h"

namespace shardex::detail::cuda {
namespace {

/// The adder of `np.add.at`: each sum is made in the dtype of the terms, and cast to the target's.
template <class T>
struct Promoting {
  using Term = T;
  struct Sum {
    uint4 target;  ///< An element of any dtype.
    int warnings;
  };

  /// Calls `use` with the element that `sum` holds.
  template <class Use>
  __device__ __forceinline__ void with_element(Sum& sum, Use use) const {
    dispatch_dtype(dtype, [&]<class Target>(Target) {
      if constexpr (may_promote_v<Target, T>) {
        auto elements = bits_as<Pack<Target, vector_bytes / sizeof(Target)>>(sum.target);
        use(elements.of[0]);
        sum.target = bits_as<uint4>(elements);
      }
    });
  }
  /// Not inlined, since the kernels repeat it.
  __attribute__((noinline)) __device__ static Sum added(Promoting self, Sum sum, T term) {
    int found = 0;
    self.with_element(sum, [&](auto& element) { found = add_promoted(element, term); });
    return {sum.target, sum.warnings | found};
  }

  [[nodiscard]] __device__ Sum load(const char* target) const {
    Sum sum{};
    with_element(sum, [&]<class E>(E& element) { element = *reinterpret_cast<const E*>(target); });
    return sum;
  }
  __device__ void add_to(Sum& sum, T term) const { sum = added(*this, sum, term); }
  __device__ void store(char* target, Sum sum) const {
    with_element(sum, [&]<class E>(E& element) { *reinterpret_cast<E*>(target) = element; });
    if (sum.warnings != 0 && warnings != nullptr) atomicOr(warnings, sum.warnings);
  }

  DType dtype;
  unsigned long long* warnings;
};

template <int N>
Walk<N> in_bytes(Walk<N> walk, const std::array<int, N>& sizes) {
  for (WalkAxis<N>& axis : std::span(walk.axes, walk.ndim)) {
    for (int k = 0; k < N; ++k) axis.strides[k] *= sizes[k];
  }
  return walk;
}

}  // namespace

void CudaBackend::add_widened(const Rows& from, const Rows& to, std::int64_t count,
                              const Array& scratch, std::int64_t* warnings) {
  if (count == 0 || to.array.size() == 0) return;
  const DType dtype = to.array.dtype();
  dispatch_dtype(from.array.dtype(), [&]<class Term>(Term) {
    if constexpr (is_short_float_v<Term>) {
      if (from.array.dtype() == dtype)
        return add_in_order<Term, float>(from, to, count, aligned(scratch));
    }
    if constexpr (!is_bool_v<Term>) {
      const int size = item_size(dtype);
      const RowWalk from_rows{in_bytes<1>(RowSide(from).between_rows(), {sizeof(Term)}),
                              from.first};
      const Promoting<Term> adder{dtype, reinterpret_cast<unsigned long long*>(warnings)};
      add_sorted(adder, adder, {data_of<char>(from.array), data_of<char>(to.array)},
                 in_bytes<1>(RowSide(to).between_rows(), {size}),
                 sort_rows(from, from_rows, to, count, aligned(scratch)),
                 in_bytes<2>(within_row(from, to), {sizeof(Term), size}), nullptr);
    }
  });
}

}  // namespace shardex::detail::cuda
