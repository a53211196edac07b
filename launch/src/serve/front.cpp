#include "launch/src/serve/front.h"

#include <algorithm>
#include <optional>

#include "launch/src/serve/guards.h"
#include "launch/src/serve/store.h"

namespace shardex::detail {
namespace {

constexpr Journal::Clock::time_point not_waiting = Journal::Clock::time_point::max();

// Gives the log the verb, and its texts, such as a name and a path.
void note_verb(const v1::Request& request, Journal::Entry& entry) {
  using google::protobuf::FieldDescriptor;
  const FieldDescriptor* kind = v1::Request::descriptor()->FindFieldByNumber(request.verb_case());
  if (kind == nullptr) return;
  entry.kind = kind->name();
  const google::protobuf::Message& verb = v1::Request::GetReflection()->GetMessage(request, kind);
  std::vector<const FieldDescriptor*> fields;
  verb.GetReflection()->ListFields(verb, &fields);
  for (const auto* field : fields) {
    if (field->type() != FieldDescriptor::TYPE_STRING || field->is_repeated()) continue;
    entry.subject += fmt::format("{}{}={}", entry.subject.empty() ? "" : " ", field->name(),
                                 verb.GetReflection()->GetString(verb, field));
  }
}

// Memory for the next elements: the same as before, unless the network still holds that.
std::string* buffer_of(Chunk& chunk) {
  chunk.header.reset();
  if (chunk.data.use_count() != 1) chunk.data = std::make_shared<std::string>();
  std::atomic_thread_fence(std::memory_order_acquire);  // For its last reads, on another thread.
  return chunk.data.get();
}

// Cuts the bytes of an upload as the ranks want them, however the client cut them.
class Incoming {
 public:
  using Receiver = std::function<bool(v1::UploadRequest&)>;

  Incoming(std::string first, std::int64_t expected, Receiver receive)
      : receive_(std::move(receive)), expected_(expected) {
    *message_.mutable_data() = std::move(first);
  }

  void take(std::size_t bytes, std::string& chunk) {
    for (chunk.clear(); chunk.size() < bytes;) {
      if (!has_more()) {
        refuse_call(Code::invalid_argument, "the upload ended after {} bytes; expected {}", taken_,
                    expected_);
      }
      const std::size_t count = std::min(bytes - chunk.size(), message_.data().size() - used_);
      chunk.append(message_.data(), used_, count);
      used_ += count;
      taken_ += count;
    }
  }

  void expect_end() {
    if (!has_more()) return;
    refuse_call(Code::invalid_argument, "the upload goes on past the {} bytes of its shape",
                expected_);
  }

 private:
  bool has_more() {
    for (; used_ == message_.data().size(); used_ = 0) {
      if (!receive_(message_)) return false;
      if (message_.has_header()) {
        refuse_call(Code::invalid_argument, "got a second header; expected only data");
      }
    }
    return true;
  }

  Receiver receive_;
  v1::UploadRequest message_;
  std::int64_t expected_;
  std::size_t used_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace

class Front::Call {
 public:
  Call(Front& front, Caller& caller, Journal::Entry first)
      : entry(std::move(first)), front_(front), caller_(caller) {
    const std::lock_guard lock(front.mutex_);
    front.calls_.insert(this);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() {
    front_.journal_.record(entry);
    const std::lock_guard lock(front_.mutex_);
    front_.calls_.erase(this);
  }

  [[nodiscard]] Queue::Turn queued(std::function<void()> work, bool of_transfer = false) {
    return {front_.queue_, std::move(work), caller_.deadline(), of_transfer};
  }
  void wait_for(Queue::Turn&& turn) const {
    turn.wait([&] { return caller_.cancelled(); });
  }

  template <class Message>
  void send(const Message& message, bool is_last = true) {
    if (!with_client([&] { return caller_.send(message, is_last); })) fail_as_gone();
  }

  bool receive(google::protobuf::Message& message) {
    if (with_client([&] { return caller_.receive(message); })) return true;
    if (caller_.cancelled()) fail_as_gone();
    return false;
  }

  template <class Request>
  [[nodiscard]] Request request() {
    Request message;
    if (!receive(message)) refuse_call(Code::invalid_argument, "got no message; expected one");
    return message;
  }

  void cancel_if_stalled() {
    Journal::Clock::time_point since = waiting_since_;
    if (Journal::Clock::now() - since < front_.settings_.stall_timeout) return;
    if (waiting_since_.compare_exchange_strong(since, not_waiting)) caller_.cancel();
  }

  Journal::Entry entry;

 private:
  bool with_client(const std::function<bool()>& exchange) {
    waiting_since_ = Journal::Clock::now();
    const bool succeeded = exchange();
    // Even if the message got through at the last moment: a call that was cancelled must fail.
    if (waiting_since_.exchange(not_waiting) == not_waiting) {
      refuse_call(Code::cancelled, "the client stalled for {} s",
                  front_.settings_.stall_timeout.count());
    }
    return succeeded;
  }

  [[noreturn]] void fail_as_gone() const {
    if (Queue::Deadline::clock::now() >= caller_.deadline()) {
      refuse_call(Code::deadline_exceeded, "the deadline passed");
    }
    refuse_call(Code::cancelled, "the call was cancelled, or the client has gone");
  }

  Front& front_;
  Caller& caller_;
  std::atomic<Journal::Clock::time_point> waiting_since_ = not_waiting;
};

// However a call ends, the ranks let go of its transfer.
class Front::Transfer {
 public:
  explicit Transfer(Front& front) : front_(front), number_(++front.transfers_) {}
  Transfer(const Transfer&) = delete;
  Transfer& operator=(const Transfer&) = delete;
  ~Transfer() {
    if (!is_open_) return;
    try {
      Queue::Turn(
          front_.queue_, [&] { lead(Step::close); }, Queue::Deadline::max(), true)
          .wait([] { return false; });
    } catch (const Failure&) {
      // The queue is closed, so the ranks are about to let go of everything.
    }
  }

  /// In a turn. Returns whether the step succeeded.
  bool lead(Step step, const std::string& message = {}, std::string* data = nullptr) {
    result = front_.store_.lead(step, number_, message, data);
    is_open_ = front_.store_.is_open(number_);
    return !result.error;
  }
  [[nodiscard]] bool is_open() const { return is_open_; }

  StepResult result;  ///< Of the latest step.

 private:
  Front& front_;
  std::int64_t number_;
  bool is_open_ = false;
};

void Front::handle(Caller& caller, std::string kind, const std::function<void(Call&)>& body) {
  Call call(*this, caller, {std::move(kind), caller.peer()});
  try {
    try {
      if (const std::string given = caller.authorization(); !is_authorised(settings_, given)) {
        refuse_call(Code::unauthenticated,
                    "got {} token; expected that of the server's --token-file",
                    given.empty() ? "no" : "a wrong");
      }
      if (stopping_) refuse_call(Code::unavailable, "the server is stopping");
      body(call);
    } catch (const Error& error) {
      throw Failure(error);
    } catch (const std::bad_alloc&) {
      refuse_call(Code::resource_exhausted, "out of host memory");
    }
  } catch (const Failure& failure) {
    call.entry.code = failure.code;
    call.entry.problem = failure.what();
    throw;
  }
}

void Front::run(Caller& caller) {
  handle(caller, "run", [&](Call& call) {
    const auto request = call.request<v1::Request>();
    note_verb(request, call.entry);
    check_call(settings_, request);
    const std::string message = request.SerializeAsString();
    StepResult result;
    call.wait_for(call.queued([&] { result = store_.lead(Step::run, 0, message); }));
    result.check();
    call.send(result.reply);
  });
}

void Front::fetch(Caller& caller) {
  handle(caller, "fetch", [&](Call& call) {
    const auto request = call.request<v1::FetchRequest>();
    call.entry.subject = request.expr();
    check_call(settings_, request);
    const std::string message = request.SerializeAsString();
    Chunk ready;
    Chunk next;
    Transfer transfer(*this);
    call.wait_for(
        call.queued([&] { transfer.lead(Step::open_download, message, buffer_of(ready)); }));
    transfer.result.check();
    ready.header = transfer.result.reply;
    const auto send_ready = [&](bool is_last) {
      call.send(ready, is_last);
      call.entry.fetched += std::ssize(*ready.data);
    };
    for (; transfer.is_open(); std::swap(ready, next)) {
      Queue::Turn turn = call.queued([&] { transfer.lead(Step::read, {}, buffer_of(next)); }, true);
      send_ready(false);
      call.wait_for(std::move(turn));
      if (const auto& error = transfer.result.error; error && error->kind() == ErrorKind::memory) {
        throw Failure(Code::aborted, error->what());
      }
      transfer.result.check();
    }
    send_ready(true);
  });
}

void Front::upload(Caller& caller) {
  handle(caller, "upload", [&](Call& call) {
    const auto receive = [&](v1::UploadRequest& message) {
      if (!call.receive(message)) return false;
      call.entry.uploaded += std::ssize(message.data());
      return true;
    };
    v1::UploadRequest first;
    if (!receive(first) || !first.has_header()) {
      refuse_call(Code::invalid_argument, "got no header; expected one in the first message");
    }
    const v1::UploadRequest::Header& header = first.header();
    call.entry.subject = header.has_set() ? header.set().target() : header.name();
    check_call(settings_, header);
    const std::string message = header.SerializeAsString();
    const Shape shape(header.shape().begin(), header.shape().end());
    const DType dtype = parse_dtype(header.dtype());
    const Chunks chunks = chunks_for_transfer(shape, dtype);
    Incoming incoming(std::move(*first.mutable_data()), product(shape) * item_size(dtype), receive);

    std::string chunk;
    Transfer transfer(*this);
    const auto open = [&] {
      return transfer.is_open() || transfer.lead(Step::open_upload, message);
    };
    const auto write = [&] { return chunk.empty() || transfer.lead(Step::write, {}, &chunk); };
    // A large upload learns at once whether there is room. A small one is a single turn.
    for (std::int64_t number = 0; number < chunks.count(); ++number) {
      if (chunks.count() > 1) {
        call.wait_for(call.queued([&] { open() && write(); }, transfer.is_open()));
        transfer.result.check();
      }
      incoming.take(product(chunks[number].shape) * item_size(dtype), chunk);
    }
    incoming.expect_end();
    call.wait_for(call.queued([&] { open() && write() && transfer.lead(Step::commit, message); },
                              transfer.is_open()));
    transfer.result.check();
    call.send(transfer.result.reply);
  });
}

void Front::list(Caller& caller) {
  handle(caller, "list", [&](Call& call) {
    (void)call.request<v1::ListRequest>();
    std::vector<v1::ListResponse> entries;
    call.wait_for(call.queued([&] { entries = store_.listing(); }));
    for (const v1::ListResponse& entry : entries) call.send(entry, &entry == &entries.back());
  });
}

void Front::statistics(Caller& caller) {
  handle(caller, "statistics", [&](Call& call) {
    (void)call.request<v1::StatisticsRequest>();
    v1::Statistics statistics;
    const int ahead = queue_.waiting_calls();
    call.wait_for(call.queued([&] { statistics = store_.statistics(); }));
    statistics.set_version(SHARDEX_VERSION);
    statistics.set_queued_calls(ahead);
    journal_.add_to(statistics);
    call.send(statistics);
  });
}

void Front::stop(Caller& caller) {
  handle(caller, "stop", [&](Call& call) {
    check_call(settings_, call.request<v1::StopRequest>());
    begin_stopping();
    call.send(v1::StopResponse());
  });
}

bool Front::has_calls() {
  const std::lock_guard lock(mutex_);
  return !calls_.empty();
}

void Front::attend(std::chrono::milliseconds patience) {
  journal_.flush(patience);
  const std::lock_guard lock(mutex_);
  for (Call* call : calls_) call->cancel_if_stalled();
}

}  // namespace shardex::detail
