#include "dist/src/comm/agreement.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <climits>
#include <new>

#include "dist/src/comm/communicator.h"
#include "mesh/src/fail.h"
#include "mesh/src/hash.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

std::uint64_t fingerprint_of(std::string_view call, std::string_view step) {
  return hash_of(step, hash_of(call));
}

std::string advice_on_local_arrays(int ranks) {
  return fmt::format(
      "A local array must be the same on every rank. To pass each rank's own ids or values, join "
      "them into a tensor first, as in from_local(ids, \"{}\", \"S0\")",
      ranks);
}

}  // namespace

// As much of a text as fits, without a part of a UTF-8 character at either end.
template <std::size_t N>
class Excerpt {
 public:
  Excerpt(std::string_view text = {}, std::size_t from = 0) {
    from = character_start(text, from);
    size_ =
        text.copy(characters_.data(), std::max(character_start(text, from + N), from) - from, from);
    goes_on_ = from + size_ < text.size();
  }

  [[nodiscard]] std::string_view text() const { return {characters_.data(), size_}; }
  [[nodiscard]] std::string_view dots() const { return goes_on_ ? "..." : ""; }
  bool operator==(const Excerpt&) const = default;

 private:
  std::array<char, N> characters_{};
  std::size_t size_;
  bool goes_on_;
};

struct Agreement::Ballot {
  std::uint64_t lowest_fingerprint;
  std::uint64_t highest_fingerprint;
  std::uint64_t checksum;
  std::int64_t limit;
  int first_failed;
  int failures;
  int flags;
  std::int64_t serial;
  ArrayHashes::Votes arrays;

  void add(const Ballot& other) {
    lowest_fingerprint = std::min(lowest_fingerprint, other.lowest_fingerprint);
    highest_fingerprint = std::max(highest_fingerprint, other.highest_fingerprint);
    checksum ^= other.checksum;
    limit = std::min(limit, other.limit);
    first_failed = std::min(first_failed, other.first_failed);
    failures += other.failures;
    flags |= other.flags;
    serial = std::max(serial, other.serial);
    arrays.add(other.arrays);
  }
};

struct Agreement::Failure {
  ErrorKind kind = ErrorKind::other;
  Excerpt<1000> operation;
  Excerpt<16 << 10> message;
  std::errc code = {};

  static Failure of(const std::exception_ptr& exception, std::string_view call) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      // The allocator does not know what the memory was for.
      return {error.kind(), error.kind() == ErrorKind::memory ? call : error.operation(),
              error.message(), static_cast<std::errc>(error.code().value())};
    } catch (const std::bad_alloc&) {
      return {ErrorKind::memory, call, {"out of host memory"}};
    } catch (const std::exception& error) {
      return {ErrorKind::other, call, {error.what()}};
    } catch (...) {
      return {ErrorKind::other, call, {"an exception of unknown type was thrown"}};
    }
  }
};

void Agreement::open() noexcept {
  call_.clear();
  agreed_size_ = 0;
  agreed_error_ = nullptr;
}

void Agreement::note(std::string_view operation, std::string_view description) {
  // What has been compared is dropped, except the last of it, which tells where the ranks are.
  if (agreed_size_ == call_.size()) open();
  communicator_.keep_spare_memory();
  if (call_ != operation) call_.append(call_.empty() ? "" : ", then ").append(operation);
  if (!description.empty()) call_.append(" of ").append(description);
}

// By recursive doubling, since MPI's own non-blocking reduction allocates and takes several times
// as long. Each rank past the largest power of two votes through one below it.
Agreement::Ballot Agreement::vote(const Terms& terms, bool failed,
                                  const ArrayHashes::Votes& arrays) {
  communicator_.check_usable();
  const int rank = communicator_.rank();
  const std::uint64_t fingerprint = fingerprint_of(call_, terms.step);
  agreed_size_ = call_.size();
  Ballot total{fingerprint,
               fingerprint,
               terms.checksum,
               terms.limit,
               failed ? rank : INT_MAX,
               failed,
               terms.flags != nullptr ? *terms.flags : 0,
               serial_,
               arrays};
  Ballot arrived{};
  const auto swap = [&](int peer, const Ballot* sent, Ballot* received) {
    communicator_.swap(peer, sent, received, sizeof(Ballot), terms.patience);
  };
  const int core = static_cast<int>(std::bit_floor(static_cast<unsigned>(communicator_.size())));
  if (rank >= core) {
    swap(rank - core, &total, &arrived);
    return arrived;
  }
  const bool is_proxy = rank < communicator_.size() - core;
  if (is_proxy) {
    swap(rank + core, nullptr, &arrived);
    total.add(arrived);
  }
  for (int bit = 1; bit < core; bit *= 2) {
    swap(rank ^ bit, &total, &arrived);
    total.add(arrived);
  }
  if (is_proxy) swap(rank + core, &total, nullptr);
  return total;
}

// If even the spare memory is not enough, std::bad_alloc stands for the Error on this rank.
template <class Make>
void Agreement::throw_agreed(Make make) {
  communicator_.free_spare_memory();
  try {
    throw make();
  } catch (...) {
    agreed_error_ = std::current_exception();
    throw;
  }
}

std::int64_t Agreement::reach(const Terms& terms) {
  const Ballot result = vote(terms, false, arrays_.votes());
  if (result.failures > 0) {
    Failure unknown;
    throw_failure(result, unknown);
  }
  if (result.lowest_fingerprint != result.highest_fingerprint) {
    start_afresh(result);
    throw_difference(fingerprint_of(call_, terms.step), result.arrays.latest.disputed());
  }
  compare_arrays(result.arrays);
  if (result.checksum != 0) {
    throw_agreed([&] {
      return AgreedError(
          ErrorKind::mismatch, communicator_.operation(),
          "the ranks disagree on what to exchange; expected replicas to be the same on "
          "every rank (SHARDEX_CHECK_LEVEL=data tells which differs)");
    });
  }
  if (terms.flags != nullptr) *terms.flags = result.flags;
  return result.limit;
}

std::optional<int> Agreement::first_rank(bool holds) {
  const std::int64_t rank = vote({.limit = holds ? communicator_.rank() : INT_MAX}, false).limit;
  return rank == INT_MAX ? std::nullopt : std::optional(static_cast<int>(rank));
}

// Say that ranks 0 and 1 know 3 hashes, and rank 2 knows 2. The vote has compared only ranks 0 and
// 1, so a second one compares the first 2 hashes among all.
void Agreement::compare_arrays(const ArrayHashes::Votes& result) {
  const std::uint64_t common = result.known_to_all;
  if (result.latest.disputed() || result.known.disputed() ||
      (common > 0 && common < result.known.key &&
       vote({}, false, {.known = arrays_.claim(common)}).arrays.known.disputed())) {
    throw_different_arrays();
  }
  arrays_.settle(common);
}

void Agreement::start_afresh(const Ballot& result) {
  arrays_.drop_latest();
  serial_ = result.serial;
}

void Agreement::share_current_exception() {
  const std::exception_ptr exception = std::current_exception();
  if (exception == agreed_error_ || communicator_.broken()) std::rethrow_exception(exception);
  Failure own = Failure::of(exception, communicator_.operation());
  throw_failure(vote({}, true), own);
}

void Agreement::throw_failure(const Ballot& result, Failure& failure) {
  static_assert(sizeof failure <= Communicator::short_message);
  start_afresh(result);
  communicator_.broadcast(&failure, sizeof failure, result.first_failed);
  throw_agreed([&] {
    std::string text = fmt::format("{}{}", failure.message.text(), failure.message.dots());
    if (result.failures < communicator_.size()) {
      text += fmt::format(" (on rank {})", result.first_failed);
    }
    return AgreedError(failure.kind, failure.operation.text(), text, failure.code);
  });
}

// Shows the calls of rank 0 and of the first rank that differs from it, around where they part.
void Agreement::throw_difference(std::uint64_t fingerprint, bool arrays_differ) {
  std::uint64_t expected = fingerprint;
  communicator_.broadcast(&expected, sizeof expected, 0);
  const int other = *first_rank(fingerprint != expected);
  const auto excerpt_of = [&](int rank, std::string_view text, std::size_t from) {
    Excerpt<1000> excerpt(text, from);
    communicator_.broadcast(&excerpt, sizeof excerpt, rank);
    return excerpt;
  };
  const auto operation = excerpt_of(0, communicator_.operation(), 0);
  for (std::size_t from = 0;; from += 500) {
    const auto first = excerpt_of(0, call_, from);
    const auto second = excerpt_of(other, call_, from);
    if (first == second && !first.dots().empty()) continue;
    throw_agreed([&] {
      const auto show = [&](const auto& call) {
        return fmt::format("{}{}{}", from > 0 ? "..." : "", call.text(), call.dots());
      };
      std::string text =
          fmt::format("expected the same call on every rank; rank 0 is in {}, and rank {} is in {}",
                      show(first), other, first == second ? "another step of it" : show(second));
      if (arrays_differ) text += ". " + advice_on_local_arrays(communicator_.size());
      return AgreedError(ErrorKind::mismatch, operation.text(), text);
    });
  }
}

// Shows the first array for which two ranks know different hashes. The list then starts empty.
void Agreement::throw_different_arrays() {
  for (std::size_t at = 0;; ++at) {
    const ArrayHashes::Entry& entry = arrays_.entries().at(at);
    const std::optional<int> first = first_rank(entry.hash.has_value());
    if (!first) continue;
    std::uint64_t expected = entry.hash.value_or(0);
    communicator_.broadcast(&expected, sizeof expected, *first);
    const std::optional<int> other = first_rank(entry.hash.value_or(expected) != expected);
    if (!other) continue;
    const bool late = arrays_.is_late(at);
    const auto spec = entry.spec;
    const Excerpt<1000> call(late ? entry.call : call_);
    arrays_.clear();
    throw_agreed([&] {
      const char* const when = late ? "an earlier call or step: " : "";
      const char* const harm =
          late ? " That did not wait for the GPU, so its target or result may be wrong." : "";
      return AgreedError(
          ErrorKind::mismatch, communicator_.operation(),
          fmt::format("the local array {} differs on rank {} and rank {}, in {}{}{}.{} {}",
                      spec.data(), *first, *other, when, call.text(), call.dots(), harm,
                      advice_on_local_arrays(communicator_.size())));
    });
  }
}

std::uint64_t Agreement::entry(int from, int to, int number, std::int64_t bytes) {
  return mix(mix(mix(mix(1, from), to), number), bytes);
}

}  // namespace shardex::detail
