#include "launch/src/serve/remote.h"

#include <algorithm>
#include <list>

#include "dist/src/io/checkpoint/loading.h"
#include "dist/src/io/tensor_output.h"
#include "launch/src/cli/checkpoint_command.h"
#include "launch/src/cli/command.h"
#include "launch/src/cli/explain_command.h"
#include "launch/src/cli/script.h"
#include "launch/src/requests/lines.h"
#include "launch/src/requests/messages.h"
#include "launch/src/requests/request_json.h"
#include "launch/src/serve/connection.h"
#include "launch/src/serve/failure.h"
#include "launch/src/serve/state.h"
#include "launch/src/serve/transfers.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

v1::Reply reply_for(const Failure& failure) {
  v1::Reply reply;
  reply.mutable_error()->set_message(failure.what());
  reply.mutable_error()->set_kind(failure.kind);
  return reply;
}

void require_one_file(const std::string& path) {
  if (!names_pieces(path)) return;
  fail(ErrorKind::value, "connect",
       "'{}' names a file for each rank, but files here are the client's; for those of the "
       "server, use run",
       path);
}

// A file of the client, on its way to the server.
class InputFile {
 public:
  explicit InputFile(const v1::Request::Load& load) : InputFile(load, options_in(load)) {}

  [[nodiscard]] const v1::EvaluateRequest::Input& header() const { return header_; }
  [[nodiscard]] Readers readers() const { return readers_of(reader_.catalog()); }

  // Returns false after the last chunk.
  bool read(std::string& data) {
    if (next_ == chunks_.count()) return false;
    const Box box = chunks_[next_++];
    data.resize(product(box.shape) * item_size(whole_.dtype()));
    whole_.read(reader_, box, Array::wrap(data.data(), box.shape, whole_.dtype()));
    // Without its last chunk, the server keeps nothing of the call.
    if (next_ == chunks_.count()) reader_.check_unchanged();
    return true;
  }

 private:
  InputFile(const v1::Request::Load& load, const LoadOptions& options)
      : reader_(open_catalog(load.path(), options.dtype)),
        whole_("load", loadable(reader_.catalog(), options), std::nullopt),
        chunks_(chunks_for_transfer(whole_.shape(), whole_.dtype())) {
    verify_locally(reader_, loadable(reader_.catalog(), options));
    header_.set_name(load.name());
    header_.set_dtype(to_string(whole_.dtype()));
    header_.mutable_shape()->Add(whole_.shape().begin(), whole_.shape().end());
    header_.set_mesh(load.mesh());
    header_.set_layout(load.layout());
    header_.set_is_private(!readers().is_everyone());
  }

  CatalogReader reader_;
  Selection whole_;
  Chunks chunks_;
  std::int64_t next_ = 0;
  v1::EvaluateRequest::Input header_;
};

// Without a path, only the reply is asked for. The file appears once it is whole.
v1::Reply evaluate_to_file(const Connection& server, v1::EvaluateRequest::Header call,
                           std::list<InputFile>& inputs, const v1::Request::Save& save) {
  const std::string& path = save.path();
  // Only a name with dots is sure to be that of a checkpoint's tensor.
  const bool has_dots = save.name().find('.') != std::string::npos;
  const std::string tensor = save.tensor().empty() && has_dots ? save.name() : save.tensor();
  call.set_no_data(path.empty());
  Readers readers;
  for (const InputFile& input : inputs) readers.add(input.readers());
  std::optional<TensorOutput> output;
  v1::Reply header;
  std::int64_t written = 0;
  const auto next = [&](std::string& data) {
    while (!inputs.empty() && !inputs.front().read(data)) inputs.pop_front();
    return !inputs.empty();
  };
  server.evaluate(call, next, [&](const v1::FetchResponse& response) {
    if (response.has_header()) header = response.header();
    if (response.header().is_private()) readers.add_private_file();
    if (path.empty()) return;
    if (!output) output.emplace(path, tensor, spec_in(header), Output::new_token(), readers);
    const std::string& data = response.data();
    output->file().write(output->stored().offset + written, data.data(), std::ssize(data));
    written += std::ssize(data);
  });
  if (output) {
    output->close();
    output->commit();
  }
  header.clear_is_private();
  return header;
}

// The verbs get and set, as one call. Their files are on this machine, and other names are the
// server's.
void run_command(const Connection& server, const Options& options) {
  const std::string& kept = options.service.keep_as;
  if (kept.empty() && !(options.to_layout.empty() && options.to_mesh.empty())) {
    fail(ErrorKind::value, "connect",
         "--to and --to-mesh place a result that stays on the server; add --as NAME");
  }
  require_one_file(options.output);
  if (!options.output.empty()) Output::check(options.output);
  const Command command(options);
  const v1::Request::Save& save = command.requests().back().save();
  v1::EvaluateRequest::Header call;
  call.set_keep_inputs(options.service.keep_inputs);
  std::list<InputFile> inputs;
  for (const v1::Request& request : command.requests()) {
    if (request.has_load()) {
      require_one_file(request.load().path());
      *call.add_inputs() = inputs.emplace_back(request.load()).header();
    } else if (request.has_set()) {
      *call.mutable_set() = request.set();
    } else if (request.has_get()) {
      *call.mutable_get() = request.get();
      call.mutable_get()->set_name(kept);
    }
  }
  if (call.has_set() && options.output.empty() && !call.keep_inputs() &&
      std::ranges::count(call.inputs(), save.name(), &v1::EvaluateRequest::Input::name) > 0) {
    fail(ErrorKind::value, "set",
         "the write would be lost, since the input '{}' lasts only for this call; add -o FILE or "
         "--keep-inputs, or leave the input out to write to the server's tensor",
         save.name());
  }
  command.print(evaluate_to_file(server, call, inputs, save));
}

void print_stop_response(const v1::StopResponse& stop_response) {
  if (const std::string words = to_words(stop_response); !words.empty()) print_line(words);
}

void print_statistics(const v1::Statistics& statistics) {
  print_line(fmt::format("shardex {}, up for {:.0f} s; {} open transfers, {} queued calls",
                         statistics.version(), statistics.uptime_seconds(),
                         statistics.open_transfers(), statistics.queued_calls()));
  print_line(fmt::format("uploaded {}, fetched {}", readable_bytes(statistics.bytes_uploaded()),
                         readable_bytes(statistics.bytes_fetched())));
  print_line("\nrank     used MiB    peak MiB   quota MiB  resident MiB  CPU s");
  const auto mib = [](std::int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); };
  for (int number = 0; const v1::Statistics::Rank& rank : statistics.ranks()) {
    print_line(fmt::format("{:<5}{:12.1f}{:12.1f}{:12.1f}{:14.1f}{:7.1f}", number++,
                           mib(rank.used_bytes()), mib(rank.peak_bytes()), mib(rank.quota_bytes()),
                           mib(rank.resident_bytes()), rank.cpu_seconds()));
  }
  print_line("\ncall             count    failed   median ms      p99 ms  longest ms");
  for (const v1::Statistics::Calls& calls : statistics.calls()) {
    print_line(fmt::format("{:<12}{:10}{:10}{:12.3f}{:12.3f}{:12.3f}", calls.kind(), calls.count(),
                           calls.failed(), calls.median_seconds() * 1e3, calls.p99_seconds() * 1e3,
                           calls.longest_seconds() * 1e3));
  }
}

std::string line_for(const v1::ListResponse& entry) {
  return fmt::format(
      "{}: {}{}", entry.name(), to_string(spec_in(entry)),
      entry.mesh().empty() ? "" : fmt::format(" {} on {}", entry.layout(), entry.mesh()));
}

bool run_verb(const Connection& server, const Options& options) {
  const Runner runner = [&](const v1::Request& request) {
    try {
      return server.run(request);
    } catch (const Failure& failure) {
      return reply_for(failure);
    }
  };
  switch (options.verb) {
    case Options::Verb::run:
      return run_script(runner, options.script, options.keep_going);
    case Options::Verb::explain:
      return show_explanation(options, runner);
    case Options::Verb::get:
    case Options::Verb::set:
      run_command(server, options);
      return true;
    case Options::Verb::list:
      for (const v1::ListResponse& entry : server.list()) {
        print_line(options.json ? to_json(entry) : line_for(entry));
      }
      return true;
    case Options::Verb::statistics:
      options.json ? print_line(to_json(server.statistics()))
                   : print_statistics(server.statistics());
      return true;
    case Options::Verb::stop:
      options.json ? print_line(to_json(server.stop())) : print_stop_response(server.stop());
      return true;
    default:
      return run_checkpoint_command(runner, options);
  }
}

}  // namespace

bool run_remote(const Options& options) {
  try {
    return run_verb(Connection(ClientSettings(options)), options);
  } catch (const Failure& failure) {
    report(reply_for(failure), options);
    return false;
  }
}

}  // namespace shardex::detail
