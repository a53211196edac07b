#pragma once

#include "ops/src/array/dtypes.h"
#include "tests/support/generate.h"
#include "tests/support/mpi_support.h"

/// Putting test data on the mesh, and judging tensors.
namespace shardex::testing {

/// How many trials a property test makes: fewer on a GPU, which may be emulated.
[[nodiscard]] int trials(int on_host);
/// Every dtype in turn.
[[nodiscard]] inline DType dtype_for(int trial) {
  return detail::all_dtypes.at(trial % detail::all_dtypes.size());
}
/// Whether a test has failed on any rank, so that all can stop together.
[[nodiscard]] bool any_failure();

/// `whole` under `layout`, in pieces that are not row-major. The terms of a sum all differ from 0.
[[nodiscard]] Tensor placed(const Array& whole, const Layout& layout);
/// Under a random layout on `mesh`, a third of the time with something pending.
[[nodiscard]] Tensor placed(Random& random, const Array& whole, const Mesh& mesh);
/// A local array, or a tensor on `mesh` or now and then on another.
[[nodiscard]] Operand placed_anyhow(Random& random, const Array& whole, const Mesh& mesh);

/// Whether `x` has the value `expected`, and each piece that is not a pending term is its part.
[[nodiscard]] ::testing::AssertionResult has_value(const Tensor& x, const Array& expected);
[[nodiscard]] Array part_of(const Array& whole, const Box& box);
/// This rank's parts of `whole` in order, if it holds a piece.
[[nodiscard]] std::optional<Array> piece_of(const Array& whole, const Layout& layout);

/// The elements that the ranks need for their parts of a read, and do not hold. A rank that needs
/// one twice counts it once.
[[nodiscard]] std::int64_t must_move(const Layout& from, const Layout& to,
                                     const Selection& selection);
/// The same for all of a tensor.
[[nodiscard]] std::int64_t lacking(const Layout& from, const Layout& to);
/// The most bytes that new Arrays take at one time during `call`, on this rank.
[[nodiscard]] std::int64_t array_bytes_during(const std::function<void()>& call);

}  // namespace shardex::testing
