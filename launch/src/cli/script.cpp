#include "launch/src/cli/script.h"

#include <fmt/core.h>

#include <algorithm>

#include "dist/src/world/runtime.h"
#include "launch/src/cli/ranks.h"
#include "launch/src/requests/executor.h"
#include "launch/src/requests/lines.h"
#include "launch/src/requests/messages.h"
#include "launch/src/requests/request_json.h"

namespace shardex::detail {
namespace {

// Rank 0 sends the others this mark and then a request. An empty text means the end.
constexpr char request_mark = '>';

// Rank 0 may wait for its next line for any time, so the others have no time-out.
std::string share_order(const World& world, const std::string& order) {
  Runtime& runtime = Runtime::of(world);
  return Call::run(runtime.calls(), "run", "",
                   [&] { return broadcast(runtime.communicator(), order, Patience::endless); });
}

void follow(const World& world) {
  Executor executor(world);
  v1::Request request;
  for (std::string order; !(order = share_order(world, {})).empty();) {
    if (!request.ParseFromString(order.substr(1))) request.Clear();
    (void)executor.run(request);
  }
}

}  // namespace

bool run_script(const Runner& runner, const std::string& path, bool keep_going) {
  LineReader lines(path);
  bool succeeded = true;
  bool replied = false;
  while (succeeded || keep_going) {
    const std::optional<std::string> line = lines.next();
    if (!line) break;
    std::optional<v1::Request> request;
    v1::Reply reply;
    try {
      request = parse_request(*line);
      if (!request) continue;
    } catch (const Error& error) {
      reply = error_reply(error);
    }
    if (request) reply = runner(*request);
    if (reply.has_error()) {
      succeeded = false;
      reply.mutable_error()->mutable_message()->insert(0, fmt::format("line {}: ", lines.number()));
    }
    print_line(to_json(reply));
    replied = true;
  }
  if (!replied && path != "-") fmt::print(stderr, "shardex: '{}' holds no requests\n", path);
  return succeeded;
}

int ranks_for_script(const std::string& path) {
  LineReader lines(path);
  int ranks = 1;
  while (const std::optional<std::string> line = lines.next()) {
    try {
      const v1::Request request = parse_request(*line).value_or(v1::Request());
      const std::string& mesh = mesh_in(request);
      if (!mesh.empty()) ranks = std::max(ranks, ranks_for(parse_mesh(mesh)));
    } catch (const Error&) {
      continue;  // It is reported when its turn comes.
    }
  }
  return ranks;
}

bool run_script(const World& world, const std::string& path, bool keep_going) {
  if (world.rank() != 0) {
    follow(world);
    return true;
  }
  Executor executor(world);
  const Runner lead = [&](const v1::Request& request) {
    share_order(world, request_mark + request.SerializeAsString());
    return executor.run(request);
  };
  bool succeeded = false;
  try {
    succeeded = run_script(lead, path, keep_going);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::timeout) share_order(world, {});
    throw;
  }
  share_order(world, {});
  return succeeded;
}

}  // namespace shardex::detail
