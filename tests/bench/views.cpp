// How long it takes to make and drop a view of a tensor, beside the same view of a local array.
//
//   mpirun -n 2 view_bench [Google Benchmark's options]
//
// Views are local, so only the last rank measures: it holds a piece of every one of them.

#include <benchmark/benchmark.h>

#include "shardex/tensor.h"

namespace {

namespace sx = shardex;

template <class Data>
void add_views(const std::string& name, const Data& x) {
  benchmark::RegisterBenchmark((name + "/shift").c_str(), [x](benchmark::State& state) {
    for (auto _ : state) benchmark::DoNotOptimize(x[{sx::all, sx::Slice{.start = 1}}]);
  });
  benchmark::RegisterBenchmark((name + "/last").c_str(), [x](benchmark::State& state) {
    for (auto _ : state) benchmark::DoNotOptimize(x[{sx::all, -1}]);
  });
  // With many views alive, a new one cannot take over the memory of the last one's layout.
  benchmark::RegisterBenchmark((name + "/shift_kept").c_str(), [x](benchmark::State& state) {
    std::vector<Data> kept(64, x);
    std::size_t next = 0;
    for (auto _ : state) kept[next++ % kept.size()] = x[{sx::all, sx::Slice{.start = 1}}];
  });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  const sx::World world;
  const sx::Array whole = sx::Array::zeros({8, 960, 16}, sx::DType::float32);
  const int rows = world.size() % 2 == 0 ? 2 : 1;
  add_views("array", whole);
  add_views("line", sx::distribute(world, whole, {{"tp", world.size()}}, {sx::Shard(1)}));
  add_views("grid", sx::distribute(world, whole, {{"dp", rows}, {"tp", world.size() / rows}},
                                   {sx::Shard(0), sx::Shard(1)}));
  if (world.rank() == world.size() - 1) benchmark::RunSpecifiedBenchmarks();
  benchmark::ClearRegisteredBenchmarks();
}
