#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>

#include "launch/src/serve/journal.h"
#include "launch/src/serve/queue.h"
#include "launch/src/serve/settings.h"
#include "shardex/v1/service.pb.h"

namespace shardex::detail {

class Store;

/// What the network knows of one call.
struct Caller {
  std::string peer;
  std::string authorization;
  Queue::Deadline deadline;
  std::function<bool()> cancelled;
  /// From any thread. It ends a read or a write that is blocked.
  std::function<void()> cancel;
};

/// A FetchResponse whose elements the network may hold on to, and so need not copy.
struct Chunk {
  std::optional<v1::Reply> header;
  std::shared_ptr<std::string> data;
};

/// Returns false if the client has gone.
template <class Message>
using Sender = std::function<bool(const Message&, bool is_last)>;
/// Returns false after the last message, or if the client has gone.
template <class Message>
using Receiver = std::function<bool(Message&)>;

/// The methods of the service, on rank 0. Each call has a thread of its own, which does all the
/// waiting for its client, and sends only short steps through the queue. Each throws a Failure.
class Front {
 public:
  Front(const ServerSettings& settings, Queue& queue, Store& store)
      : settings_(settings), queue_(queue), store_(store) {}

  void run(const Caller& caller, const v1::Request& request, v1::Reply& reply);
  void fetch(const Caller& caller, const v1::FetchRequest& request, const Sender<Chunk>& send);
  void upload(const Caller& caller, const Receiver<v1::UploadRequest>& receive, v1::Reply& reply);
  void list(const Caller& caller, const Sender<v1::ListResponse>& send);
  void statistics(const Caller& caller, v1::Statistics& statistics);
  void stop(const Caller& caller, const v1::StopRequest& request);

  /// From now on, new calls are refused.
  void begin_stopping() { stopping_ = true; }
  [[nodiscard]] bool stopping() const { return stopping_; }
  [[nodiscard]] bool has_calls();
  /// To be called now and then. Writes the log, and cancels the calls whose client has stalled.
  void attend();

 private:
  class Call;
  class Transfer;

  void handle(const Caller& caller, std::string kind, std::string subject,
              const std::function<void(Call&)>& body);

  const ServerSettings& settings_;
  Queue& queue_;
  Store& store_;
  Journal journal_;
  std::atomic<bool> stopping_ = false;
  std::atomic<std::int64_t> transfers_ = 0;
  std::mutex mutex_;
  std::set<Call*> calls_;
};

}  // namespace shardex::detail
