// An embedding look-up and its gradient, with the vocabulary split over "tp" and the batch over
// "dp". Runs on any number of ranks, and compares both results with plain loops.
#include <shardex/shardex.h>

#include <iostream>
#include <vector>

namespace sx = shardex;

namespace {

constexpr std::int64_t vocabulary = 101, width = 8, batch = 4, length = 13;

bool run(const sx::World& world) {
  const int replicas = world.size() % 2 == 0 ? 2 : 1;
  const sx::Mesh mesh({{"dp", replicas}, {"tp", world.size() / replicas}});

  // Row r of the table counts up from r * width. Many ids occur more than once.
  const sx::Layout by_word(mesh, {vocabulary, width}, {sx::Replicate(), sx::Shard(0)});
  const sx::Tensor table = sx::arange(world, by_word, sx::DType::float32);
  std::vector<std::int64_t> ids(batch * length);
  for (std::int64_t at = 0; at < batch * length; ++at) ids[at] = at * at % 34 * 3;
  const sx::Tensor tokens = sx::distribute(world, sx::Array::from(ids).reshape({batch, length}),
                                           mesh, {sx::Shard(0), sx::Replicate()});

  // Forward: ids go to the ranks that own their rows, and only those rows come back.
  const sx::Tensor embedded = table[tokens];

  // Backward: each replica adds up the rows of its own batch, which leaves a sum pending on "dp".
  // Further micro-batches could be accumulated into it before the one reduction.
  const sx::Tensor upstream = sx::arange(world, embedded.layout(), sx::DType::float32);
  const sx::Tensor pending = sx::get_grad(table, tokens, upstream, {.allow_partial = true});
  const sx::Tensor gradient = pending.reshard(by_word.placements());

  std::vector<float> expected_rows;
  std::vector<float> expected_gradient(vocabulary * width);
  for (std::int64_t at = 0; at < batch * length * width; ++at) {
    const std::int64_t source = ids[at / width] * width + at % width;
    expected_rows.push_back(static_cast<float>(source));
    expected_gradient[source] += static_cast<float>(at);
  }
  if (world.rank() == 0) {
    std::cout << "table     " << table << "\nembedded  " << embedded << "\npending   " << pending
              << "\ngradient  " << gradient << '\n';
  }
  const bool forward = sx::collect(embedded).to_vector<float>() == expected_rows;
  const bool backward = sx::collect(gradient).to_vector<float>() == expected_gradient;
  return forward && backward;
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
