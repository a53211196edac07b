#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "launch/src/cli/options.h"
#include "launch/src/requests/executor.h"
#include "launch/src/serve/doorbell.h"
#include "launch/src/serve/state.h"
#include "launch/src/serve/transfers.h"
#include "ops/src/array/meter.h"
#include "shardex/error.h"
#include "shardex/v1/service.pb.h"

namespace shardex::detail {

/// What rank 0 has all ranks do. No step waits for a client.
enum class Step : char {
  run,            ///< With a Request.
  open_download,  ///< With a FetchRequest. Reads the first chunk too.
  read,           ///< The next chunk. The last closes the download.
  open_upload,    ///< With the header.
  write,          ///< The next chunk.
  commit,         ///< With the header again. Closes the upload.
  open_inputs,    ///< With the header of an EvaluateRequest. They are then written in turn.
  evaluate,       ///< With that again. Turns the upload into a download, and reads its first chunk.
  close,          ///< Gives a transfer up, if it is still open.
  measure,
  save_state,  ///< If the server has one.
  stop,
};

struct StepResult {
  v1::Reply reply = {};
  std::optional<Error> error = {};

  /// Throws the error, if there is one.
  void check() const {
    if (error) throw Error(*error);
  }
};

/// One rank's part of the server: the executor with its tensors, and the open transfers.
/// Only one thread may use it. Steps throw only if the World became unusable.
class Store {
 public:
  Store(const World& world, const Options& options);
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;

  /// Loads the state, and then the inputs of the command line that it lacks. Returns lines for the
  /// log. Collective.
  [[nodiscard]] std::vector<std::string> load(const Options& options);

  /// On ranks other than 0: performs the steps that it hands out, until `stop`.
  void follow();
  /// On rank 0: has every rank perform a step. `transfer` is a number of the caller's choice, and
  /// `data` holds or receives a chunk. A step that fails closes its transfer.
  [[nodiscard]] StepResult lead(Step step, std::int64_t transfer = 0,
                                const std::string& message = {}, std::string* data = nullptr);

  [[nodiscard]] bool is_open(std::int64_t transfer) const {
    return downloads_.contains(transfer) || uploads_.contains(transfer);
  }
  /// On rank 0.
  [[nodiscard]] v1::Statistics statistics();
  [[nodiscard]] std::vector<v1::ListResponse> listing();
  [[nodiscard]] bool saves_state() const { return state_ && state_->is_writable(); }
  /// After `Step::save_state`: what becomes of the tensors.
  [[nodiscard]] v1::StopResponse stop_response();
  /// From any thread.
  [[nodiscard]] const std::shared_ptr<Meter>& meter() const { return meter_; }

 private:
  using Header = v1::UploadRequest::Header;
  using Evaluation = v1::EvaluateRequest::Header;

  v1::Reply run(const v1::Request& request);
  StepResult perform(Step step, std::int64_t transfer, std::string_view message, std::string* data);
  v1::Reply open_download(std::int64_t transfer, const v1::FetchRequest& request,
                          std::string* data);
  /// Part of a collective call, whose last agreement it has.
  void begin_download(std::int64_t transfer, const Operand& value, bool no_data, std::string* data);
  void read(std::int64_t transfer, std::string* data);
  void open_upload(std::int64_t transfer, const Header& header);
  v1::Reply commit(std::int64_t transfer, const Header& header);
  void open_inputs(std::int64_t transfer, const Evaluation& call);
  v1::Reply evaluate(std::int64_t transfer, const Evaluation& call, std::string* data);
  void write(std::int64_t transfer, std::string* data);
  void close(std::int64_t transfer);
  void measure();

  void check_room_for_names(std::string_view verb, const std::vector<std::string>& names);
  void check_names_to_keep(const Evaluation& call);
  void check_room_for_transfer(std::string_view verb, const Spec& spec) const;
  /// Of the header of an upload, or of an input.
  template <class Message>
  [[nodiscard]] Spec placed_spec(const Message& array) const;
  /// The mesh of a request that gives `layout` and names none.
  [[nodiscard]] Mesh default_mesh(const std::string& layout) const;

  World world_;
  Doorbell doorbell_;
  std::optional<Mesh> mesh_;
  std::optional<State> state_;
  std::size_t max_tensors_;
  std::size_t max_transfers_;
  std::shared_ptr<Meter> meter_;
  Meter::Scope metered_;
  Executor executor_;
  std::map<std::int64_t, Download> downloads_;
  std::map<std::int64_t, std::vector<Upload>> uploads_;
  std::vector<std::int64_t> measures_;
};

}  // namespace shardex::detail
