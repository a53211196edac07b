// How long one rank takes to work out its part of a plan on 4,096 ranks, 8 to a node.
#include "shardex/plan.h"

#include <benchmark/benchmark.h>

#include <stdexcept>

namespace shardex {
namespace {

constexpr int ranks = 4096;
constexpr int rank = 2021;
constexpr std::int64_t length = 16 * ranks;

Layout layout_of(const char* mesh, const char* placements) {
  return {parse_mesh(mesh), {length, length, 64}, parse_placements(placements)};
}

// Every edge of the even split, one row earlier, as after `x[1:]`.
Layout shifted() {
  Shape sizes(ranks, length / ranks);
  ++sizes.back();
  --sizes.front();
  return {parse_mesh("4096"), {length, length, 64}, {Shard(0, sizes)}};
}

void one_part(benchmark::State& state, const Layout& from, const Layout& to, std::size_t sends) {
  std::vector<int> nodes(ranks);
  for (int at = 0; at < ranks; ++at) nodes[at] = at / 8;
  if (plan(from, to, rank, nodes).move.sends.size() != sends) {
    throw std::logic_error("the plan is not the expected one");
  }
  for (auto _ : state) benchmark::DoNotOptimize(plan(from, to, rank, nodes));
}

BENCHMARK_CAPTURE(one_part, all_to_all, layout_of("4096", "S0"), layout_of("4096", "S1"), 4095);
BENCHMARK_CAPTURE(one_part, all_to_all_nested, layout_of("64x64", "S0,S0"),
                  layout_of("64x64", "S1,S1"), 4095);
BENCHMARK_CAPTURE(one_part, shift, shifted(), layout_of("4096", "S0"), 1);
// To 7 ranks of its own node, and one of each other.
BENCHMARK_CAPTURE(one_part, all_gather, layout_of("4096", "S0"), layout_of("4096", "R"), 7 + 511);
BENCHMARK_CAPTURE(one_part, all_reduce, layout_of("4096", "P"), layout_of("4096", "R"), 4095);
BENCHMARK_CAPTURE(one_part, into_a_sum, layout_of("4096", "S0"), layout_of("4096", "P"), 0);

}  // namespace
}  // namespace shardex

BENCHMARK_MAIN();
