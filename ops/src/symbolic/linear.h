#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace shardex::detail {

/// `constant + coefficients[0] * v0 + coefficients[1] * v1 + ... >= 0`, over the integers.
struct Inequality {
  std::vector<std::int64_t> coefficients;  ///< Those left out are 0.
  std::int64_t constant = 0;
};

/// What the system says about variable `kept` alone, by Fourier-Motzkin elimination with rounding.
/// Nothing means that it has no solution. What overflows or is too much work is left out, so a
/// system without a solution may pass.
[[nodiscard]] std::optional<std::vector<Inequality>> project(const std::vector<Inequality>& system,
                                                             std::size_t variables,
                                                             std::optional<std::size_t> kept = {});

}  // namespace shardex::detail
