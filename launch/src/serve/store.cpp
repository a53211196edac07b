#include "launch/src/serve/store.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <fstream>

#include "dist/src/orders.h"
#include "dist/src/runtime.h"
#include "launch/src/lines.h"
#include "launch/src/messages.h"
#include "launch/src/serve/settings.h"
#include "mesh/src/fail.h"
#include "ops/src/access.h"
#include "ops/src/expression/evaluate.h"
#include "ops/src/resolve.h"
#include "ops/src/warnings.h"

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

// Names that hold for one call. What they hide comes back at the end.
class BorrowedNames {
 public:
  explicit BorrowedNames(Workspace& workspace) : workspace_(workspace) {}
  BorrowedNames(const BorrowedNames&) = delete;
  BorrowedNames& operator=(const BorrowedNames&) = delete;
  ~BorrowedNames() {
    for (const auto& [name, value] : hidden_) {
      if (value) {
        workspace_.assign(name, *value);
      } else {
        workspace_.erase(name);
      }
    }
  }

  void borrow(const std::string& name) { hidden_.emplace(name, workspace_.find(name)); }

  void bind(const std::string& name, const Operand& value) {
    borrow(name);
    workspace_.assign(name, value);
  }

  // Collective.
  void bind(const World& world, const google::protobuf::RepeatedPtrField<v1::InlineArray>& arrays) {
    if (arrays.empty()) return;
    world.together("arrays", [&] {
      for (const v1::InlineArray& given : arrays) {
        const Array array = Array::empty(shape_in(given), parse_dtype(given.dtype()));
        given.data().copy(static_cast<char*>(array.data()), array.nbytes());
        bind(given.name(), array.to(world.device()));
      }
    });
  }

 private:
  Workspace& workspace_;
  std::map<std::string, std::optional<Operand>> hidden_;
};

// `World::together` without its closing agreement, for which every rank would wait on rank 0 to
// unpack. So `work` must have an agreement of its own, and nothing that can fail after the last.
void fetch_together(const World& world, const std::function<void()>& work) {
  Runtime& runtime = Runtime::of(world);
  runtime.communicator().set_operation("fetch");
  runtime.agreement().open();
  try {
    runtime.agreement().note("fetch", "");
    work();
  } catch (...) {
    runtime.agreement().share_current_exception();
  }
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

void Store::follow() {
  for (Step step = Step::run; step != Step::stop;) {
    doorbell_.wait();
    const std::string order = hand_out(world_, {});
    step = static_cast<Step>(order[0]);
    std::int64_t transfer = 0;
    std::memcpy(&transfer, &order[1], sizeof transfer);
    const HeldWarnings left_to_rank_0;
    perform(step, transfer, std::string_view(order).substr(order_prefix_bytes), nullptr);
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
        world_.together("upload", [&] { uploads_.at(transfer).write(data); });
        break;
      case Step::commit:
        return {commit(transfer, parsed<Header>(message))};
      case Step::close:
        close(transfer);
        break;
      case Step::measure:
        measure();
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
  if (request.has_get()) check_room_for_name("get", request.get().name());
  if (!request.has_load()) return executor_.attempt(request);
  check_room_for_name("load", request.load().name());
  v1::Request placed = request;
  if (trimmed(request.load().mesh()).empty() && !trimmed(request.load().layout()).empty()) {
    placed.mutable_load()->set_mesh(to_string(default_mesh(request.load().layout())));
  }
  return executor_.attempt(placed);
}

v1::Reply Store::open_download(std::int64_t transfer, const v1::FetchRequest& request,
                               std::string* data) {
  BorrowedNames names(executor_.workspace());
  names.bind(world_, request.arrays());
  v1::Reply reply;
  std::string expression = request.expr();
  if (request.with_costs()) {
    v1::Request get;
    get.mutable_get()->set_expr(std::exchange(expression, "fetched"));
    get.mutable_get()->set_name(expression);
    names.borrow(expression);
    reply = executor_.attempt(get);
  }
  fetch_together(world_, [&] {
    const Operand value = value_of(parse_expression(expression), executor_.workspace());
    if (!request.with_costs()) add_facts(reply, value.spec());
    if (request.no_data() || element_count(value.shape()) == 0) return Runtime::of(world_).agree();
    check_room_for_transfer("fetch", value.spec());
    downloads_.try_emplace(transfer, world_, value);
    read(transfer, data);
  });
  return reply;
}

void Store::read(std::int64_t transfer, std::string* data) {
  Download& download = downloads_.at(transfer);
  download.read(data);
  if (download.finished()) close(transfer);
}

void Store::open_upload(std::int64_t transfer, const Header& header) {
  if (!header.has_set()) check_room_for_name("upload", header.name());
  world_.together("upload", [&] {
    Spec spec = spec_in(header);
    if (!trimmed(header.layout()).empty()) {
      const Mesh mesh = trimmed(header.mesh()).empty() ? default_mesh(header.layout())
                                                       : parse_mesh(header.mesh());
      spec = Spec(spec.dtype(), Layout(mesh, spec.shape(), parse_placements(header.layout())));
    }
    check_room_for_transfer("upload", spec);
    uploads_.try_emplace(transfer, world_, spec);
  });
}

v1::Reply Store::commit(std::int64_t transfer, const Header& header) {
  const Operand value = uploads_.at(transfer).value();
  close(transfer);
  if (header.has_set()) {
    BorrowedNames names(executor_.workspace());
    names.bind(world_, header.arrays());
    names.bind(header.name(), value);
    v1::Request request;
    *request.mutable_set() = header.set();
    return executor_.attempt(request);
  }
  check_room_for_name("upload", header.name());
  executor_.workspace().assign(header.name(), value);
  v1::Reply reply;
  add_facts(reply, value.spec());
  return reply;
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
  statistics.set_tensors(std::ssize(executor_.workspace().values()));
  statistics.set_open_transfers(std::ssize(downloads_) + std::ssize(uploads_));
  return statistics;
}

std::vector<v1::ListResponse> Store::listing() {
  std::vector<v1::ListResponse> entries;
  for (const auto& [name, value] : executor_.workspace().values()) {
    entries.emplace_back().set_name(name);
    add_facts(entries.back(), value.spec());
  }
  return entries;
}

void Store::check_room_for_name(std::string_view verb, const std::string& name) {
  const auto& values = executor_.workspace().values();
  if (values.size() < max_tensors_ || values.contains(std::string(trimmed(name)))) return;
  fail(ErrorKind::memory, verb, "the server has {} names, which is its limit; drop one",
       values.size());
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
