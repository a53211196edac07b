#include "launch/src/serve/front.h"

#include <algorithm>
#include <optional>

#include "launch/src/serve/guards.h"
#include "launch/src/serve/store.h"
#include "shardex/proto.h"

namespace shardex::detail {
namespace {

constexpr Journal::Clock::time_point not_waiting = Journal::Clock::time_point::max();

const google::protobuf::FieldDescriptor* verb_field(const v1::Request& request) {
  return v1::Request::descriptor()->FindFieldByNumber(request.verb_case());
}

// The texts of the verb, such as a name and a path, for the log.
std::string subject_of(const v1::Request& request) {
  if (verb_field(request) == nullptr) return {};
  const google::protobuf::Message& verb =
      v1::Request::GetReflection()->GetMessage(request, verb_field(request));
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  verb.GetReflection()->ListFields(verb, &fields);
  std::string subject;
  for (const auto* field : fields) {
    if (field->type() != google::protobuf::FieldDescriptor::TYPE_STRING || field->is_repeated()) {
      continue;
    }
    subject += fmt::format("{}{}={}", subject.empty() ? "" : " ", field->name(),
                           verb.GetReflection()->GetString(verb, field));
  }
  return subject;
}

void require_success(const v1::Reply& reply) {
  if (reply.has_error()) throw Failure(reply.error());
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
  Incoming(std::string first, std::int64_t expected, Receiver<v1::UploadRequest> receive)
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

  Receiver<v1::UploadRequest> receive_;
  v1::UploadRequest message_;
  std::int64_t expected_;
  std::size_t used_ = 0;
  std::size_t taken_ = 0;
};

}  // namespace

class Front::Call {
 public:
  Call(Front& front, const Caller& caller, Journal::Entry first)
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
    return {front_.queue_, std::move(work), caller_.deadline, of_transfer};
  }
  void wait_for(Queue::Turn&& turn) const { turn.wait(caller_.cancelled); }

  template <class Message>
  void send(const Sender<Message>& sender, const Message& message, bool is_last) {
    if (!with_client([&] { return sender(message, is_last); })) fail_as_gone();
  }

  bool receive(const Receiver<v1::UploadRequest>& receiver, v1::UploadRequest& message) {
    if (with_client([&] { return receiver(message); })) {
      entry.uploaded += std::ssize(message.data());
      return true;
    }
    if (stalled_ || caller_.cancelled()) fail_as_gone();
    return false;
  }

  void cancel_if_stalled() {
    if (Journal::Clock::now() - waiting_since_.load() < front_.settings_.stall_timeout) return;
    if (!stalled_.exchange(true)) caller_.cancel();
  }

  Journal::Entry entry;

 private:
  bool with_client(const std::function<bool()>& exchange) {
    waiting_since_ = Journal::Clock::now();
    const bool succeeded = exchange();
    waiting_since_ = not_waiting;
    return succeeded;
  }

  [[noreturn]] void fail_as_gone() const {
    if (stalled_) {
      refuse_call(Code::cancelled, "the client stalled for {} s",
                  front_.settings_.stall_timeout.count());
    }
    if (Queue::Deadline::clock::now() >= caller_.deadline) {
      refuse_call(Code::deadline_exceeded, "the deadline passed");
    }
    refuse_call(Code::cancelled, "the call was cancelled, or the client has gone");
  }

  Front& front_;
  const Caller& caller_;
  std::atomic<Journal::Clock::time_point> waiting_since_ = not_waiting;
  std::atomic<bool> stalled_ = false;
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
    reply = front_.store_.lead(step, number_, message, data);
    is_open_ = front_.store_.is_open(number_);
    return !reply.has_error();
  }
  [[nodiscard]] bool is_open() const { return is_open_; }

  v1::Reply reply;  ///< Of the latest step.

 private:
  Front& front_;
  std::int64_t number_;
  bool is_open_ = false;
};

void Front::handle(const Caller& caller, std::string kind, std::string subject,
                   const std::function<void(Call&)>& body) {
  Call call(*this, caller, {std::move(kind), caller.peer, std::move(subject)});
  try {
    try {
      if (!is_authorised(settings_, caller.authorization)) {
        refuse_call(Code::unauthenticated,
                    "got {} token; expected that of the server's --token-file",
                    caller.authorization.empty() ? "no" : "a wrong");
      }
      if (stopping_) refuse_call(Code::unavailable, "the server is stopping");
      body(call);
    } catch (const Error& error) {
      throw Failure(to_proto(error));
    } catch (const std::bad_alloc&) {
      refuse_call(Code::resource_exhausted, "out of host memory");
    }
  } catch (const Failure& failure) {
    call.entry.code = failure.code;
    call.entry.problem = failure.what();
    throw;
  }
}

void Front::run(const Caller& caller, const v1::Request& request, v1::Reply& reply) {
  const auto* verb = verb_field(request);
  handle(caller, verb != nullptr ? verb->name() : "run", subject_of(request), [&](Call& call) {
    check_call(settings_, request);
    const std::string message = request.SerializeAsString();
    call.wait_for(call.queued([&] { reply = store_.lead(Step::run, 0, message); }));
    require_success(reply);
  });
}

void Front::fetch(const Caller& caller, const v1::FetchRequest& request,
                  const Sender<Chunk>& send) {
  handle(caller, "fetch", request.expr(), [&](Call& call) {
    check_call(settings_, request);
    const std::string message = request.SerializeAsString();
    Chunk ready;
    Chunk next;
    Transfer transfer(*this);
    call.wait_for(
        call.queued([&] { transfer.lead(Step::open_download, message, buffer_of(ready)); }));
    require_success(transfer.reply);
    ready.header = transfer.reply;
    const auto send_ready = [&](bool is_last) {
      call.send(send, ready, is_last);
      call.entry.fetched += std::ssize(*ready.data);
    };
    for (; transfer.is_open(); std::swap(ready, next)) {
      Queue::Turn turn = call.queued([&] { transfer.lead(Step::read, {}, buffer_of(next)); }, true);
      send_ready(false);
      call.wait_for(std::move(turn));
      if (transfer.reply.error().kind() == v1::Reply::Error::MEMORY) {
        throw Failure(Code::aborted, transfer.reply.error().message());
      }
      require_success(transfer.reply);
    }
    send_ready(true);
  });
}

void Front::upload(const Caller& caller, const Receiver<v1::UploadRequest>& receive,
                   v1::Reply& reply) {
  handle(caller, "upload", "", [&](Call& call) {
    v1::UploadRequest first;
    if (!call.receive(receive, first) || !first.has_header()) {
      refuse_call(Code::invalid_argument, "got no header; expected one in the first message");
    }
    const v1::UploadRequest::Header& header = first.header();
    call.entry.subject = header.has_set() ? header.set().target() : header.name();
    check_call(settings_, header);
    const std::string message = header.SerializeAsString();
    const Shape shape(header.shape().begin(), header.shape().end());
    const DType dtype = parse_dtype(header.dtype());
    const Chunks chunks = chunks_for_transfer(shape, dtype);
    Incoming incoming(std::move(*first.mutable_data()), product(shape) * item_size(dtype),
                      [&](v1::UploadRequest& later) { return call.receive(receive, later); });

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
        require_success(transfer.reply);
      }
      incoming.take(product(chunks[number].shape) * item_size(dtype), chunk);
    }
    incoming.expect_end();
    call.wait_for(call.queued([&] { open() && write() && transfer.lead(Step::commit, message); },
                              transfer.is_open()));
    require_success(transfer.reply);
    reply = transfer.reply;
  });
}

void Front::list(const Caller& caller, const Sender<v1::ListResponse>& send) {
  handle(caller, "list", "", [&](Call& call) {
    std::vector<v1::ListResponse> entries;
    call.wait_for(call.queued([&] { entries = store_.listing(); }));
    for (const v1::ListResponse& entry : entries) call.send(send, entry, &entry == &entries.back());
  });
}

void Front::statistics(const Caller& caller, v1::Statistics& statistics) {
  handle(caller, "statistics", "", [&](Call& call) {
    const int ahead = queue_.waiting_calls();
    call.wait_for(call.queued([&] { statistics = store_.statistics(); }));
    statistics.set_version(SHARDEX_VERSION);
    statistics.set_queued_calls(ahead);
    journal_.add_to(statistics);
  });
}

void Front::stop(const Caller& caller, const v1::StopRequest& request) {
  handle(caller, "stop", "", [&](Call& /*call*/) {
    check_call(settings_, request);
    begin_stopping();
  });
}

bool Front::has_calls() {
  const std::lock_guard lock(mutex_);
  return !calls_.empty();
}

void Front::attend() {
  journal_.flush();
  const std::lock_guard lock(mutex_);
  for (Call* call : calls_) call->cancel_if_stalled();
}

}  // namespace shardex::detail
