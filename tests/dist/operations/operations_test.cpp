// tests/python/ranks/test_operations.py compares with NumPy. These add every dtype, more ranks and
// the GPU.
#include "shardex/operations.h"

#include <set>

#include "dist/src/expression/tensor_scope.h"
#include "ops/src/array/access.h"
#include "shardex/checker.h"
#include "shardex/operations_grad.h"
#include "tests/dist/operations/calls.h"

namespace shardex::testing {
namespace {

TEST(Operations, MatchOneRankOnAnyLayoutAndDtype) {
  Random random(90 + world().size());
  for (int trial = 0; trial < trials(5 * std::ssize(calls)) && !any_failure(); ++trial) {
    const char* const text = calls[trial % calls.size()];
    const auto [whole, spread] = operands_for_calls(random, random.pick(detail::all_dtypes), 1);
    SCOPED_TRACE(::testing::Message() << text << " of " << to_string(spread.at("x")));
    EXPECT_TRUE(has_value(detail::tensor_of(Checker().run(text, {}, spread)),
                          detail::local_array("test", Checker().run(text, {}, whole))));
  }
}

// `function` copies elements, and `gradient` takes `x` and the gradient of its result.
template <class Copies, class Gradient>
void check_copies(Random& random, Copies function, Gradient gradient) {
  const Shape shape{random.between(1, 7), 2 * random.between(1, 4)};
  const Array numbers = Array::arange(shape) + 1;
  const Tensor x =
      placed(numbers, random_layout(random, random_mesh(random, world().size()), shape));
  SCOPED_TRACE(to_string(x.layout()));
  std::optional<Tensor> result;
  const BytesSent moved = bytes_moved([&] { result = function(x); });
  const Array expected = function(numbers);
  EXPECT_TRUE(has_value(*result, expected));

  const Array grad = random_array(random, expected.shape(), DType::float32);
  const std::vector terms = grad.to_vector<float>();
  std::vector<float> sums(numbers.size());
  std::set<std::pair<int, std::int64_t>> lacking;
  for (std::int64_t at = 0; const std::int64_t source : expected.to_vector<std::int64_t>()) {
    for (int rank = 0; source > 0 && rank < world().size(); ++rank) {
      if (holds(result->layout(), rank, at) && !holds(x.layout(), rank, source - 1))
        lacking.emplace(rank, source);
    }
    if (source > 0) sums[source - 1] += terms[at];
    ++at;
  }
  EXPECT_EQ(moved.data, 8 * std::ssize(lacking));
  const Tensor of_x = gradient(x, placed(random, grad, x.layout().mesh()));
  EXPECT_EQ(of_x.layout(), x.layout());
  EXPECT_TRUE(has_value(of_x, Array::from(sums).reshape(shape)));
}

TEST(Operations, MoveTheLeastAndHaveGradients) {
  Random random(100 + world().size());
  for (int trial = 0; trial < trials(15) && !any_failure(); ++trial) {
    const Shape shape = random.pick<Shape>({{-1}, {2, -1}, {-1, 2}});
    check_copies(
        random, [&](const auto& x) { return reshape(x, shape); },
        [](const Tensor& x, const Tensor& grad) { return reshape_grad(x, grad); });
    const Shape shifts{random.between(-9, 9), random.between(-1, 1)};
    check_copies(
        random,
        [&](const auto& x) {
          return roll(x, shifts, {0, 1});
        },
        [&](const Tensor& x, const Tensor& grad) {
          return roll_grad(x, shifts, {0, 1}, grad);
        });
    const Shape widths{random.between(0, 9), 1, 0, random.between(0, 3)};
    const std::string mode = random.pick({"constant", "edge", "wrap", "reflect", "symmetric"});
    check_copies(
        random, [&](const auto& x) { return pad(x, widths, mode); },
        [&](const Tensor& x, const Tensor& grad) { return pad_grad(x, widths, mode, grad); });
    check_copies(
        random, [](const auto& x) { return repeat(x, 3, 0); },
        [](const Tensor& x, const Tensor& grad) { return repeat_grad(x, 3, 0, grad); });
  }
}

TEST(Operations, UpdateInPlaceAndThroughViews) {
  Random random(110 + world().size());
  for (int trial = 0; trial < trials(30) && !any_failure(); ++trial) {
    const Array whole = random_array(random, {6, 4}, random.pick({DType::int32, DType::float32}));
    const Array row = random_array(random, {4}, whole.dtype());
    const Mesh mesh = random_mesh(random, world().size());
    const Tensor x = placed(random, whole, mesh);
    const auto steps = [](const auto& target, const Operand& value) {
      target[Slice{.step = -2}] *= value;
      target[Slice{1}] += target[Slice{.stop = -1}];
      target -= 2;
    };
    steps(x, placed_anyhow(random, row, mesh));
    steps(whole, row);
    EXPECT_TRUE(has_value(x, whole));
  }
}

TEST(Operations, RefuseAWriteThatWouldBeLost) {
  if (world().size() == 1) GTEST_SKIP() << "it needs two ranks";
  const Tensor x = arange(world(), Layout(parse_mesh("2"), {6}, {Shard(0, {2, 4})}));
  EXPECT_TRUE(all_refuse([&] { x.reshape({2, 3}).set({}, 0); }, ErrorKind::value, {"reshape"}));
  x.reshape({3, 2}).set(2, 0);
  EXPECT_TRUE(has_value(x, Array::from<std::int64_t>({0, 1, 2, 3, 0, 0})));
  EXPECT_TRUE(all_refuse([&] { x[Array::from<int>({0, 1})] += 1; }, ErrorKind::type, {"lost"}));
}

}  // namespace
}  // namespace shardex::testing
