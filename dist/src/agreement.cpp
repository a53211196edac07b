#include "dist/src/agreement.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <new>

namespace shardex::detail {
namespace {

std::uint64_t mix(std::uint64_t state, std::uint64_t value) {
  state = (state ^ value) * 0x9e3779b97f4a7c15U;
  return state ^ (state >> 29);
}

std::uint64_t fingerprint_of(std::string_view call, std::string_view step) {
  const std::hash<std::string_view> hash;
  return mix(hash(call), hash(step));
}

Error as_error(const std::exception_ptr& exception, std::string_view operation) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    // The allocator does not know what the memory was for.
    return error.kind() == ErrorKind::memory ? Error(error.kind(), operation, error.message())
                                             : error;
  } catch (const std::bad_alloc&) {
    return {ErrorKind::memory, operation, "out of host memory"};
  } catch (const std::exception& error) {
    return {ErrorKind::other, operation, error.what()};
  } catch (...) {
    return {ErrorKind::other, operation, "an exception of unknown type was thrown"};
  }
}

}  // namespace

struct Agreement::Ballot {
  std::uint64_t lowest_fingerprint;
  std::uint64_t highest_fingerprint;
  std::uint64_t ledger;
  std::int64_t limit;
  int first_failed;
  int failures;

  void add(const Ballot& other) {
    *this = {std::min(lowest_fingerprint, other.lowest_fingerprint),
             std::max(highest_fingerprint, other.highest_fingerprint),
             ledger ^ other.ledger,
             std::min(limit, other.limit),
             std::min(first_failed, other.first_failed),
             failures + other.failures};
  }
};

struct Agreement::BallotBox {
  Ballot total;
  Ballot arrived;
};

Agreement::Agreement(Communicator& communicator)
    : communicator_(communicator), box_(std::make_unique<BallotBox>()) {}

Agreement::~Agreement() {
  // After a time-out MPI may yet write a vote.
  [[maybe_unused]] const BallotBox* abandoned = communicator_.broken() ? box_.release() : nullptr;
}

// By recursive doubling, since MPI's own non-blocking reduction allocates and takes several times
// as long. Each rank past the largest power of two votes through one below it.
void Agreement::count_votes() {
  auto& [total, arrived] = *box_;
  constexpr int bytes = sizeof(Ballot);
  const int rank = communicator_.rank();
  const int core = static_cast<int>(std::bit_floor(static_cast<unsigned>(communicator_.size())));
  if (rank >= core) {
    communicator_.swap(rank - core, &total, &arrived, bytes);
    total = arrived;
    return;
  }
  const bool is_proxy = rank < communicator_.size() - core;
  if (is_proxy) {
    communicator_.swap(rank + core, nullptr, &arrived, bytes);
    total.add(arrived);
  }
  for (int bit = 1; bit < core; bit *= 2) {
    communicator_.swap(rank ^ bit, &total, &arrived, bytes);
    total.add(arrived);
  }
  if (is_proxy) communicator_.swap(rank + core, &total, nullptr, bytes);
}

void Agreement::open() {
  call_.clear();
  agreed_size_ = 0;
  agreed_error_ = nullptr;
}

void Agreement::note(std::string_view operation, std::string_view description) {
  // What has been compared is dropped, except the last of it, which tells where the ranks are.
  if (agreed_size_ == call_.size()) open();
  call_.append(call_.empty() ? "" : ", then ").append(operation);
  if (!description.empty()) call_.append(" of ").append(description);
}

const Agreement::Ballot& Agreement::vote(const Terms& terms, bool failed) {
  communicator_.check_usable();
  const std::uint64_t fingerprint = fingerprint_of(call_, terms.step);
  box_->total = {fingerprint,
                 fingerprint,
                 terms.ledger,
                 terms.limit,
                 failed ? communicator_.rank() : INT_MAX,
                 failed ? 1 : 0};
  count_votes();
  agreed_size_ = call_.size();
  return box_->total;
}

std::int64_t Agreement::reach(const Terms& terms) {
  const Ballot& result = vote(terms, false);
  if (result.failures > 0) throw_failure(result, std::nullopt);
  if (result.lowest_fingerprint != result.highest_fingerprint) {
    throw_difference(fingerprint_of(call_, terms.step));
  }
  if (result.ledger != 0) {
    throw_agreed({ErrorKind::mismatch, communicator_.operation(),
                  "the ranks disagree on what to exchange; expected local arrays and replicas to "
                  "be the same on every rank"});
  }
  return result.limit;
}

void Agreement::share_current_exception() {
  const std::exception_ptr exception = std::current_exception();
  if (exception == agreed_error_ || communicator_.broken()) std::rethrow_exception(exception);
  const Error own = as_error(exception, communicator_.operation());
  throw_failure(vote({}, true), own);
}

void Agreement::throw_failure(const Ballot& result, const std::optional<Error>& own) {
  std::string text;
  if (own) {
    text = fmt::format("{}{}{}\n{}", static_cast<char>(own->kind()),
                       static_cast<char>(own->code().value()), own->operation(), own->message());
  }
  communicator_.broadcast(text, result.first_failed);
  if (result.failures < communicator_.size()) {
    text += fmt::format(" (on rank {})", result.first_failed);
  }
  const std::size_t end = text.find('\n', 2);
  throw_agreed({static_cast<ErrorKind>(text[0]), text.substr(2, end - 2), text.substr(end + 1),
                static_cast<std::errc>(static_cast<unsigned char>(text[1]))});
}

void Agreement::throw_difference(std::uint64_t fingerprint) {
  const std::vector<std::uint64_t> all = communicator_.all_gather(fingerprint);
  const auto differs = [&](std::uint64_t other) { return other != all[0]; };
  const auto other = static_cast<int>(std::find_if(all.begin(), all.end(), differs) - all.begin());
  std::string operation = communicator_.operation();
  std::string first = call_;
  std::string second = call_;
  communicator_.broadcast(operation, 0);
  communicator_.broadcast(first, 0);
  communicator_.broadcast(second, other);
  throw_agreed({ErrorKind::mismatch, operation,
                fmt::format("expected the same call on every rank; rank 0 is in {:.1000}, and rank "
                            "{} is in {:.1000}",
                            first, other, first == second ? "another step of it" : second)});
}

void Agreement::throw_agreed(const Error& error) {
  agreed_error_ = std::make_exception_ptr(error);
  std::rethrow_exception(agreed_error_);
}

std::uint64_t Agreement::entry(int from, int to, int number, std::int64_t bytes) {
  std::uint64_t state = 1;
  for (const std::int64_t value :
       {std::int64_t{from}, std::int64_t{to}, std::int64_t{number}, bytes}) {
    state = mix(state, value) + 1;
  }
  return state;
}

}  // namespace shardex::detail
