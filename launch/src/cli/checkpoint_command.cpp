#include "launch/src/cli/checkpoint_command.h"

#include <algorithm>

#include "launch/src/cli/command.h"
#include "launch/src/cli/progress_bar.h"
#include "launch/src/requests/executor.h"
#include "launch/src/requests/lines.h"
#include "launch/src/requests/messages.h"
#include "launch/src/requests/request_json.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"

namespace shardex::detail {
namespace {

using Checkpoint = v1::Reply::Checkpoint;

template <class Request>
void fill_common(Request& request, const Options::Checkpoint& options) {
  request.set_source(options.source);
  request.set_path(options.path);
  request.set_memory(options.memory);
  request.set_prefix(options.prefix);
  request.set_dry_run(options.dry_run);
  request.set_no_verify(options.no_verify);
  request.set_no_sync(options.no_sync);
}

std::vector<v1::Request> requests_of(const Options& options) {
  std::vector<v1::Request> requests;
  const Options::Checkpoint& checkpoint = options.checkpoint;
  if (options.verb == Options::Verb::split) {
    v1::Request::Split& split = *requests.emplace_back().mutable_split();
    fill_common(split, checkpoint);
    split.set_ranks(checkpoint.ranks);
    split.set_rules(checkpoint.rules);
    split.set_config(checkpoint.config);
  } else if (options.verb == Options::Verb::merge) {
    v1::Request::Merge& merge = *requests.emplace_back().mutable_merge();
    fill_common(merge, checkpoint);
    merge.set_file_size(checkpoint.file_size);
    merge.set_format(checkpoint.format);
  }
  for (const std::string& path : options.inputs) {
    v1::Request::Info& info = *requests.emplace_back().mutable_info();
    info.set_path(path);
    info.set_verify(checkpoint.verify);
    if (!options.dtypes.empty()) info.set_dtype(options.dtypes.back());
  }
  return requests;
}

// Text from a file must not steer the terminal.
std::string printable(const std::string& text) {
  const std::string quoted = shown(text);
  return quoted.substr(1, quoted.size() - 2);
}

std::string headline(const std::string& path, const Checkpoint& checkpoint) {
  std::int64_t bytes = 0;
  for (const Checkpoint::File& file : checkpoint.files()) bytes += file.bytes();
  const bool is_split = checkpoint.kind() == Checkpoint::SPLIT;
  return fmt::format("{}: {} in {}, {}", path, counted(checkpoint.tensors_size(), "tensor"),
                     counted(checkpoint.files_size(), is_split ? "piece" : "file"),
                     readable_bytes(bytes));
}

std::string layouts_of(const Checkpoint::Tensor& tensor) {
  const auto& layouts = tensor.layouts();
  if (layouts.size() > 1 &&
      std::count(layouts.begin(), layouts.end(), layouts[0]) == layouts.size()) {
    return fmt::format("{} x {}", layouts.size(), layouts[0]);
  }
  return join(layouts, " + ", [](const std::string& layout) { return layout; });
}

void print_skipped(const Checkpoint& checkpoint) {
  constexpr int most_shown = 8;
  const auto& names = checkpoint.skipped();
  if (names.empty()) return;
  const std::vector<std::string> some(names.begin(),
                                      names.begin() + std::min(names.size(), most_shown));
  print_line(fmt::format(
      "skipped, since they are not tensors: {}{}", join(some, ", ", printable),
      names.size() > most_shown ? fmt::format(" and {} more", names.size() - most_shown) : ""));
}

void print_contents(const Checkpoint& checkpoint) {
  const auto spec = [](const Checkpoint::Tensor& tensor) {
    return tensor.dtype() + to_string(shape_in(tensor));
  };
  std::size_t name_width = 0;
  std::size_t spec_width = 0;
  for (const Checkpoint::Tensor& tensor : checkpoint.tensors()) {
    name_width = std::max(name_width, printable(tensor.name()).size());
    spec_width = std::max(spec_width, spec(tensor).size());
  }
  for (const Checkpoint::Tensor& tensor : checkpoint.tensors()) {
    std::string line = fmt::format("  {:<{}}  {:<{}}  {}", printable(tensor.name()), name_width,
                                   spec(tensor), spec_width, layouts_of(tensor));
    print_line(line.erase(line.find_last_not_of(' ') + 1));
  }
  for (const Checkpoint::File& file : checkpoint.files()) {
    if (checkpoint.kind() == Checkpoint::SAFETENSORS) break;
    print_line(fmt::format("file {}: {}", printable(file.name()), readable_bytes(file.bytes())));
  }
  for (const auto& [key, value] :
       Metadata(checkpoint.metadata().begin(), checkpoint.metadata().end())) {
    print_line(fmt::format("metadata {}: {}", printable(key), printable(value)));
  }
  print_skipped(checkpoint);
}

void print_listing(const v1::Request::Info& request, const v1::Reply& reply) {
  if (reply.has_checkpoint()) {
    print_line(headline(request.path(), reply.checkpoint()));
    print_contents(reply.checkpoint());
  } else {
    const Spec spec = spec_in(reply);
    print_line(fmt::format("{}: {}, {}", request.path(), to_string(spec),
                           readable_bytes(element_count(spec.shape()) * item_size(spec.dtype()))));
  }
  if (!request.verify()) return;
  print_line(reply.checkpoint().verified()
                 ? "All checksums are right."
                 : "Headers and sizes are right. It has no checksums to verify.");
}

// A user's rules replicate what they do not match, which may be an oversight.
void print_replicated(const v1::Request::Split& request, const Checkpoint& checkpoint) {
  if (request.rules().empty() || request.rules() == "auto" ||
      shipped_rules().contains(request.rules()) || checkpoint.replicated().empty()) {
    return;
  }
  print_line(fmt::format("The rules replicated {}, whole in every piece:",
                         counted(checkpoint.replicated_size(), "tensor")));
  for (const std::string& name : checkpoint.replicated()) print_line("  " + printable(name));
}

bool print_reply(const v1::Request& request, const v1::Reply& reply, const Options& options) {
  const Options::Checkpoint& checkpoint = options.checkpoint;
  if (reply.has_error()) {
    report(reply, options);
  } else if (options.json) {
    print_line(to_json(reply));
  } else if (request.has_info()) {
    print_listing(request.info(), reply);
  } else if (checkpoint.dry_run) {
    print_line("Would write " + headline(checkpoint.path, reply.checkpoint()));
    print_contents(reply.checkpoint());
  } else {
    print_line(fmt::format("Wrote {}, in {:.2f} s", headline(checkpoint.path, reply.checkpoint()),
                           reply.seconds()));
    print_replicated(request.split(), reply.checkpoint());
    print_skipped(reply.checkpoint());
  }
  return !reply.has_error();
}

}  // namespace

bool run_checkpoint_command(const Runner& runner, const Options& options) {
  bool succeeded = true;
  for (const v1::Request& request : requests_of(options)) {
    succeeded &= print_reply(request, runner(request), options);
  }
  return succeeded;
}

bool show_info(const Options& options) {
  const Runner look = [](const v1::Request& request) {
    try {
      return listing_of(request.info());
    } catch (const Error& error) {
      return error_reply(error);
    }
  };
  return run_checkpoint_command(look, options);
}

bool show_rules(const Options& options) {
  if (options.checkpoint.rules.empty()) {
    for (const auto& [name, text] : shipped_rules()) print_line(name);
    return true;
  }
  const auto found = shipped_rules().find(options.checkpoint.rules);
  if (found == shipped_rules().end()) {
    fail(ErrorKind::value, "rules", "got '{:.80}'; expected one of {}", options.checkpoint.rules,
         join(shipped_rules(), ", ", [](const auto& rules) { return rules.first; }));
  }
  print_line(trimmed(found->second));
  return true;
}

bool run_checkpoint_command(const World& world, const Options& options) {
  ProgressBar bar;
  Executor executor(world);
  if (options.checkpoint.progress && world.rank() == 0) {
    executor.set_progress([&](const Progress& progress) { bar.show(progress); });
  }
  bool succeeded = true;
  for (const v1::Request& request : requests_of(options)) {
    const v1::Reply reply = executor.run(request);
    bar.erase();
    if (world.rank() == 0) succeeded &= print_reply(request, reply, options);
  }
  return succeeded;
}

}  // namespace shardex::detail
