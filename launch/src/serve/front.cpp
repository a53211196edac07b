#include "launch/src/serve/front.h"

#include <algorithm>
#include <optional>
#include <thread>

#include "launch/src/requests/messages.h"
#include "launch/src/serve/call.h"
#include "launch/src/serve/guards.h"
#include "launch/src/serve/state.h"

namespace shardex::detail {
namespace {

constexpr std::chrono::seconds grace_period{5};
constexpr std::chrono::milliseconds drain_interval{10};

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

}  // namespace

void Front::handle(Caller& caller, std::string kind, const std::function<void(Call&)>& body) {
  Call call(*this, caller, {std::move(kind), caller.peer()});
  try {
    try {
      check_token(settings_, caller.authorization());
      if (stops_under_way_ > 0 || has_stopped_) {
        refuse_call(Code::unavailable, "the server is stopping");
      }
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

void Front::receive_arrays(Call& call, OpenTransfer& transfer, Incoming incoming,
                           const std::function<bool()>& open, const std::function<void()>& last) {
  std::string chunk;
  const auto write = [&] {
    return (transfer.is_open() || open()) &&
           (chunk.empty() || transfer.lead(Step::write, {}, &chunk));
  };
  // A large upload learns at once whether there is room. A small one is a single turn.
  for (std::int64_t number = 0; number < incoming.chunks(); ++number) {
    if (incoming.chunks() > 1) {
      call.wait_for(call.queued(write, transfer.is_open()));
      transfer.result.check();
    }
    incoming.take_chunk(chunk);
  }
  incoming.expect_end();
  const auto finish = [&] {
    if (write()) last();
  };
  call.wait_for(call.queued(finish, transfer.is_open()));
  transfer.result.check();
}

void Front::send_chunks(Call& call, OpenTransfer& transfer, Chunk ready) {
  Chunk next;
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
}

void Front::fetch(Caller& caller) {
  handle(caller, "fetch", [&](Call& call) {
    auto request = call.request<v1::FetchRequest>();
    call.entry.subject = request.expr();
    check_call(settings_, request);
    const std::string order = call.order_of(request);
    Chunk first;
    OpenTransfer transfer(*this);
    call.wait_for(
        call.queued([&] { transfer.lead(Step::open_download, order, buffer_of(first)); }));
    transfer.result.check();
    send_chunks(call, transfer, std::move(first));
  });
}

void Front::upload(Caller& caller) {
  handle(caller, "upload", [&](Call& call) {
    auto first = call.opening<v1::UploadRequest>();
    v1::UploadRequest::Header& header = *first.mutable_header();
    call.entry.subject = header.has_set() ? header.set().target() : header.name();
    check_call(settings_, header);
    const Spec spec = spec_in(header);
    const std::string order = call.order_of(header);
    OpenTransfer transfer(*this);
    receive_arrays(
        call, transfer, call.incoming({spec}, first),
        [&] { return transfer.lead(Step::open_upload, order); },
        [&] { transfer.lead(Step::commit, order); });
    call.send(transfer.result.reply);
  });
}

void Front::evaluate(Caller& caller) {
  handle(caller, "evaluate", [&](Call& call) {
    auto first = call.opening<v1::EvaluateRequest>();
    v1::EvaluateRequest::Header& header = *first.mutable_header();
    call.entry.subject = header.has_set() ? header.set().target() : header.get().expr();
    check_call(settings_, header);
    std::vector<Spec> inputs;
    for (const auto& input : header.inputs()) inputs.push_back(spec_in(input));
    const std::string order = call.order_of(header);
    Chunk chunk;
    OpenTransfer transfer(*this);
    receive_arrays(
        call, transfer, call.incoming(std::move(inputs), first),
        [&] { return transfer.lead(Step::open_inputs, order); },
        [&] { transfer.lead(Step::evaluate, order, buffer_of(chunk)); });
    send_chunks(call, transfer, std::move(chunk));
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
    try_to_stop(1, [] {});
    call.send(stop_response_);
  });
}

void Front::try_to_stop(std::size_t own_calls, const std::function<void()>& meanwhile) {
  ++stops_under_way_;
  const auto resume = [](Front* front) { --front->stops_under_way_; };
  const std::unique_ptr<Front, decltype(resume)> paused(this, resume);
  drain(own_calls, grace_period, meanwhile);
  StepResult saved;
  const auto save_and_close = [&] {
    saved = store_.lead(Step::save_state);
    if (saved.error) return;
    stop_response_ = store_.stop_response();
    if (const std::string words = to_words(stop_response_); !words.empty()) note(words);
    has_stopped_ = true;
    on_stopped_();
    queue_.close();  // Nothing may change from here on.
  };
  try {
    Queue::Turn turn(queue_, save_and_close, Queue::Deadline::max(), true);
    turn.go_first();
    turn.wait([&] {
      meanwhile();
      return false;
    });
  } catch (const Failure&) {
    if (!has_stopped_) throw;  // Otherwise another stop came first.
  }
  saved.check();
}

void Front::drain(std::size_t own_calls, std::chrono::seconds patience,
                  const std::function<void()>& meanwhile) {
  const auto has_calls = [&] {
    const std::lock_guard lock(mutex_);
    return calls_.size() > own_calls;
  };
  const auto deadline = std::chrono::steady_clock::now() + patience;
  while (has_calls() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(drain_interval);
    meanwhile();
  }
}

void Front::note_turned_away(const std::string& why) {
  journal_.record(
      {.kind = "connect", .peer = "-", .code = Code::resource_exhausted, .problem = why});
}

void Front::attend(std::chrono::milliseconds patience) {
  journal_.flush(patience);
  const std::lock_guard lock(mutex_);
  for (Call* call : calls_) call->cancel_if_stalled();
}

}  // namespace shardex::detail
