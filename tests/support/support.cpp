#include "tests/support/support.h"

#include <cstdlib>

namespace shardex::testing {

DeviceKind device_kind() {
  const char* name = std::getenv("SHARDEX_TEST_DEVICE");
  return name != nullptr && std::string_view(name) == "cuda" ? DeviceKind::cuda : DeviceKind::cpu;
}

bool on_slow_gpu() {
  return device_kind() == DeviceKind::cuda && std::getenv("SHARDEX_TEST_FULL_SCALE") == nullptr;
}

const Device& device() {
  static const Device chosen = device_kind() == DeviceKind::cuda ? Device::cuda() : Device();
  return chosen;
}

::testing::AssertionResult same(const Array& got, const Array& expected) {
  if (identical(got, expected)) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "got " << got << "\nexpected " << expected;
}

::testing::AssertionResult refuses(const std::function<void()>& call, ErrorKind kind,
                                   std::initializer_list<std::string_view> parts) {
  try {
    call();
  } catch (const Error& error) {
    if (error.kind() != kind) {
      return ::testing::AssertionFailure() << "an error of another kind: " << error.what();
    }
    for (const std::string_view part : parts) {
      if (std::string_view(error.what()).find(part) == std::string_view::npos) {
        return ::testing::AssertionFailure() << "no '" << part << "' in: " << error.what();
      }
    }
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

}  // namespace shardex::testing
