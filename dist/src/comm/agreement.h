#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <string_view>

#include "dist/src/comm/array_hashes.h"
#include "dist/src/comm/waiting.h"
#include "shardex/error.h"

namespace shardex::detail {

class Communicator;

/// Lets ranks fail together. Each step of communication opens with one small message in which the
/// ranks compare their calls and local arrays, and say whether they have failed. A rank that throws
/// goes straight to that message, so the others learn of it before they send anything. None of
/// these messages needs an allocation, so they stay in step when memory has run out.
class Agreement {
 public:
  /// What a rank puts into the message of one step. Combining those of all ranks is a *vote*.
  struct Terms {
    std::string_view step;
    /// The exclusive or of an `entry` for each message that this rank will send or receive. Both
    /// ends enter each message, so over all ranks it must be 0.
    std::uint64_t checksum = 0;
    /// The smallest of all ranks is returned.
    std::int64_t limit = INT64_MAX;
    Patience patience = Patience::limited;
    /// Unless null, bits that are replaced by the union of those of all ranks.
    int* flags = nullptr;
  };

  explicit Agreement(Communicator& communicator) : communicator_(communicator) {}

  /// Forgets the previous call.
  void open() noexcept;
  /// Adds to the description of the call, which must be the same on every rank.
  void note(std::string_view operation, std::string_view description);
  /// The description, to which more may be appended right after a note.
  [[nodiscard]] std::string& call() { return call_; }
  [[nodiscard]] ArrayHashes& arrays() { return arrays_; }
  /// A number that no earlier call has returned, and the same on ranks that call it together.
  [[nodiscard]] std::int64_t next_serial() { return ++serial_; }
  /// Throws the same Error on every rank if any has failed or they differ.
  std::int64_t reach(const Terms& terms);
  /// For a handler: makes every rank throw the current exception, unless they all have already.
  [[noreturn]] void share_current_exception();

  /// The checksum's entry for the `number`th message between two ranks.
  [[nodiscard]] static std::uint64_t entry(int from, int to, int number, std::int64_t bytes);

 private:
  struct Ballot;
  struct Failure;

  [[nodiscard]] Ballot vote(const Terms& terms, bool failed, const ArrayHashes::Votes& arrays = {});
  /// The lowest rank for which `holds` is true.
  [[nodiscard]] std::optional<int> first_rank(bool holds);
  void compare_arrays(const ArrayHashes::Votes& result);
  /// After a vote that failed: the ranks may have counted different arrays and tensors before it.
  void start_afresh(const Ballot& result);
  [[noreturn]] void throw_failure(const Ballot& result, Failure& failure);
  [[noreturn]] void throw_difference(std::uint64_t fingerprint, bool arrays_differ);
  [[noreturn]] void throw_different_arrays();
  /// Throws what `make` returns.
  template <class Make>
  [[noreturn]] void throw_agreed(Make make);

  Communicator& communicator_;
  std::string call_;
  std::size_t agreed_size_ = 0;  // How much of `call_` the ranks have compared.
  std::exception_ptr agreed_error_;
  ArrayHashes arrays_;
  std::int64_t serial_ = 0;
};

}  // namespace shardex::detail
