#include "launch/src/cli/command.h"

#include <algorithm>
#include <filesystem>

#include "dist/src/io/local_files.h"
#include "launch/src/cli/ranks.h"
#include "launch/src/requests/executor.h"
#include "launch/src/requests/lines.h"
#include "launch/src/requests/messages.h"
#include "launch/src/requests/pushdown.h"
#include "launch/src/requests/request_json.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "ops/src/analysis/expression/tree.h"

namespace shardex::detail {
namespace {

bool is_layout(std::string_view text) {
  try {
    (void)parse_placements(text);
    return true;
  } catch (const Error&) {
    return false;
  }
}

// A path may hold colons itself, so what exists decides.
void split_source(const std::string& source, v1::Request::Load& load) {
  load.set_path(source);
  const std::size_t colon = source.rfind(':');
  std::error_code unreadable;
  if (colon == std::string::npos || std::filesystem::exists(source, unreadable)) return;
  const std::string path = source.substr(0, colon);
  const std::string layout = source.substr(colon + 1);
  if (is_layout(layout) || path.ends_with(".npy") || path.ends_with(".safetensors") ||
      std::filesystem::exists(path, unreadable)) {
    load.set_path(path);
    load.set_layout(to_string(parse_placements(layout)));
  }
}

std::string whereabouts(const Options& options) {
  const std::string& kept = options.service.keep_as;
  if (kept.empty() && options.output.empty() && options.verb == Options::Verb::set) {
    return "on the server";
  }
  if (kept.empty()) {
    return options.output.empty() ? "nothing; -o FILE saves the result" : options.output;
  }
  return fmt::format("{}{}as {} on the server", options.output,
                     options.output.empty() ? "" : ", and ", kept);
}

std::string summary(const v1::Reply& reply, const Options& options) {
  const std::string layout = reply.mesh().empty()
                                 ? "a local array"
                                 : fmt::format("{} on mesh {}", reply.layout(), reply.mesh());
  return fmt::format(
      "result  {}{}\nlayout  {}\nmoved   {} of data, {} of masks, positions and counts\n"
      "time    {:.3f} ms\nsaved   {}",
      reply.dtype(), to_string(shape_in(reply)), layout, readable_bytes(reply.bytes_moved()),
      readable_bytes(reply.control_bytes()), reply.seconds() * 1e3, whereabouts(options));
}

}  // namespace

Binding split_binding(const std::string& text, std::string_view form) {
  const std::size_t sign = text.find('=');
  const std::string_view name = trimmed(std::string_view(text).substr(0, sign));
  if (sign == std::string::npos || !is_one_word(name)) {
    fail(ErrorKind::value, "input", "got '{}'; expected {}", text, form);
  }
  return {std::string(name), text.substr(sign + 1)};
}

std::string under_verb(std::string_view text, const Options& options) {
  const std::size_t end = text.find("] ");
  if (!text.starts_with('[') || end == std::string_view::npos) return std::string(text);
  return fmt::format("[{}{}", options.verb_name, text.substr(end));
}

void report(v1::Reply failure, const Options& options) {
  failure.mutable_error()->set_message(under_verb(failure.error().message(), options));
  if (options.json) {
    print_line(to_json(failure));
  } else {
    fmt::print(stderr, "shardex: {}\n", failure.error().message());
  }
}

Command::Command(const Options& options) : options_(options), requests_(loads_of(options)) {
  std::string result = "result";
  if (options.verb == Options::Verb::get) {
    // A result that is saved over an input takes its place, and so its name in the file.
    const std::string first = written_name(options.expression);
    for (const v1::Request& request : requests_) {
      const v1::Request::Load& load = request.load();
      if (load.name() == first && overwrites(options.output, load.path())) result = first;
    }
    v1::Request::Get get;
    get.set_name(result);
    get.set_expr(options.expression);
    get.set_mesh(options.to_mesh);
    if (!options.to_layout.empty()) {
      get.set_layout(to_string(parse_placements(options.to_layout)));
      if (options.to_mesh.empty()) get.set_mesh(options.mesh);
    }
    // An input is uploaded whole.
    if (!options.service.connect) push_index_down(requests_, get);
    *requests_.emplace_back().mutable_get() = get;
  } else {
    const Assignment assignment = parse_assignment(options.expression);
    v1::Request::Set& set = *requests_.emplace_back().mutable_set();
    set.set_target(assignment.target);
    set.set_value(assignment.value);
    set.set_accumulate(assignment.accumulate);
    set.set_update(assignment.update);
    result = written_name(assignment.target);
  }
  if (options.output.empty() && options.verb == Options::Verb::get) return;
  check_save_path(options.output);  // Before the work, and also for a file of a server's client.
  v1::Request::Save& save = *requests_.emplace_back().mutable_save();
  save.set_name(result);
  save.set_path(options.output);
  for (const v1::Request& request : requests_) {
    if (request.load().name() == result) save.set_tensor(request.load().tensor());
  }
}

std::vector<v1::Request> loads_of(const Options& options) {
  std::vector<v1::Request> requests;
  const auto loading = [&](const std::string& name) {
    return std::find_if(requests.begin(), requests.end(),
                        [&](const v1::Request& request) { return request.load().name() == name; });
  };
  for (const std::string& input : options.inputs) {
    const Binding binding =
        split_binding(input, "NAME=FILE or NAME=FILE:LAYOUT, such as x=act.npy:S0,S1");
    if (loading(binding.name) != requests.end()) {
      fail(ErrorKind::value, "input", "got '{}' twice; expected distinct names", binding.name);
    }
    v1::Request::Load& load = *requests.emplace_back().mutable_load();
    load.set_name(binding.name);
    load.set_mesh(options.mesh);
    split_source(binding.value, load);
  }
  // The load that `--dtype x=...` or `--tensor x=...` is about.
  const auto load_for = [&](std::string_view option, const Binding& binding) {
    const auto request = loading(binding.name);
    if (request == requests.end()) {
      fail(ErrorKind::value, "input", "got {} {}={}, but no input of that name", option,
           binding.name, binding.value);
    }
    return request->mutable_load();
  };
  for (const std::string& dtype : options.dtypes) {
    const Binding binding = split_binding(dtype, "--dtype NAME=DTYPE, such as x=bfloat16");
    load_for("--dtype", binding)->set_dtype(to_string(parse_dtype(binding.value)));
  }
  for (const std::string& tensor : options.tensors) {
    const Binding binding = split_binding(tensor, "--tensor NAME=TENSOR, such as x=wte.weight");
    load_for("--tensor", binding)->set_tensor(binding.value);
  }
  return requests;
}

int Command::ranks() const {
  int ranks = 1;
  for (const v1::Request& request : requests_) {
    const std::string& mesh = mesh_in(request);
    const std::string& layout =
        request.has_load() ? request.load().layout() : request.get().layout();
    if (!mesh.empty()) {
      ranks = std::max(ranks, ranks_for(parse_mesh(mesh)));
    } else if (!layout.empty()) {
      fail(ErrorKind::value, "input",
           "got the layout {} and no mesh; add one, such as --mesh 4 or --mesh 2x2", layout);
    }
  }
  return ranks;
}

bool Command::run(const World& world) const {
  Executor executor(world);
  v1::Reply outcome;
  for (const v1::Request& request : requests_) {
    const v1::Reply reply = executor.run(request);
    if (reply.has_error()) {
      if (world.rank() == 0) report(reply, options_);
      return false;
    }
    if (request.has_get() || request.has_set()) outcome = reply;
  }
  if (world.rank() == 0) print(outcome);
  return true;
}

void Command::print(const v1::Reply& outcome) const {
  print_line(options_.json ? to_json(outcome) : summary(outcome, options_));
}

}  // namespace shardex::detail
