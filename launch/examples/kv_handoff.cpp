// Handing a paged key-value cache from four prefill ranks to two decode ranks. Both groups split
// the heads, and each keeps the pages where its own allocator put them. Runs on 6 ranks.
#include <shardex/shardex.h>

#include <iostream>
#include <vector>

namespace sx = shardex;

namespace {

constexpr std::int64_t layers = 3, pages = 8, heads = 8, page_size = 16, width = 4;

bool run(const sx::World& world) {
  const sx::Mesh prefill = sx::parse_mesh("tp=4@0,1,2,3");
  const sx::Mesh decode = sx::parse_mesh("tp=2@4,5");
  const sx::Shape shape{layers, 2, pages, heads, page_size, width};
  const sx::Placements by_head{sx::Shard(3)};
  const sx::Tensor filled =
      sx::arange(world, sx::Layout(prefill, shape, by_head), sx::DType::float32);

  // The decode engine owns its memory. Ranks outside a mesh may pass any array.
  sx::Shape piece = shape;
  piece[3] = decode.position(world.rank()) ? heads / 2 : 0;
  std::vector<float> memory(sx::element_count(piece));
  const sx::Tensor cache = sx::from_local(
      world, sx::Array::wrap(memory.data(), piece, sx::DType::float32), decode, by_head);

  // One request's pages, of every layer, travel in one exchange.
  const std::vector<std::int64_t> from_pages{5, 0, 2};
  const std::vector<std::int64_t> to_pages{1, 7, 3};
  std::vector<sx::Transfer::Copy> copies;
  for (std::size_t at = 0; at < from_pages.size(); ++at) {
    copies.push_back(
        {filled[{sx::all, sx::all, from_pages[at]}], cache[{sx::all, sx::all, to_pages[at]}]});
  }
  const sx::Transfer hand_off(world, copies);

  hand_off.run();
  filled.accumulate({}, 0.5);  // The next request fills the same pages, and reuses the plan.
  hand_off.run();
  const std::int64_t sent = world.bytes_sent().data;
  if (world.rank() == 0) std::cout << "Rank 0 sent " << sent << " bytes in two hand-offs.\n";

  const sx::Array source = sx::Array::arange(shape, sx::DType::float32);
  source.accumulate({}, 0.5);
  const sx::Array expected = sx::Array::zeros(shape, sx::DType::float32);
  expected.set({sx::all, sx::all, to_pages}, source[{sx::all, sx::all, from_pages}]);
  const std::int64_t share = expected[{sx::all, sx::all, to_pages}].nbytes() / prefill.size();
  return sx::identical(sx::collect(cache), expected) &&
         sent == (prefill.position(world.rank()) ? 2 * share : 0);
}

}  // namespace

int main() try {
  if (run(sx::World())) return 0;
  std::cerr << "The hand-off is wrong.\n";
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
