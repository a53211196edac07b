// The GPU against the host, on arrays so large that every kernel goes round its grid-stride loop.

#include <cstdlib>

#include "shardex/array_grad.h"
#include "shardex/elementwise.h"
#include "shardex/index.h"
#include "shardex/select.h"
#include "tests/support/support.h"

namespace shardex::testing {
namespace {

/// A real GPU has a far larger grid than the fake one, and the memory and speed for more.
bool full_scale() { return std::getenv("SHARDEX_TEST_FULL_SCALE") != nullptr; }

using In = const Array&;

class Scale : public ::testing::Test {
 protected:
  template <class T>
  Array numbers(const Shape& shape, std::int64_t bound) {
    Array array = Array::empty(shape, dtype_of<T>());
    std::generate_n(static_cast<T*>(array.data()), array.size(),
                    [&] { return static_cast<T>(random_.between(0, bound - 1)); });
    return array;
  }

  /// Whether `work` gives the same on copies of `x_` and `other` on the host and on the device.
  ::testing::AssertionResult agree(const Array& other, const std::function<Array(In, In)>& work) {
    return same(work(x_.to(device()).copy(), other.to(device())), work(x_.copy(), other));
  }

  Random random_{1};
  const std::int64_t side_ = full_scale() ? 6007 : 521;
  const Array x_ = numbers<float>({side_, side_}, 1 << 24);
};

TEST_F(Scale, Copies) {
  EXPECT_TRUE(agree({}, [](In x, In) { return x.transpose().copy(); }));
  EXPECT_TRUE(agree({}, [](In x, In) { return x[parse_index("::-1, 1::2")].copy(); }));
  EXPECT_TRUE(agree({}, [](In x, In) { return x.set(parse_index(":, 1:"), 2.5), x; }));
}

TEST_F(Scale, Elements) {
  EXPECT_TRUE(agree({}, [](In x, In) { return x.astype(DType::bfloat16); }));
  EXPECT_TRUE(agree({}, [](In x, In) { return x > 5e6; }));
  EXPECT_TRUE(agree({}, [](In x, In) { return x < x.transpose(); }));
}

TEST_F(Scale, Masks) {
  EXPECT_TRUE(agree(numbers<bool>(x_.shape(), 3), [](In, In m) { return nonzero(m)[1]; }));
  for (const Shape& shape : {x_.shape(), Shape{side_}}) {
    const Array mask = numbers<bool>(shape, 3);
    EXPECT_TRUE(agree(mask, [](In x, In m) { return x[m]; }));
    EXPECT_TRUE(agree(mask, [](In x, In m) { return x.set(m, -1), x; }));
    EXPECT_TRUE(agree(mask, [](In x, In m) { return x.set(m, x.transpose()[m]), x; }));
  }
}

TEST_F(Scale, Positions) {
  const Array rows = numbers<int>({side_}, side_);
  EXPECT_TRUE(agree(rows, [](In x, In i) { return x[i]; }));
  EXPECT_TRUE(agree(rows, [](In x, In i) { return x.set(i, x), x; }));
  EXPECT_TRUE(agree(rows, [](In x, In i) { return x.accumulate(i, x), x; }));
  EXPECT_TRUE(agree(numbers<int>(x_.shape(), side_), [](In x, In i) {
    return x.accumulate({i, i.transpose()}, x), x;
  }));
}

// A few positions take most of the rows, and the sums of floats depend on their order.
TEST_F(Scale, SkewedPositions) {
  const std::int64_t count = full_scale() ? 2'500'000 : 5000;  // The first is more than one batch.
  const Array ids = Array::empty({count}, DType::int64);
  for (const std::int64_t rows : {std::int64_t{256}, 3 * count}) {
    std::generate_n(static_cast<std::int64_t*>(ids.data()), count,
                    [&] { return rows / random_.between(1, rows) * 7919 % rows; });
    for (const auto& [dtype, width] : {std::pair{DType::float32, 1},
                                       {DType::float32, 12},
                                       {DType::bfloat16, 8},
                                       {DType::complex64, 3},
                                       {DType::float64, 2},
                                       {DType::int32, 1},
                                       {DType::int64, 3},
                                       {DType::int8, 5}}) {
      const Array terms = numbers<int>({count, width}, 1 << 22).astype(dtype);
      for (const bool add : {false, true}) {
        const auto scattered = [&, type = dtype, columns = width](const Device& on) {
          Array x = Array::full({rows, columns}, 1, type, on);
          add ? x.accumulate(ids.to(on), terms.to(on)) : x.set(ids.to(on), terms.to(on));
          return x;
        };
        EXPECT_TRUE(same(scattered(device()), scattered(Device()))) << dtype << width << add;
      }
    }
  }
}

TEST_F(Scale, SkewedSumsInAWiderDtype) {
  const std::int64_t count = full_scale() ? 300'000 : 3000;
  const Array ids = Array::empty({count}, DType::int64);
  std::generate_n(static_cast<std::int64_t*>(ids.data()), count,
                  [&] { return 255 / random_.between(1, 255); });
  for (const std::int64_t width : {3, 16}) {
    const Array terms = numbers<int>({count, width}, 7);
    for (const DType dtype : {DType::bfloat16, DType::float8_e5m2}) {
      EXPECT_TRUE(agree(ids, [&](In x, In i) {
        return get_grad(Array::empty({256, width}, dtype, x.device()), i,
                        terms.astype(dtype).to(x.device()));
      }));
    }
    for (const auto& [target, term] : {std::pair{DType::bfloat16, DType::float32},
                                       {DType::int32, DType::float64},
                                       {DType::complex64, DType::complex128},
                                       {DType::bool_, DType::int8}}) {
      EXPECT_TRUE(agree(ids, [&, to = target, from = term](In x, In i) {
        Array sums = Array::zeros({256, width}, to, x.device());
        return sums.accumulate(i, terms.astype(from)), sums;
      }));
    }
  }
}

TEST(FullScale, CountsPassThirtyTwoBits) {
  if (!full_scale()) GTEST_SKIP() << "needs SHARDEX_TEST_FULL_SCALE, and 5 GiB on the device";
  constexpr std::int64_t far = std::int64_t{1} << 32;
  const Array x = Array::zeros({far + 9}, DType::bool_, device());
  x.set(std::vector{std::int64_t{3}, far + 4}, true);
  EXPECT_EQ((x[Slice{.start = 4, .step = far / 2}].to_vector<int>()), (std::vector{0, 0, 1}));
  EXPECT_EQ(x[x].to_vector<int>(), (std::vector{1, 1}));
}

}  // namespace
}  // namespace shardex::testing
