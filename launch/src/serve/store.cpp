#include "launch/src/serve/store.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <fstream>

#include "dist/src/world/orders.h"
#include "dist/src/world/runtime.h"
#include "launch/src/cli/command.h"
#include "launch/src/requests/lines.h"
#include "launch/src/requests/messages.h"
#include "launch/src/serve/settings.h"
#include "mesh/src/fail.h"
#include "mesh/src/text.h"
#include "ops/src/analysis/expression/evaluate.h"
#include "ops/src/array/access.h"
#include "ops/src/array/warnings.h"
#include "ops/src/index/resolve.h"

namespace shardex::detail {
namespace {

// An order is its step, the number of its transfer, and its message.
constexpr std::size_t order_prefix_bytes = 1 + sizeof(std::int64_t);
constexpr std::size_t measures_a_rank = 6;

template <class Message>
Message parsed(std::string_view bytes) {
  Message message;
  message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()));
  return message;
}

// Collective.
void bind_arrays(BorrowedNames& names, const World& world,
                 const google::protobuf::RepeatedPtrField<v1::InlineArray>& arrays) {
  if (arrays.empty()) return;
  world.together("arrays", [&] {
    for (const v1::InlineArray& given : arrays) {
      const Array array = Array::empty(shape_in(given), parse_dtype(given.dtype()));
      given.data().copy(static_cast<char*>(array.data()), array.nbytes());
      names.bind(given.name(), Workspace::Entry(array.to(world.device())));
    }
  });
}

// For Executor::carry_out, which gives no name, though it wants a valid one.
v1::Request request_to_get(const v1::Request::Get& get) {
  v1::Request request;
  *request.mutable_get() = get;
  if (get.name().empty()) request.mutable_get()->set_name("result");
  return request;
}

// Like World::together, but without the last agreement, where all would wait for rank 0 to unpack.
void fetch_together(const World& world, const std::function<void()>& work) {
  Call::run(
      Runtime::of(world).calls(), "fetch", "", [&] { Meter::count_heap_of(work); },
      Call::End::open);
}

int ranks_on_my_node(const World& world) {
  const std::vector<int>& nodes = Runtime::of(world).nodes();
  return static_cast<int>(std::ranges::count(nodes, nodes[world.rank()]));
}

std::int64_t resident_bytes() {
  std::int64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * ::sysconf(_SC_PAGESIZE);
}

}  // namespace

Store::Store(const World& world, const Options& options)
    : world_(world),
      doorbell_(world),
      max_tensors_(options.service.max_tensors),
      max_transfers_(options.service.max_transfers),
      meter_(std::make_shared<Meter>(quota_of(options, ranks_on_my_node(world)))),
      metered_(meter_),
      executor_(world) {
  if (!options.mesh.empty()) mesh_ = parse_mesh(options.mesh);
  if (!options.service.state.empty()) state_.emplace(world, options);
  executor_.set_before_write([this](const Operand& view, const Index& index) {
    if (downloads_.empty()) return;
    Operand written = view;
    try {
      if (index.is_basic()) written = executor_.workspace().get(view, viewing(index, view.ndim()));
    } catch (const Error&) {
      return;  // Making a view is local, and the write is about to fail likewise.
    }
    for (auto& [number, download] : downloads_) {
      download.protect_from(*OperandAccess::array(written));
    }
  });
}

std::vector<std::string> Store::load(const Options& options) {
  Workspace& workspace = executor_.workspace();
  std::vector<std::string> notes;
  if (state_) {
    world_.together("serve", [&] { state_->load(workspace, executor_.origins(), mesh_); });
    notes.push_back(fmt::format("loaded {} from '{}'",
                                counted(std::ssize(workspace.entries()), "tensor"),
                                state_->folder()));
  }
  for (const v1::Request& request : loads_of(options)) {
    if (const v1::Request::Load& input = request.load(); workspace.find(input.name())) {
      notes.push_back(fmt::format("{} is that of the state, so '{}' was not loaded", input.name(),
                                  input.path()));
    } else {
      (void)run(request);
    }
  }
  return notes;
}

void Store::follow() {
  for (Step step = Step::run; step != Step::stop;) {
    doorbell_.wait();
    const std::string order = hand_out(world_, {});
    step = static_cast<Step>(order[0]);
    std::int64_t transfer = 0;
    std::memcpy(&transfer, &order[1], sizeof transfer);
    const HeldWarnings left_to_rank_0;
    perform(step, transfer, std::string_view(order).substr(order_prefix_bytes), nullptr);
    meter_->release_surplus(world_.device());
  }
}

StepResult Store::lead(Step step, std::int64_t transfer, const std::string& message,
                       std::string* data) {
  std::string order(order_prefix_bytes, static_cast<char>(step));
  std::memcpy(&order[1], &transfer, sizeof transfer);
  doorbell_.ring();
  (void)hand_out(world_, order + message);
  const HeldWarnings held;  // They are for the client, and not for the log.
  StepResult result = perform(step, transfer, message, data);
  for (const std::string& text : warning_texts(held.warnings())) result.reply.add_warnings(text);
  meter_->release_surplus(world_.device());
  return result;
}

StepResult Store::perform(Step step, std::int64_t transfer, std::string_view message,
                          std::string* data) {
  try {
    switch (step) {
      case Step::run:
        return {run(parsed<v1::Request>(message))};
      case Step::open_download:
        return {open_download(transfer, parsed<v1::FetchRequest>(message), data)};
      case Step::read:
        fetch_together(world_, [&] { read(transfer, data); });
        break;
      case Step::open_upload:
        open_upload(transfer, parsed<Header>(message));
        break;
      case Step::write:
        write(transfer, data);
        break;
      case Step::commit:
        return {commit(transfer, parsed<Header>(message))};
      case Step::open_inputs:
        open_inputs(transfer, parsed<Evaluation>(message));
        break;
      case Step::evaluate:
        return {evaluate(transfer, parsed<Evaluation>(message), data)};
      case Step::close:
        close(transfer);
        break;
      case Step::measure:
        measure();
        break;
      case Step::save_state:
        if (saves_state()) state_->save(executor_.workspace(), executor_.origins(), mesh_);
        break;
      case Step::stop:
        break;
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::timeout) throw;
    close(transfer);
    return {.error = error};
  }
  return {};
}

v1::Reply Store::run(const v1::Request& request) {
  if (request.has_get()) check_room_for_names("get", {request.get().name()});
  if (!request.has_load()) return executor_.attempt(request);
  check_room_for_names("load", {request.load().name()});
  v1::Request placed = request;
  if (trimmed(request.load().mesh()).empty() && !trimmed(request.load().layout()).empty()) {
    placed.mutable_load()->set_mesh(to_string(default_mesh(request.load().layout())));
  }
  return executor_.attempt(placed);
}

v1::Reply Store::open_download(std::int64_t transfer, const v1::FetchRequest& request,
                               std::string* data) {
  BorrowedNames names(executor_.workspace());
  bind_arrays(names, world_, request.arrays());
  if (request.with_costs()) {
    v1::Request::Get get;
    get.set_expr(request.expr());
    const Executor::Outcome got = executor_.carry_out(request_to_get(get));
    fetch_together(world_,
                   [&] { begin_download(transfer, got.entry.value, request.no_data(), data); });
    return got.reply;
  }
  v1::Reply reply;
  std::optional<Operand> value;
  world_.together("fetch", [&] {
    Meter::count_heap_of([&] {
      value = value_of(parse_expression(request.expr()), executor_.workspace());
      add_spec(reply, value->spec());
    });
  });
  fetch_together(world_, [&] { begin_download(transfer, *value, request.no_data(), data); });
  return reply;
}

void Store::begin_download(std::int64_t transfer, const Operand& value, bool no_data,
                           std::string* data) {
  if (no_data || element_count(value.shape()) == 0) return Runtime::of(world_).agree();
  check_room_for_transfer("fetch", value.spec());
  downloads_.try_emplace(transfer, world_, value);
  read(transfer, data);
}

void Store::read(std::int64_t transfer, std::string* data) {
  Download& download = downloads_.at(transfer);
  download.read(data);
  if (download.finished()) close(transfer);
}

template <class Message>
Spec Store::placed_spec(const Message& array) const {
  Spec spec = spec_in(array);
  if (trimmed(array.layout()).empty()) return spec;
  const Mesh mesh =
      trimmed(array.mesh()).empty() ? default_mesh(array.layout()) : parse_mesh(array.mesh());
  return {spec.dtype(), Layout(mesh, spec.shape(), parse_placements(array.layout()))};
}

void Store::open_upload(std::int64_t transfer, const Header& header) {
  if (!header.has_set()) check_room_for_names("upload", {header.name()});
  world_.together("upload", [&] {
    const Spec spec = placed_spec(header);
    check_room_for_transfer("upload", spec);
    uploads_[transfer].emplace_back(world_, spec);
  });
}

void Store::write(std::int64_t transfer, std::string* data) {
  world_.together("upload", [&] {
    std::ranges::find_if_not(uploads_.at(transfer), &Upload::is_full)->write(data);
  });
}

v1::Reply Store::commit(std::int64_t transfer, const Header& header) {
  const Workspace::Entry entry(uploads_.at(transfer)[0].value());
  close(transfer);
  if (header.has_set()) {
    BorrowedNames names(executor_.workspace());
    bind_arrays(names, world_, header.arrays());
    names.bind(header.name(), entry);
    v1::Request request;
    *request.mutable_set() = header.set();
    return executor_.attempt(request);
  }
  check_room_for_names("upload", {header.name()});
  executor_.workspace().assign(header.name(), entry);
  v1::Reply reply;
  add_spec(reply, entry.value.spec());
  return reply;
}

void Store::open_inputs(std::int64_t transfer, const Evaluation& call) {
  check_names_to_keep(call);
  world_.together("upload", [&] {
    std::vector<Upload> inputs;
    for (const auto& input : call.inputs()) {
      const Spec spec = placed_spec(input);
      check_room_for_transfer("upload", spec);
      inputs.emplace_back(world_, spec);
    }
    uploads_.emplace(transfer, std::move(inputs));
  });
}

v1::Reply Store::evaluate(std::int64_t transfer, const Evaluation& call, std::string* data) {
  Workspace& workspace = executor_.workspace();
  std::map<std::string, Workspace::Entry> inputs;
  for (int at = 0; const Upload& input : uploads_.at(transfer)) {
    inputs.emplace(call.inputs(at++).name(), input.value());
  }
  close(transfer);
  check_names_to_keep(call);  // Other calls have had turns since the inputs were opened.
  v1::Request request;
  if (call.has_get()) request = request_to_get(call.get());
  if (call.has_set()) *request.mutable_set() = call.set();
  Readers sent;
  if (std::ranges::any_of(call.inputs(), &v1::EvaluateRequest::Input::is_private)) {
    sent.add_private_file();
  }
  Executor::Outcome outcome = [&] {
    BorrowedNames names(workspace);
    for (const auto& [name, input] : inputs) names.bind(name, input);
    if (call.has_get()) return executor_.carry_out(request, sent);
    // After the write it would be too late to refuse.
    const std::string name = written_name(call.set().target());
    const std::optional<Operand> target = workspace.find(name);
    if (target && !call.no_data()) check_room_for_transfer("set", target->spec());
    return executor_.carry_out(request, inputs.contains(name) ? Readers() : sent);
  }();
  Readers readers = executor_.origins().readers_of_operands(request);
  outcome.reply.set_is_private(!readers.is_everyone());
  readers.add(sent);
  fetch_together(world_,
                 [&] { begin_download(transfer, outcome.entry.value, call.no_data(), data); });
  if (call.keep_inputs()) {
    for (const auto& [name, input] : inputs) {
      workspace.assign(name, input);
      executor_.origins().assign(name, {.readers = readers});
    }
  }
  if (!call.get().name().empty()) executor_.keep(request, outcome);
  return outcome.reply;
}

void Store::close(std::int64_t transfer) {
  downloads_.erase(transfer);
  uploads_.erase(transfer);
}

void Store::measure() {
  measures_ = world_.all_gather({meter_->used(), meter_->peak(), meter_->quota(), resident_bytes(),
                                 std::clock(), world_.bytes_sent().data});
}

v1::Statistics Store::statistics() {
  (void)lead(Step::measure);
  v1::Statistics statistics;
  for (std::size_t at = 0; at < measures_.size(); at += measures_a_rank) {
    v1::Statistics::Rank& rank = *statistics.add_ranks();
    rank.set_used_bytes(measures_[at]);
    rank.set_peak_bytes(measures_[at + 1]);
    rank.set_quota_bytes(measures_[at + 2]);
    rank.set_resident_bytes(measures_[at + 3]);
    rank.set_cpu_seconds(static_cast<double>(measures_[at + 4]) / CLOCKS_PER_SEC);
    statistics.set_bytes_moved(statistics.bytes_moved() + measures_[at + 5]);
  }
  statistics.set_tensors(std::ssize(executor_.workspace().entries()));
  statistics.set_open_transfers(std::ssize(downloads_) + std::ssize(uploads_));
  return statistics;
}

std::vector<v1::ListResponse> Store::listing() {
  std::vector<v1::ListResponse> entries;
  for (const auto& [name, entry] : executor_.workspace().entries()) {
    entries.emplace_back().set_name(name);
    add_spec(entries.back(), entry.value.spec());
  }
  return entries;
}

v1::StopResponse Store::stop_response() {
  v1::StopResponse response;
  const auto& entries = executor_.workspace().entries();
  if (saves_state()) {
    response.set_state(state_->folder());
    response.set_saved(std::ssize(entries));
    return response;
  }
  for (const auto& [name, entry] : entries) {
    if (!entry.is_saved) response.add_dropped(name);
  }
  return response;
}

void Store::check_room_for_names(std::string_view verb, const std::vector<std::string>& names) {
  const auto& entries = executor_.workspace().entries();
  const auto is_new = [&](const std::string& name) {
    return !entries.contains(std::string(trimmed(name)));
  };
  const std::size_t added = std::ranges::count_if(names, is_new);
  if (added == 0 || entries.size() + added <= max_tensors_) return;
  fail(ErrorKind::memory, verb, "the server has {} names, and its limit is {}; drop one",
       entries.size(), max_tensors_);
}

void Store::check_names_to_keep(const Evaluation& call) {
  const char* verb = call.has_get() ? "get" : "set";
  std::vector<std::string> names;
  if (!call.get().name().empty()) names.push_back(call.get().name());
  for (const auto& input : call.inputs()) {
    if (!call.keep_inputs()) break;
    if (executor_.workspace().find(input.name())) {
      throw Error(ErrorKind::value, verb,
                  fmt::format("cannot keep the input '{}', since the server has a tensor of that "
                              "name; choose another, or replace it with get --as",
                              input.name()),
                  std::errc::file_exists);
    }
    names.push_back(input.name());
  }
  check_room_for_names(verb, names);
}

// One that fits a chunk is over before any client can hold it up, so it needs no room.
void Store::check_room_for_transfer(std::string_view verb, const Spec& spec) const {
  if (downloads_.size() + uploads_.size() < max_transfers_ ||
      chunks_for_transfer(spec.shape(), spec.dtype()).count() <= 1) {
    return;
  }
  fail(ErrorKind::memory, verb,
       "the server has {} large transfers open, which is its limit; try again later",
       max_transfers_);
}

Mesh Store::default_mesh(const std::string& layout) const {
  const bool fits = mesh_ && parse_placements(layout).size() == mesh_->ndim();
  return fits ? *mesh_ : Runtime::of(world_).everyone();
}

}  // namespace shardex::detail
