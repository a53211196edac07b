// A mixture-of-experts layer. Dispatch is a write through two index arrays, and combine is a read
// through the same two. Runs on any number of ranks. Each checks its own tokens and its traffic.
#include <shardex/shardex.h>

#include <iostream>
#include <vector>

namespace sx = shardex;

namespace {

constexpr std::int64_t experts_per_rank = 2, width = 4;
// How many of one rank's tokens an expert takes. Those past it skip the layer.
constexpr std::int64_t quota = 3;

struct Routing {
  std::vector<std::int64_t> expert;
  std::vector<std::int64_t> slot;  // In the expert's inbox, or -1.
};

// Stands for a learned router, and favours expert 0.
Routing route(const sx::World& world, const sx::Box& tokens) {
  std::vector<std::int64_t> taken(experts_per_rank * world.size());
  Routing routing;
  for (std::int64_t at = 0; at < tokens.shape[0]; ++at) {
    const std::int64_t expert = at % 2 == 0 ? 0 : (tokens.offset[0] + at / 2) % std::ssize(taken);
    routing.expert.push_back(expert);
    routing.slot.push_back(taken[expert] < quota ? world.rank() * quota + taken[expert]++ : -1);
  }
  return routing;
}

// Stands for an expert's network.
float expert_output(std::int64_t expert, float input) {
  return input * static_cast<float>(expert + 2) + 1;
}

sx::Array run_experts(const sx::Array& inboxes, const sx::Box& box) {
  std::vector<float> values = inboxes.to_vector<float>();
  for (std::int64_t at = 0; at < inboxes.size(); ++at) {
    values[at] = expert_output(box.offset[0] + at / (box.shape[1] * width), values[at]);
  }
  return sx::Array::from(values).reshape(box.shape);
}

bool run(const sx::World& world) {
  const std::int64_t ranks = world.size();
  const sx::Mesh mesh({{"ep", world.size()}});
  const sx::Placements split = {sx::Shard(0)};
  const sx::Tensor tokens =
      sx::arange(world, sx::Layout(mesh, {12 * ranks - 1, width}, split), sx::DType::float32);
  const Routing routing = route(world, *tokens.box());
  const sx::Tensor expert = sx::from_local(world, sx::Array::from(routing.expert), mesh, split);
  const sx::Tensor slot = sx::from_local(world, sx::Array::from(routing.slot), mesh, split);
  const std::int64_t sent_before = world.bytes_sent().data;

  // Dispatch. Masking the tokens leaves them where they are, and the write sends each one once.
  const sx::Tensor routed = slot >= 0;
  const sx::Index places = {expert[routed], slot[routed]};
  const sx::Layout by_expert(mesh, {experts_per_rank * ranks, quota * ranks, width}, split);
  const sx::Tensor inboxes = sx::zeros(world, by_expert, sx::DType::float32);
  inboxes.set(places, tokens[routed]);
  const std::int64_t dispatched = world.bytes_sent().data - sent_before;

  const sx::Tensor outboxes = sx::local_map(inboxes, run_experts);

  // Combine. The read is placed like its index, so each token returns to the rank that sent it.
  const sx::Tensor output = tokens.reshard(split);
  output.set(routed, outboxes[places]);

  std::vector<float> expected = tokens.local().to_vector<float>();
  std::int64_t leaving = 0;
  for (std::int64_t at = 0; at < std::ssize(expected); ++at) {
    if (routing.slot[at / width] < 0) continue;
    const std::int64_t chosen = routing.expert[at / width];
    expected[at] = expert_output(chosen, expected[at]);
    if (chosen / experts_per_rank != world.rank()) leaving += sizeof(float);
  }
  if (world.rank() == 0) {
    std::cout << "tokens   " << tokens << "\ninboxes  " << inboxes << "\nRank 0 dispatched "
              << dispatched << " of its " << tokens.local().nbytes() << " bytes.\n";
  }
  return output.local().to_vector<float>() == expected && dispatched == leaving;
}

}  // namespace

int main() try {
  if (run(sx::World())) return 0;
  std::cerr << "The result is wrong.\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
