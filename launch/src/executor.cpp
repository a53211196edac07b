#include "launch/src/executor.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "launch/src/explain.h"
#include "launch/src/lines.h"
#include "launch/src/messages.h"
#include "mesh/src/fail.h"
#include "mesh/src/split.h"
#include "ops/src/access.h"
#include "ops/src/expression/evaluate.h"
#include "ops/src/expression/literal.h"
#include "shardex/files.h"

namespace shardex::detail {
namespace {

using Clock = std::chrono::steady_clock;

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
  if (!is_free_name(name)) {
    fail(ErrorKind::value, verb,
         "got the name '{:.80}'; expected letters, digits and '_', starting with no digit, and "
         "not a word of expressions such as None, True, inf, nan or np",
         name);
  }
  return std::string(name);
}

Mesh all_ranks(const World& world) { return Mesh({Mesh::Dim{"", world.size()}}); }

void add_shards(v1::Reply& reply, const Spec& spec, const World& world) {
  const Layout layout = spec.layout() ? *spec.layout() : Layout(all_ranks(world), spec.shape());
  for (int rank = 0; rank < world.size(); ++rank) {
    const std::optional<Box> box = layout.box(rank);
    if (!box) continue;
    v1::Reply::Shard& shard = *reply.add_shards();
    shard.set_rank(rank);
    shard.mutable_offset()->Add(box->offset.begin(), box->offset.end());
    shard.mutable_shape()->Add(box->shape.begin(), box->shape.end());
  }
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
  const BytesSent before = world_.bytes_sent();
  const Clock::time_point start = Clock::now();
  if (is_checkpoint_request(request)) {
    v1::Reply reply;
    world_.together(verb_of(request),
                    [&] { reply = run_checkpoint_request(world_, request, progress_); });
    add_costs(reply, world_, before, start);
    return reply;
  }
  std::optional<Subject> subject;
  world_.together(verb_of(request), [&] {
    subject = perform(request);
    world_.device().synchronize();
  });
  v1::Reply reply;
  add_costs(reply, world_, before, start);
  add_facts(reply, subject->value.spec());
  if (request.has_describe()) add_shards(reply, subject->value.spec(), world_);
  // Names change only now, when the request is known to have succeeded on every rank.
  if (request.has_load() || request.has_get()) workspace_.assign(subject->name, subject->value);
  if (request.has_drop()) workspace_.erase(subject->name);
  return reply;
}

v1::Reply Executor::explain(const v1::Request::Explain& request) const {
  v1::Reply reply;
  world_.together("explain",
                  [&] { reply = explain_request(request, workspace_.specs(), all_ranks(world_)); });
  return reply;
}

Executor::Subject Executor::perform(const v1::Request& request) const {
  if (request.has_load()) return load(request.load());
  if (request.has_get()) return get(request.get());
  if (request.has_set()) return set(request.set());
  if (request.has_save()) return save(request.save());
  if (request.has_drop()) return existing("drop", request.drop().name());
  return existing("describe", request.describe().name());
}

Executor::Subject Executor::existing(std::string_view verb, const std::string& name) const {
  const std::string plain(trimmed(required(verb, "name", name)));
  return {plain, workspace_.at(verb, plain)};
}

Executor::Subject Executor::load(const v1::Request::Load& request) const {
  const std::string name = new_name("load", request.name());
  const std::string& path = required("load", "path", request.path());
  const std::optional<Mesh> mesh = parse_if_given(request.mesh(), parse_mesh);
  const std::optional<Placements> placements = parse_if_given(request.layout(), parse_placements);
  LoadOptions options = options_in(request);
  if (const auto index = parse_if_given(request.index(), parse_subscript)) {
    options.index = index_of(*index, workspace_);
  }
  if (!placements) return {name, shardex::load(world_, path, options)};
  return {name,
          shardex::load(world_, path, mesh ? *mesh : all_ranks(world_), *placements, options)};
}

Executor::Subject Executor::get(const v1::Request::Get& request) const {
  const std::string name = new_name("get", request.name());
  const Expression expression = parse_expression(required("get", "expr", request.expr()));
  std::optional<Mesh> mesh = parse_if_given(request.mesh(), parse_mesh);
  std::optional<Placements> placements = parse_if_given(request.layout(), parse_placements);

  Operand x = value_of(expression, workspace_);
  if (!is_tensor(x)) x = local_array("get", x).to(world_.device());
  if (!mesh && !placements) return {name, x};
  if (!mesh) mesh = is_tensor(x) ? x.spec().layout()->mesh() : all_ranks(world_);
  if (!placements) {
    // Sizes belong to the old mesh.
    placements = is_tensor(x) ? kinds_of(*x.spec().layout()) : Placements(mesh->ndim());
  }
  if (is_tensor(x)) return {name, tensor_of(x).reshard(*mesh, *placements)};
  return {name, distribute(world_, local_array("get", x), *mesh, *placements)};
}

Executor::Subject Executor::set(const v1::Request::Set& request) const {
  const Expression left = parse_expression(required("set", "target", request.target()));
  const Expression right = parse_expression(required("set", "value", request.value()));
  const Operand value = value_of(right, workspace_);
  const Target target = target_of(left, workspace_);
  if (!request.accumulate()) check_list_fits(right.root, target.view.spec(), target.index);
  if (before_write_) before_write_(target.view, target.index);
  const auto write = [&](const auto& view) {
    if (request.accumulate()) {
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

Executor::Subject Executor::save(const v1::Request::Save& request) const {
  Subject subject = existing("save", request.name());
  const std::string& path = required("save", "path", request.path());
  const SaveOptions options{request.tensor().empty() ? subject.name : request.tensor()};
  if (is_tensor(subject.value)) {
    shardex::save(tensor_of(subject.value), path, options);
  } else {
    shardex::save(world_, local_array("save", subject.value), path, options);
  }
  return subject;
}

}  // namespace shardex::detail
