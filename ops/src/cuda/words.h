#pragma once

#include <cstdint>

#include "ops/src/kernels/walk.h"

namespace shardex::detail::cuda {

/// Kernels that only move data do so in words: the widest of 1, 2, 4, 8 and 16 bytes that every
/// address allows. A word may be several elements, or half of a complex one.
///
/// Tell it of everything that moves the start of a row, and then call `cut`. Walks go in with
/// strides in elements and come out with strides in bytes.
class Words {
 public:
  Words(const Array& a, const Array& b);

  /// A walk from row to row.
  [[nodiscard]] Walk<1> between_rows(Walk<1> walk);
  /// The stride of the first axis.
  [[nodiscard]] std::int64_t between_rows(const Array& array);
  /// Makes a walk within a row step from word to word, and returns the bytes of one.
  template <int N>
  [[nodiscard]] int cut(Walk<N>& row, int widest = 16) const;

 private:
  std::int64_t item_;
  std::uint64_t address_bits_;
};

}  // namespace shardex::detail::cuda
