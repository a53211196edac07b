#include "dist/src/world/runtime.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cstdlib>
#include <map>
#include <set>

#include "dist/src/comm/process.h"
#include "mesh/src/fail.h"
#include "ops/src/array/backend.h"

namespace shardex::detail {
namespace {

// `otherwise` for no text, and 0 for text that is not a number.
template <class T>
T number_in(std::string_view text, T otherwise) {
  if (text.empty()) return otherwise;
  const char* end = text.data() + text.size();
  T number = otherwise;
  return std::from_chars(text.data(), end, number).ptr == end ? number : 0;
}

constexpr double default_timeout = 600;
/// Mapping memory has a fixed cost, which less data would not repay unless the staging is tiny.
constexpr std::int64_t least_pulled_bytes = 4 << 20;

double timeout_of(const WorldOptions& options) {
  return options.timeout ? options.timeout->count()
                         : number_in(environment("SHARDEX_TIMEOUT"), default_timeout);
}

void check_timeout(const WorldOptions& options) {
  if (timeout_of(options) > 0) return;
  fail(ErrorKind::value, "world", "got the time-out '{}'; expected a positive number of seconds",
       options.timeout ? fmt::format("{}", timeout_of(options))
                       : std::string(environment("SHARDEX_TIMEOUT")));
}

CheckLevel check_level_of(const WorldOptions& options) {
  if (options.check_level) return *options.check_level;
  const std::string_view text = environment("SHARDEX_CHECK_LEVEL");
  if (text == "data") return CheckLevel::data;
  if (text.empty() || text == "calls") return CheckLevel::calls;
  fail(ErrorKind::value, "world", "SHARDEX_CHECK_LEVEL is '{}'; expected calls or data", text);
}

int ranks_per_node(const WorldOptions& options) {
  const std::string_view text = environment("SHARDEX_RANKS_PER_NODE");
  const int count = options.ranks_per_node.value_or(number_in(text, INT_MAX));
  if (count < 1) {
    fail(ErrorKind::value, "world", "got '{}' ranks per node; expected a positive integer",
         options.ranks_per_node ? std::to_string(count) : std::string(text));
  }
  return count;
}

GpuTransport transport_of(const WorldOptions& options) {
  if (options.gpu_transport) return *options.gpu_transport;
  const std::string_view text = environment("SHARDEX_GPU_TRANSPORT");
  if (text == "nccl") return GpuTransport::nccl;
  if (text == "staged") return GpuTransport::staged;
  if (text == "peer") return GpuTransport::peer;
  if (text.empty() || text == "automatic") return GpuTransport::automatic;
  fail(ErrorKind::value, "world",
       "SHARDEX_GPU_TRANSPORT is '{}'; expected automatic, nccl, staged or peer", text);
}

// A forked child must not free the connections and streams that its parent goes on using.
void delete_runtime(Runtime* runtime) {
  if (runtime != nullptr && !runtime->communicator().is_inherited()) delete runtime;
}

}  // namespace

// The count of handles comes first: failing to allocate it later would leave the others behind.
World Runtime::make(std::unique_ptr<Fabric> fabric, const WorldOptions& options) {
  using Owner = std::unique_ptr<Runtime, void (*)(Runtime*)>;
  const auto owner = std::make_shared<Owner>(nullptr, delete_runtime);
  owner->reset(new Runtime(std::move(fabric), options));
  return handle({owner, owner->get()});
}

// A rank with a bad option joins the others all the same, to tell them of it.
Runtime::Runtime(std::unique_ptr<Fabric> fabric, const WorldOptions& options)
    : communicator_(std::move(fabric),
                    timeout_of(options) > 0 ? timeout_of(options) : default_timeout) {
  const bool on_gpu = options.device == DeviceKind::cuda;
  collective("world", on_gpu ? "GPUs" : "CPUs", [&] {
    check_timeout(options);
    for (const auto& [bytes, kind] :
         {std::pair{options.staging_bytes, ""}, {options.gpu_staging_bytes, "GPU "}}) {
      if (bytes < 1)
        fail(ErrorKind::value, "world", "got {} {}staging bytes; expected 1 or more", bytes, kind);
    }
    agreement().arrays().reserve();
    everyone_ = Mesh{{"", size()}};
    const bool checks_data = check_level_of(options) == CheckLevel::data;
    calls_.compares_replicas =
        agreement().reach({.step = "level", .limit = checks_data ? 0 : 1}) == 0;
    const NodePlace node = survey_node(communicator_);
    set_cpu_threads(communicator_.fabric().allows_threads() ? node.cores : 1);
    const int group = node.local_rank / ranks_per_node(options);
    std::map<std::pair<std::int64_t, std::int64_t>, int> leaders;
    const std::vector<std::int64_t> places = all_gather({node.leader, group});
    for (int rank = 0; rank < size(); ++rank) {
      const std::pair place(places[2 * std::size_t(rank)], places[2 * std::size_t(rank) + 1]);
      nodes_.push_back(leaders.try_emplace(place, rank).first->second);
    }
    host_ = {Device(), make_node_transport(communicator_, nodes_, options.staging_bytes / 4),
             options.staging_bytes};
    if (on_gpu) start_gpu(options, node);
  });
}

void Runtime::start_gpu(const WorldOptions& options, const NodePlace& node) {
  const GpuTransport wanted = transport_of(options);
  agreement().note("transport", std::to_string(static_cast<int>(wanted)));
  const int ordinal = options.gpu.value_or(node.local_rank % std::max(Device::cuda_count(), 1));
  calls_.device = Device::cuda(ordinal, options.stream);

  std::vector<std::int64_t> id{0, 0, node.leader};
  cuda_device_id(ordinal).copy(reinterpret_cast<char*>(id.data()), 2 * sizeof(std::int64_t));
  const std::vector<std::int64_t> ids = all_gather(id);
  std::set<std::vector<std::int64_t>> gpus;
  for (auto at = ids.begin(); at != ids.end(); at += std::ssize(id)) {
    gpus.emplace(at, at + std::ssize(id));
  }
  const bool shared = gpus.size() < nodes_.size();

  bool nccl = wanted == GpuTransport::nccl;
  if (nccl || (wanted != GpuTransport::staged && !shared && size() > 1)) {
    const std::string problem = load_nccl();
    if (nccl && !problem.empty()) {
      fail(ErrorKind::device, "world", "NCCL was asked for, but {}", problem);
    }
    const std::vector<std::int64_t> loaded = all_gather({problem.empty() ? 1 : 0});
    nccl = std::count(loaded.begin(), loaded.end(), 0) == 0;
    if (!nccl && !problem.empty() && node.local_rank == 0) {
      fmt::print(stderr, "shardex: GPU data will be staged, since {}\n", problem);
    }
  }
  agree();
  if (nccl) {
    gpu_ = {device(), make_nccl_transport(communicator_, device(), shared),
            options.gpu_staging_bytes};
  } else if (wanted == GpuTransport::staged) {
    gpu_ = {device(), make_staged_transport(communicator_, device()), options.staging_bytes};
  } else {
    gpu_ = {device(), make_window_transport(communicator_, device(), nodes_, options.staging_bytes),
            options.staging_bytes};
  }
  // Pulling makes the host wait, so it takes the place of NCCL only on request.
  if (wanted == GpuTransport::peer || (wanted == GpuTransport::automatic && !nccl)) {
    for (int other = 0; other < size(); ++other) {
      gpu_->pulls_with.push_back(other != rank() && nodes_[other] == nodes_[rank()]);
    }
    const std::int64_t least = std::min(options.staging_bytes / 4, least_pulled_bytes);
    gpu_->least_pulled_bytes = agreement().reach({.step = "pulls", .limit = least});
  }
}

}  // namespace shardex::detail
