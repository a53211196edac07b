#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <random>
#include <string>
#include <string_view>

#include "shardex/array.h"
#include "shardex/error.h"

namespace shardex::testing {

/// The device under test: a GPU if SHARDEX_TEST_DEVICE is `cuda`, and otherwise the host.
[[nodiscard]] DeviceKind device_kind();
/// Whether that is a GPU, and SHARDEX_TEST_FULL_SCALE does not say that it is real and quick.
[[nodiscard]] bool on_slow_gpu();
[[nodiscard]] const Device& device();

/// Seeded choices, the same on every rank and in every run of one build.
class Random {
 public:
  explicit Random(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  /// From `low` to `high`, both included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    return low + static_cast<std::int64_t>(bits() % static_cast<std::uint64_t>(high - low + 1));
  }
  bool chance(double probability) {
    return static_cast<double>(bits() % 10000) < probability * 1e4;
  }
  template <class Items>
  auto pick(const Items& items) {
    return *(std::begin(items) + between(0, std::ssize(items) - 1));
  }
  template <class T>
  T pick(std::initializer_list<T> items) {
    return pick<std::initializer_list<T>>(items);
  }

 private:
  std::mt19937_64 engine_;
};

/// For EXPECT_TRUE: whether shape, dtype and bits are the same, on any devices.
[[nodiscard]] ::testing::AssertionResult same(const Array& got, const Array& expected);

/// For EXPECT_TRUE: whether `call` throws an Error of `kind` whose text contains each of `parts`.
[[nodiscard]] ::testing::AssertionResult refuses(const std::function<void()>& call, ErrorKind kind,
                                                 std::initializer_list<std::string_view> parts);

}  // namespace shardex::testing
