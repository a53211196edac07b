#include "dist/src/agreement.h"

#include <fmt/core.h>

#include <algorithm>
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
};

void Agreement::merge(void* in, void* in_out, int* count,  // NOLINT: MPI fixes the signature.
                      MPI_Datatype* /*type*/) {
  for (int at = 0; at < *count; ++at) {
    const Ballot& a = static_cast<const Ballot*>(in)[at];
    Ballot& b = static_cast<Ballot*>(in_out)[at];
    b = {std::min(a.lowest_fingerprint, b.lowest_fingerprint),
         std::max(a.highest_fingerprint, b.highest_fingerprint),
         a.ledger ^ b.ledger,
         std::min(a.limit, b.limit),
         std::min(a.first_failed, b.first_failed),
         a.failures + b.failures};
  }
}

Agreement::Agreement(Communicator& communicator)
    : communicator_(communicator), ballot_(std::make_unique<Ballot>()) {
  MPI_Type_contiguous(sizeof(Ballot), MPI_BYTE, &type_);
  MPI_Type_commit(&type_);
  MPI_Op_create(merge, 1, &op_);
}

Agreement::~Agreement() {
  if (communicator_.broken()) {
    // A vote that timed out cannot be cancelled, and MPI may yet write its result.
    [[maybe_unused]] const Ballot* abandoned = ballot_.release();
    return;
  }
  int finished = 0;
  MPI_Finalized(&finished);
  if (finished != 0) return;
  MPI_Op_free(&op_);
  MPI_Type_free(&type_);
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
  *ballot_ = {fingerprint,
              fingerprint,
              terms.ledger,
              terms.limit,
              failed ? communicator_.rank() : INT_MAX,
              failed ? 1 : 0};
  if (communicator_.size() > 1) {
    MPI_Request request = MPI_REQUEST_NULL;
    communicator_.check(MPI_Iallreduce(MPI_IN_PLACE, ballot_.get(), 1, type_, op_,
                                       communicator_.handle(), &request));
    communicator_.wait({&request, 1});
  }
  agreed_size_ = call_.size();
  return *ballot_;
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
    text = fmt::format("{}{}\n{}", static_cast<char>('a' + static_cast<int>(own->kind())),
                       own->operation(), own->message());
  }
  communicator_.broadcast(text, result.first_failed);
  if (result.failures < communicator_.size()) {
    text += fmt::format(" (on rank {})", result.first_failed);
  }
  const std::size_t end = text.find('\n');
  throw_agreed(
      {static_cast<ErrorKind>(text[0] - 'a'), text.substr(1, end - 1), text.substr(end + 1)});
}

void Agreement::throw_difference(std::uint64_t fingerprint) {
  std::vector<std::uint64_t> all(communicator_.size());
  communicator_.all_gather(&fingerprint, all.data(), sizeof(fingerprint));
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
