#include "launch/src/serve/remote.h"

#include "dist/src/checkpoint/loading.h"
#include "dist/src/files/tensor_output.h"
#include "launch/src/checkpoint_command.h"
#include "launch/src/command.h"
#include "launch/src/explain_command.h"
#include "launch/src/lines.h"
#include "launch/src/messages.h"
#include "launch/src/request_json.h"
#include "launch/src/script.h"
#include "launch/src/serve/connection.h"
#include "launch/src/serve/failure.h"
#include "launch/src/serve/transfers.h"
#include "mesh/src/fail.h"
#include "ops/src/explain/report.h"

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

// Adds the file to `readers`.
void upload_file(const Connection& server, const v1::Request::Load& load, Readers& readers) {
  require_one_file(load.path());
  const LoadOptions options = options_in(load);
  CatalogReader reader(open_catalog(load.path(), options.dtype));
  const StoredTensor& tensor = loadable(reader.catalog(), options);
  verify_locally(reader, tensor);
  readers.add(readers_of(reader.catalog()));
  const Selection whole("load", tensor, std::nullopt);
  v1::UploadRequest::Header header;
  header.set_name(load.name());
  header.set_dtype(to_string(whole.dtype()));
  header.mutable_shape()->Add(whole.shape().begin(), whole.shape().end());
  header.set_mesh(load.mesh());
  header.set_layout(load.layout());
  const Chunks chunks = chunks_for_transfer(whole.shape(), whole.dtype());
  std::int64_t number = 0;
  server.upload(header, [&](std::string& data) {
    if (number == chunks.count()) return false;
    const Box box = chunks[number++];
    data.resize(product(box.shape) * item_size(whole.dtype()));
    whole.read(reader, box, Array::wrap(data.data(), box.shape, whole.dtype()));
    // Without its last chunk, the server keeps nothing of the upload.
    if (number == chunks.count()) reader.check_unchanged();
    return true;
  });
}

// Without a path, only the header is asked for. The file appears once it is whole.
v1::Reply fetch_to_file(const Connection& server, const std::string& expression,
                        const v1::Request::Save& save, const Readers& readers) {
  const std::string& path = save.path();
  v1::FetchRequest request;
  request.set_expr(expression);
  request.set_with_costs(true);
  request.set_no_data(path.empty());
  std::optional<TensorOutput> output;
  v1::Reply header;
  std::int64_t written = 0;
  server.fetch(request, [&](const v1::FetchResponse& response) {
    if (response.has_header()) header = response.header();
    if (path.empty()) return;
    if (!output) output.emplace(path, save.tensor(), spec_in(header), Output::new_token(), readers);
    const std::string& data = response.data();
    output->file().write(output->stored().offset + written, data.data(), std::ssize(data));
    written += std::ssize(data);
  });
  if (output) {
    output->close();
    output->commit();
  }
  return header;
}

// The verbs get and set. Their files are on this machine, and other names are the server's.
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
  v1::Reply outcome;
  Readers readers;
  for (v1::Request request : command.requests()) {
    if (request.has_load()) {
      upload_file(server, request.load(), readers);
    } else if (request.has_set()) {
      outcome = server.run(request);
    } else if (request.has_get() && kept.empty()) {
      outcome = fetch_to_file(server, request.get().expr(), save, readers);
      break;
    } else if (request.has_get()) {
      request.mutable_get()->set_name(kept);
      outcome = server.run(request);
    } else if (!options.output.empty()) {
      fetch_to_file(server, kept.empty() ? request.save().name() : kept, save, readers);
    }
  }
  command.print(outcome);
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
      server.stop();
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
    report(reply_for(failure), options.json);
    return false;
  }
}

}  // namespace shardex::detail
