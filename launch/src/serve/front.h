#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "launch/src/serve/journal.h"
#include "launch/src/serve/queue.h"
#include "launch/src/serve/settings.h"
#include "shardex/v1/service.pb.h"

namespace shardex::detail {

class Incoming;
class Store;

/// A FetchResponse whose elements the network may hold on to, and so need not copy.
struct Chunk {
  std::optional<v1::Reply> header;
  std::shared_ptr<std::string> data;
};

/// The client of one call, and the messages to and from it.
class Caller {
 public:
  virtual ~Caller() = default;

  [[nodiscard]] virtual std::string peer() const = 0;
  [[nodiscard]] virtual std::string authorization() const = 0;
  [[nodiscard]] virtual Queue::Deadline deadline() const = 0;
  [[nodiscard]] virtual bool cancelled() const = 0;
  /// From any thread. It ends a `receive` or a `send` that is blocked.
  virtual void cancel() = 0;

  /// Returns false after the last message, or if the client has gone. Throws a Failure for bytes
  /// that are no such message.
  virtual bool receive(google::protobuf::Message& message) = 0;
  /// These return false if the client has gone.
  virtual bool send(const google::protobuf::Message& message, bool is_last) = 0;
  virtual bool send(const Chunk& chunk, bool is_last) = 0;
};

/// The methods of the service, on rank 0. Each call has a thread of its own, which does all the
/// waiting for its client, and sends only short steps through the queue. Each checks the token
/// before it receives anything, and throws a Failure.
class Front {
 public:
  Front(const ServerSettings& settings, Queue& queue, Store& store)
      : settings_(settings), queue_(queue), store_(store) {}

  void run(Caller& caller);
  void fetch(Caller& caller);
  void upload(Caller& caller);
  void evaluate(Caller& caller);
  void list(Caller& caller);
  void statistics(Caller& caller);
  void stop(Caller& caller);

  /// Refuses new calls, and gives those under way, but for `own_calls`, a few seconds. Then it
  /// saves the state or logs what is dropped, and closes the queue. If the save fails, it throws,
  /// and serving goes on. It calls `meanwhile` as it waits.
  void try_to_stop(std::size_t own_calls, const std::function<void()>& meanwhile);
  /// Called once that has succeeded, before any client is told.
  void set_on_stopped(std::function<void()> hook) { on_stopped_ = std::move(hook); }
  [[nodiscard]] bool has_stopped() const { return has_stopped_; }
  /// Waits at most `patience` for all calls but `own_calls` to end.
  void drain(std::size_t own_calls, std::chrono::seconds patience,
             const std::function<void()>& meanwhile);

  /// Adds a line to the log.
  void note(std::string_view text) { journal_.note(text); }
  void note_turned_away(const std::string& why);
  /// To be called now and then. Cancels the calls whose client has stalled, and writes the log for
  /// at most `patience`.
  void attend(std::chrono::milliseconds patience);

 private:
  class Call;
  class OpenTransfer;

  void handle(Caller& caller, std::string kind, const std::function<void(Call&)>& body);
  /// `open` runs the step that allocates the arrays. `last` runs the step after the last chunk,
  /// with no other call in between.
  static void receive_arrays(Call& call, OpenTransfer& transfer, Incoming incoming,
                             const std::function<bool()>& open, const std::function<void()>& last);
  /// Sends a download. `ready` is its first chunk, which was read when it was opened.
  static void send_chunks(Call& call, OpenTransfer& transfer, Chunk ready);

  const ServerSettings& settings_;
  Queue& queue_;
  Store& store_;
  Journal journal_;
  std::atomic<int> stops_under_way_ = 0;  // They may still fail, if the state cannot be saved.
  std::atomic<bool> has_stopped_ = false;
  v1::StopResponse stop_response_;
  std::function<void()> on_stopped_;
  std::atomic<std::int64_t> transfers_ = 0;
  std::mutex mutex_;
  std::set<Call*> calls_;
};

}  // namespace shardex::detail
