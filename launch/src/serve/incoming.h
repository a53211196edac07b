#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "shardex/spec.h"

namespace shardex::detail {

/// Cuts the bytes of arrays that a client sends as the ranks want them, however the client cut
/// them. It throws a Failure for too few bytes or too many.
class Incoming {
 public:
  /// Replaces its argument by the bytes of the next message, or returns false.
  using Receiver = std::function<bool(std::string&)>;

  Incoming(std::vector<Spec> arrays, std::string first, Receiver receive);

  /// Of all the arrays.
  [[nodiscard]] std::int64_t chunks() const { return chunks_; }
  void take_chunk(std::string& chunk);
  void expect_end();

 private:
  bool has_more();

  std::vector<Spec> arrays_;
  Receiver receive_;
  std::int64_t chunks_ = 0;
  std::uint64_t expected_ = 0;
  std::size_t array_ = 0;
  std::int64_t chunk_ = 0;  // Within that array.
  std::string message_;
  std::size_t used_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace shardex::detail
