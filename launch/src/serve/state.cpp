#include "launch/src/serve/state.h"

#include <google/protobuf/util/json_util.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "dist/src/io/files/paths.h"
#include "dist/src/io/files/root.h"
#include "dist/src/tensor/tensor_access.h"
#include "launch/src/requests/executor.h"
#include "launch/src/requests/messages.h"
#include "launch/src/requests/request_json.h"
#include "launch/src/serve/stored.h"
#include "launch/src/serve/token.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "ops/src/analysis/expression/tree.h"
#include "ops/src/array/access.h"
#include "ops/src/array/meter.h"
#include "ops/src/index/indexed_copies.h"
#include "shardex/checkpoint.h"
#include "shardex/v1/state.pb.h"

namespace shardex::detail {
namespace {

constexpr const char* state_key = "shardex.state";
constexpr const char* folder_name = "shardex-state";
constexpr const char* lock_name = ".lock";

// Nothing before the first save has been committed.
std::optional<v1::State> state_in(const std::string& folder) {
  const auto is_leftover = [](const std::string& name) {
    return name.starts_with('.') && name != ".shardex-committed";
  };
  if (!is_folder(folder) || std::ranges::all_of(names_in(folder), is_leftover)) return std::nullopt;
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  v1::State state;
  const std::string text = checkpoint_info(folder).metadata[state_key];
  if (!google::protobuf::util::JsonStringToMessage(text, &state, options).ok() ||
      state.ranks() < 1) {
    cannot(Access::read, folder, "it is not the state of a server; give --state another folder");
  }
  return state;
}

// A cp or a chmod may have let others read the state, and a save would keep those permissions.
void close_to_others(const std::string& folder) {
  namespace fs = std::filesystem;
  const auto withhold = [](const std::string& path) {
    std::error_code error;
    if (!fs::exists(fs::symlink_status(path, error)) || fs::is_symlink(path, error)) return;
    fs::permissions(path, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove,
                    error);
    if (!error) return;
    cannot(Access::write, path, "it cannot be closed to other users; use a folder of your own");
  };
  if (!is_folder(folder)) return;
  withhold(path_in(folder, "."));
  for (const std::string& name : names_in(folder)) withhold(path_in(folder, name));
}

// The value of an expression on the name "base".
Workspace::Entry derived(const Workspace::Entry& base, const std::string& expression) {
  Workspace own;
  own.assign("base", base);
  Workspace::Entry entry = own.evaluate(parse_expression(expression));
  entry.is_saved = true;
  return entry;
}

void add_origin(v1::State::Name& name, const Origins::Origin& origin) {
  name.set_path(origin.path);
  name.set_tensor(origin.tensor);
  for (const auto& [folder, permissions] : origin.readers.barriers()) {
    v1::State::Barrier& barrier = *name.add_barriers();
    barrier.set_folder(folder);
    barrier.set_owner(permissions.owner);
    barrier.set_group(permissions.group);
    barrier.set_mode(permissions.mode);
    barrier.set_acl(permissions.acl);
  }
}

Origins::Origin origin_in(const v1::State::Name& name) {
  Origins::Origin origin{name.path(), name.tensor()};
  for (const v1::State::Barrier& one : name.barriers()) {
    origin.readers.add({one.folder(), {one.owner(), one.group(), one.mode(), one.acl()}});
  }
  return origin;
}

// The entries that share memory, with one that is all of it first.
using Sharers = std::vector<const std::pair<const std::string, Workspace::Entry>*>;

// In order of their first names, which is the same on every rank.
std::vector<Sharers> sharers_in(const Workspace& workspace) {
  std::vector<Sharers> groups;
  std::map<const Spec*, std::size_t> places;
  for (const auto& named : workspace.entries()) {
    const auto [place, is_new] = places.try_emplace(named.second.base.get(), groups.size());
    if (is_new) groups.emplace_back();
    Sharers& group = groups[place->second];
    group.insert(named.second.view ? group.end() : group.begin(), &named);
  }
  return groups;
}

// A reshape or a broadcast is made again at the start.
const Operand& stored_value(const Workspace::Entry& entry) {
  return entry.source ? *entry.source : entry.value;
}

Operand as_read_only(const Operand& x) {
  const Array memory = ArrayAccess::with_copy_kind(*OperandAccess::array(x), CopyKind::reshaped);
  return is_tensor(x) ? Operand(with_memory(tensor_of(x), memory)) : memory;
}

void add_base(const World& world, const Sharers& group, v1::State::Base& base, TensorSet& set) {
  const Workspace::Entry& first = group[0]->second;
  const bool is_alone = group.size() == 1;
  const bool is_whole = is_alone || !first.view;
  add_spec(base, is_whole ? stored_value(first).spec() : *first.base);
  base.set_read_only(is_read_only(*OperandAccess::array(stored_value(first))));
  for (const auto* named : group) {
    const auto& [name, entry] = *named;
    v1::State::Name& stored = *base.add_names();
    stored.set_name(name);
    stored.mutable_steps()->Add(entry.steps.begin(), entry.steps.end());
    if (entry.view && !is_alone) {
      const auto [index, axes] = SpelledView::of(*entry.view, entry.base->ndim());
      stored.set_index(index);
      stored.mutable_axes()->Add(axes.begin(), axes.end());
    }
    if (named == group[0] || !is_whole) {
      set.tensors.emplace(stored_name(name), stored_form(world, stored_value(entry)));
    }
  }
}

// The layout of a saved tensor on a server with other ranks. S0,S1 on 2x2 stays S0,S1 on 2x3. On a
// mesh with another number of dimensions it becomes S0 over all ranks.
Layout placed_anew(const World& world, const std::optional<Mesh>& mesh, const Shape& shape,
                   Placements placements) {
  for (Placement& placement : placements) {
    const auto* shard = std::get_if<Shard>(&placement);
    placement = shard != nullptr ? Placement(Shard(shard->axis)) : Replicate{};
  }
  if (mesh && mesh->ndim() == placements.size()) return {*mesh, shape, placements};
  std::erase(placements, Placement(Replicate{}));
  placements.resize(1);
  return {Runtime::of(world).everyone(), shape, placements};
}

bool is_stored_whole(const v1::State::Base& base) {
  return !base.names().empty() && base.names(0).index().empty();
}

}  // namespace

std::string state_folder(const Options& options) {
  std::filesystem::path given = std::filesystem::absolute(options.service.state);
  while (given.has_relative_path() && (!given.has_filename() || given.filename() == ".")) {
    given = given.parent_path();
  }
  // The log names the inner folder, so that is what some will pass.
  return given.filename() == folder_name ? given : given / folder_name;
}

State::State(const World& world, const Options& options)
    : world_(world), folder_(state_folder(options)), is_writable_(is_written_by(options)) {
  if (world.rank() != 0 || !is_writable_) return;
  if (!make_private_folder(folder_)) cannot(Access::write, folder_);
  lock_.reset(std::fopen(path_in(folder_, lock_name).c_str(), "ae"));
  if (!lock_ || ::access(folder_.c_str(), W_OK) != 0) cannot(Access::write, folder_);
  // Some file systems have no locks, which is no reason to fail.
  if (::flock(::fileno(lock_.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail(ErrorKind::file, "--state",
         "another server is using '{}'; wait until it has stopped, or give another folder",
         options.service.state);
  }
  close_to_others(folder_);
}

std::optional<int> State::ranks_of(const Options& options) {
  if (options.service.state.empty()) return std::nullopt;
  const std::optional<v1::State> state = state_in(state_folder(options));
  return state ? std::optional(state->ranks()) : std::nullopt;
}

void State::load(Workspace& workspace, Origins& origins, std::optional<Mesh>& mesh) const {
  if (is_writable_ && !is_folder(folder_)) {
    cannot(Access::write, folder_, "the ranks do not all see it; use a shared file system");
  }
  const std::optional<v1::State> state = state_in(folder_);
  if (!state) return;
  const std::optional<Mesh> saved_mesh = parse_if_given(state->mesh(), parse_mesh);
  if (!mesh && state->ranks() == world_.size()) mesh = saved_mesh;
  const bool is_as_before = state->ranks() == world_.size() && mesh == saved_mesh;

  const auto name_views = [&](const v1::State::Base& base, const Operand& whole) {
    const Workspace::Entry all_of_it(whole);
    for (const v1::State::Name& name : base.names()) {
      const SpelledView view{name.index(), {name.axes().begin(), name.axes().end()}};
      workspace.assign(name.name(), derived(all_of_it, view.expression()));
      origins.assign(name.name(), origin_in(name));
    }
  };
  std::map<std::string, Spec> wanted;
  for (const v1::State::Base& base : state->bases()) {
    Spec spec = spec_in(base);
    if (!base.layout().empty()) {
      const Placements placements = parse_placements(base.layout());
      spec = Spec(spec.dtype(), is_as_before
                                    ? Layout(parse_mesh(base.mesh()), spec.shape(), placements)
                                    : placed_anew(world_, mesh, spec.shape(), placements));
    }
    if (is_stored_whole(base)) {
      wanted.emplace(base.names(0).name(), spec);
      continue;
    }
    name_views(base, spec.layout() ? Operand(zeros(world_, *spec.layout(), spec.dtype()))
                                   : Array::zeros(spec.shape(), spec.dtype(), world_.device()));
    for (const v1::State::Name& name : base.names()) {
      wanted.emplace(name.name(), workspace.at("load", name.name()).value.spec());
    }
  }
  const std::map<std::string, Operand> values = load_stored(world_, folder_, wanted);
  for (const v1::State::Base& base : state->bases()) {
    if (is_stored_whole(base)) {
      name_views(base, values.at(base.names(0).name()));
    } else {
      for (const v1::State::Name& name : base.names()) {
        const Operand& view = workspace.at("load", name.name()).value;
        is_tensor(view) ? tensor_of(view).set(ellipsis, values.at(name.name()))
                        : local_array("load", view).set(ellipsis, values.at(name.name()));
      }
    }
    for (const v1::State::Name& name : base.names()) {
      Workspace::Entry entry = workspace.at("load", name.name());
      if (base.read_only()) entry.value = as_read_only(entry.value);
      for (const std::string& step : name.steps()) entry = derived(entry, step);
      workspace.assign(name.name(), entry);
    }
  }
}

void State::save(const Workspace& workspace, const Origins& origins,
                 const std::optional<Mesh>& mesh) {
  const Meter::Scope unmetered(nullptr);  // A full server must be able to stop.
  const auto write = [&] {
    v1::State state;
    state.set_ranks(world_.size());
    if (mesh) state.set_mesh(to_string(*mesh));
    TensorSet set;
    for (const Sharers& group : sharers_in(workspace)) {
      v1::State::Base& base = *state.add_bases();
      add_base(world_, group, base, set);
      for (v1::State::Name& name : *base.mutable_names()) add_origin(name, origins.of(name.name()));
    }
    // With a file for each rank, permissions may differ. Rank 0 is as strict as any.
    set.metadata[state_key] = Runtime::of(world_).broadcast(to_json(state));
    // Some of the tensors may have come from files that other users cannot read.
    mode_t mask = ::umask(S_IRWXG | S_IRWXO);
    const auto restore = [](const mode_t* before) { ::umask(*before); };
    const std::unique_ptr<mode_t, decltype(restore)> private_files(&mask, restore);
    if (world_.rank() == 0) close_to_others(folder_);
    save_checkpoint(world_, set, folder_);
  };
  world_.together("save", [&] { without_confinement(write); });
  lock_.reset();
}

std::string to_words(const v1::StopResponse& stop_response) {
  if (!stop_response.state().empty()) {
    return fmt::format("saved {} in '{}'", counted(stop_response.saved(), "tensor"),
                       stop_response.state());
  }
  if (stop_response.dropped().empty()) return {};
  return fmt::format(
      "dropped {} with changes that no file has: {}; serve --state FOLDER keeps them",
      counted(stop_response.dropped_size(), "tensor"),
      join(stop_response.dropped(), ", ", std::identity()));
}

}  // namespace shardex::detail
