// Updating a key cache in place, with sequences split over "dp" and heads over "tp"; a value cache
// is the same. Runs on any number of ranks, and compares the cache with one kept by plain loops.
#include <shardex/shardex.h>

#include <iostream>
#include <vector>

namespace sx = shardex;

namespace {

constexpr std::int64_t sequences = 4, heads = 6, capacity = 10, width = 2;
constexpr std::int64_t prompt = 5, steps = 3;

// What the cache should hold for a sequence whose own prompt had `length` tokens.
void append_expected(std::int64_t sequence, std::int64_t length, std::vector<float>& cache) {
  for (std::int64_t at = 0; at < heads * capacity * width; ++at) {
    const std::int64_t head = sequence * heads + at / (capacity * width);
    const std::int64_t position = at / width % capacity;
    std::int64_t key = 0;
    if (position < length) {
      key = (head * prompt + position) * width + at % width;
    } else if (position < length + steps) {
      key = ((position - length) * sequences * heads + head) * width + at % width;
    }
    cache.push_back(static_cast<float>(key));
  }
}

bool run(const sx::World& world) {
  const int groups = world.size() % 2 == 0 ? 2 : 1;
  const sx::Mesh mesh({{"dp", groups}, {"tp", world.size() / groups}});
  const sx::Placements split = {sx::Shard(0), sx::Shard(1)};
  const sx::Tensor cache = sx::zeros(
      world, sx::Layout(mesh, {sequences, heads, capacity, width}, split), sx::DType::float16);

  // These stand for a model's keys. They are float32, and each write casts them.
  const sx::Tensor prompt_keys = sx::arange(
      world, sx::Layout(mesh, {sequences, heads, prompt, width}, split), sx::DType::float32);
  const sx::Tensor step_keys = sx::arange(
      world, sx::Layout(mesh, {steps, sequences, heads, width}, {sx::Shard(1), sx::Shard(2)}),
      sx::DType::float32);

  // Prefill, with prompts padded to one length: cache[:, :, :prompt] = prompt_keys.
  cache.set({sx::all, sx::all, sx::Slice{.stop = prompt}}, prompt_keys);

  // Decode, each sequence at its own position: cache[every, :, positions] = keys.
  const std::vector<std::int64_t> lengths = {5, 2, 4, 3};
  std::vector<std::int64_t> positions = lengths;
  for (std::int64_t step = 0; step < steps; ++step) {
    cache.set({sx::Array::arange({sequences}), sx::all, positions}, step_keys[step]);
    for (std::int64_t& position : positions) ++position;
  }
  // Keys were made where they are stored, so no data has crossed ranks.
  const std::int64_t sent = world.bytes_sent().data;

  // Beam search: sequences 1 and 2 go on from others.
  cache.set(sx::Slice{1, 3}, cache[std::vector{0, 1}]);

  std::vector<float> expected;
  for (const std::int64_t parent : {0, 0, 1, 3}) append_expected(parent, lengths[parent], expected);
  if (world.rank() == 0) {
    std::cout << "cache  " << cache << "\nRank 0 sent " << sent
              << " bytes of keys in prefill and decode.\n";
  }
  return sx::collect(cache).to_vector<float>() == expected && sent == 0;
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
