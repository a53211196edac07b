#include "launch/src/requests/executor.h"

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <optional>

#include "dist/src/io/sourced.h"
#include "launch/src/requests/explain.h"
#include "launch/src/requests/lines.h"
#include "launch/src/requests/messages.h"
#include "mesh/src/fail.h"
#include "mesh/src/split.h"
#include "ops/src/analysis/expression/evaluate.h"
#include "ops/src/analysis/expression/literal.h"
#include "ops/src/array/access.h"
#include "ops/src/array/meter.h"
#include "ops/src/index/indexed_copies.h"

namespace shardex::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Entry = Workspace::Entry;

std::string_view verb_of(const v1::Request& request) {
  const auto* field = v1::Request::descriptor()->FindFieldByNumber(request.verb_case());
  if (field == nullptr) {
    fail(ErrorKind::value, "request",
         "got no verb; expected load, get, set, explain, describe, save, drop, split, merge or "
         "info");
  }
  return field->name();
}

std::string new_name(std::string_view verb, const std::string& text) {
  const std::string_view name = trimmed(required(verb, "name", text));
  check_name(verb, name);
  return std::string(name);
}

Mesh all_ranks(const World& world) { return Mesh({Mesh::Dim{"", world.size()}}); }

Workspace::FileTensor file_tensor(const std::string& path, const std::string& tensor) {
  std::error_code ignored;
  return {std::filesystem::weakly_canonical(std::filesystem::absolute(path), ignored), tensor};
}

void add_shards(v1::Reply& reply, const Spec& spec, const World& world) {
  const Layout layout = layout_or_replicated(world, spec);
  for (int rank = 0; rank < world.size(); ++rank) {
    for (const Box& box : layout.boxes(rank)) {
      v1::Reply::Shard& shard = *reply.add_shards();
      shard.set_rank(rank);
      shard.mutable_offset()->Add(box.offset.begin(), box.offset.end());
      shard.mutable_shape()->Add(box.shape.begin(), box.shape.end());
    }
  }
}

Operator update_in(const v1::Request::Set& request) {
  const std::size_t sign = std::string_view("+-*/").find(request.update());
  if (request.update().size() != 1 || sign == std::string::npos || request.accumulate()) {
    fail(ErrorKind::value, "set",
         "got the update '{:.40}'; expected +, -, * or /, without accumulate", request.update());
  }
  return static_cast<Operator>(static_cast<int>(Operator::add) + sign);
}

// As Python does it: what is no view is read, changed and written back.
template <class Data>
void update_through(Operator op, const Data& view, const Index& index, const Operand& value) {
  const Data part = view[index.is_basic() ? viewing(index, view.ndim()) : index];
  const Data own = is_element(*OperandAccess::array(Operand(part))) ? part[ellipsis] : part;
  update(op, own, value, false);
  if (!index.is_basic()) view.set(index, own);
}

void add_costs(v1::Reply& reply, const World& world, BytesSent before, Clock::time_point start) {
  const std::chrono::nanoseconds took = Clock::now() - start;
  const BytesSent after = world.bytes_sent();
  const std::vector<std::int64_t> all =
      world.all_gather({after.data - before.data, after.control - before.control, took.count()});
  for (std::size_t at = 0; at < all.size(); at += 3) {
    reply.set_bytes_moved(reply.bytes_moved() + all[at]);
    reply.set_control_bytes(reply.control_bytes() + all[at + 1]);
    reply.set_seconds(std::max(reply.seconds(), static_cast<double>(all[at + 2]) / 1e9));
  }
}

}  // namespace

Layout layout_or_replicated(const World& world, const Spec& spec) {
  return spec.layout() ? *spec.layout() : Layout(all_ranks(world), spec.shape());
}

v1::Reply Executor::run(const v1::Request& request) {
  try {
    return attempt(request);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::timeout) throw;
    return error_reply(error);
  }
}

v1::Reply Executor::attempt(const v1::Request& request) {
  if (request.has_explain()) return explain(request.explain());
  if (is_checkpoint_request(request)) {
    const BytesSent before = world_.bytes_sent();
    const Clock::time_point start = Clock::now();
    v1::Reply reply;
    together(verb_of(request), [&] { reply = run_checkpoint_request(world_, request, progress_); });
    add_costs(reply, world_, before, start);
    return reply;
  }
  Outcome outcome = carry_out(request);
  // Names change only now, when the request is known to have succeeded on every rank.
  if (request.has_load() || request.has_get()) keep(request, outcome);
  if (request.has_save()) workspace_.note_overwritten(outcome.stored);
  if (request.has_load() || request.has_save()) workspace_.note_saved(outcome.name, outcome.stored);
  if (request.has_drop()) {
    workspace_.erase(outcome.name);
    origins_.note(request, outcome.name, {});
  }
  return std::move(outcome.reply);
}

void Executor::keep(v1::Request request, const Outcome& outcome) {
  workspace_.assign(outcome.name, outcome.entry);
  // The name may have picked the tensor, to which a save must go back.
  if (request.has_load()) request.mutable_load()->set_tensor(outcome.stored.tensor);
  origins_.note(request, outcome.name, outcome.readers);
}

Executor::Outcome Executor::carry_out(const v1::Request& request, const Readers& inputs) {
  const BytesSent before = world_.bytes_sent();
  const Clock::time_point start = Clock::now();
  std::optional<Outcome> outcome;
  together(verb_of(request), [&] {
    outcome = perform(request);
    outcome->readers.add(inputs);
    world_.device().synchronize();
  });
  if (request.has_set()) {
    workspace_.note_written(outcome->entry);
    origins_.note(request, outcome->name, inputs);
  }
  const Spec& spec = outcome->entry.value.spec();
  add_costs(outcome->reply, world_, before, start);
  add_spec(outcome->reply, spec);
  if (request.has_describe()) add_shards(outcome->reply, spec, world_);
  return std::move(*outcome);
}

void Executor::together(std::string_view verb, const std::function<void()>& work) const {
  world_.together(verb, [&] { Meter::count_heap_of(work); });
}

v1::Reply Executor::explain(const v1::Request::Explain& request) const {
  v1::Reply reply;
  together("explain",
           [&] { reply = explain_request(request, workspace_.specs(), all_ranks(world_)); });
  return reply;
}

Executor::Outcome Executor::perform(const v1::Request& request) const {
  if (request.has_load()) return load(request.load());
  if (request.has_get()) return get(request.get());
  if (request.has_set()) return set(request.set());
  if (request.has_save()) return save(request.save());
  if (request.has_drop()) return existing("drop", request.drop().name());
  return existing("describe", request.describe().name());
}

Executor::Outcome Executor::existing(std::string_view verb, const std::string& name) const {
  const std::string plain(trimmed(required(verb, "name", name)));
  return {plain, workspace_.at(verb, plain)};
}

Executor::Outcome Executor::load(const v1::Request::Load& request) const {
  const std::string name = new_name("load", request.name());
  const std::string& path = required("load", "path", request.path());
  const std::optional<Mesh> mesh = parse_if_given(request.mesh(), parse_mesh);
  const std::optional<Placements> placements = parse_if_given(request.layout(), parse_placements);
  LoadOptions options = options_in(request);
  if (const auto index = parse_if_given(request.index(), parse_subscript)) {
    options.index = index_of(*index, workspace_);
  }
  Readers readers;
  Operand value = placements ? Operand(load_tensor(world_, path, mesh ? *mesh : all_ranks(world_),
                                                   *placements, options, &readers))
                             : Operand(load_array(world_, path, options, &readers));
  return {.name = name,
          .entry = Entry(value),
          .stored = file_tensor(path, options.tensor.value_or("")),
          .readers = std::move(readers)};
}

Executor::Outcome Executor::get(const v1::Request::Get& request) const {
  const std::string name = new_name("get", request.name());
  const Expression expression = parse_expression(required("get", "expr", request.expr()));
  std::optional<Mesh> mesh = parse_if_given(request.mesh(), parse_mesh);
  std::optional<Placements> placements = parse_if_given(request.layout(), parse_placements);

  Entry entry = workspace_.evaluate(expression);
  Operand& x = entry.value;
  if (!is_tensor(x)) x = local_array("get", x).to(world_.device());
  // Under a name an element is a 0-D array, which can be written.
  if (is_element(*OperandAccess::array(x))) x = workspace_.get(x, ellipsis);
  if (!mesh && !placements) return {name, entry};
  if (!mesh) mesh = is_tensor(x) ? x.spec().layout()->mesh() : all_ranks(world_);
  if (!placements) {
    // Sizes belong to the old mesh.
    placements = is_tensor(x) ? kinds_of(*x.spec().layout()) : Placements(mesh->ndim());
  }
  if (is_tensor(x)) return {name, Entry(tensor_of(x).reshard(*mesh, *placements))};
  return {name, Entry(distribute(world_, local_array("get", x), *mesh, *placements))};
}

Executor::Outcome Executor::set(const v1::Request::Set& request) const {
  const Expression left = parse_expression(required("set", "target", request.target()));
  const Expression right = parse_expression(required("set", "value", request.value()));
  const Operand value = value_of(right, workspace_);
  const Target target = target_of(left, workspace_);
  if (!request.accumulate() && request.update().empty())
    check_list_fits(right.root, target.view.spec(), target.index);
  if (before_write_) before_write_(target.view, target.index);
  const auto write = [&](const auto& view) {
    if (!request.update().empty()) {
      update_through(update_in(request), view, target.index, value);
    } else if (request.accumulate()) {
      view.accumulate(target.index, value);
    } else {
      view.set(target.index, value);
    }
  };
  if (is_tensor(target.view)) {
    write(tensor_of(target.view));
  } else {
    write(local_array("set", target.view));
  }
  return existing("set", target.name);
}

Executor::Outcome Executor::save(const v1::Request::Save& request) const {
  Outcome subject = existing("save", request.name());
  const Operand& value = subject.entry.value;
  const std::string& path = required("save", "path", request.path());
  const SaveOptions options{origins_.tensor_name(request, subject.name)};
  const Readers readers = origins_.of(subject.name).readers;
  if (is_tensor(value)) {
    save_tensor(tensor_of(value), path, options, &readers);
  } else {
    save_array(world_, local_array("save", value), path, options, &readers);
  }
  subject.stored = file_tensor(path, options.tensor);
  return subject;
}

}  // namespace shardex::detail
