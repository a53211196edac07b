#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

namespace shardex {

/// Why an operation failed. `index`, `value` and `type` are used where NumPy raises IndexError,
/// ValueError and TypeError.
enum class ErrorKind {
  index,
  value,
  type,
  file,
  memory,
  device,    ///< No GPU, or a failure of CUDA or NCCL.
  mismatch,  ///< The ranks made different calls, or passed different plain arrays.
  timeout,   ///< A rank did not arrive. The World is unusable afterwards.
  other,
};

/// What every Shardex function throws. A collective call throws the same one on every rank.
class Error : public std::runtime_error {
 public:
  /// `what()` is "[operation] message".
  Error(ErrorKind kind, std::string_view operation, std::string_view message);

  [[nodiscard]] ErrorKind kind() const { return kind_; }
  [[nodiscard]] std::string_view operation() const;
  [[nodiscard]] std::string_view message() const;

 private:
  ErrorKind kind_;
  std::size_t operation_size_;
};

}  // namespace shardex
