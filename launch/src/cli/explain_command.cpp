#include "launch/src/cli/explain_command.h"

#include <filesystem>

#include "dist/src/io/local_files.h"
#include "launch/src/cli/command.h"
#include "launch/src/requests/explain.h"
#include "launch/src/requests/lines.h"
#include "launch/src/requests/messages.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "shardex/files.h"

namespace shardex::detail {
namespace {

// What follows NAME= on the command line. A file, as `get` takes it, gives its dtype and shape.
std::string spec_text(const std::string& source) {
  std::error_code unreadable;
  const bool all_path = std::filesystem::exists(source, unreadable);
  const std::string path = all_path ? source : source.substr(0, source.rfind(':'));
  if (!path.ends_with(".npy") && !std::filesystem::is_regular_file(path, unreadable)) return source;
  return to_string(info(path)) + source.substr(path.size());
}

v1::Request::Explain request_for(const Options& options) {
  v1::Request::Explain request;
  request.set_expr(options.expression);
  for (const std::string& input : options.inputs) {
    const Binding binding =
        split_binding(input, "NAME=DTYPE[SHAPE]:LAYOUT, such as x=float32[8,4096]:S0,S1");
    if (request.inputs().count(binding.name) > 0) {
      fail(ErrorKind::value, "input", "got '{}' twice; expected distinct names", binding.name);
    }
    (*request.mutable_inputs())[binding.name] = spec_text(binding.value);
  }
  request.set_input_mesh(options.mesh);
  request.set_layout(options.to_layout);
  // As for the verb `get`, --to is on --mesh unless --to-mesh says otherwise.
  request.set_mesh(options.to_mesh.empty() && !options.to_layout.empty() ? options.mesh
                                                                         : options.to_mesh);
  request.set_facts(join(options.facts, ", ", [](const std::string& fact) { return fact; }));
  request.set_ranks_per_node(options.ranks_per_node);
  request.set_text(!options.json);
  request.set_svg(!options.svg.empty());
  return request;
}

}  // namespace

bool show_explanation(const Options& options, const Runner& server) {
  v1::Reply reply;
  try {
    v1::Request request;
    *request.mutable_explain() = request_for(options);
    reply = server ? server(request) : explain_request(request.explain(), {}, std::nullopt);
    if (reply.has_error()) {
      report(reply, options);
      return false;
    }
    if (options.svg == "-") {
      print_line(trimmed(reply.explanation().svg()));
      return true;
    }
    if (!options.svg.empty()) write_text(options.svg, reply.explanation().svg());
  } catch (const Error& error) {
    report(error_reply(error), options);
    return false;
  }
  reply.mutable_explanation()->clear_svg();
  print_line(options.json ? to_json(reply) : std::string(trimmed(reply.explanation().text())));
  return true;
}

}  // namespace shardex::detail
