// The reference workloads, on all ranks of the job, beside a plain copy of each rank's piece.
//
//   mpirun -n 2 shardex_bench [--cuda] [--small] [Google Benchmark's options]
//
// A time is the slowest rank's, from a common start until its device is idle. Each result is first
// compared with the same operation on one host array. torch_workloads.py is the same in PyTorch.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <optional>
#include <random>
#include <string_view>

#include "shardex/error.h"
#include "shardex/tensor.h"

namespace {

namespace sx = shardex;

template <class T, class Draw>
sx::Array random_array(const sx::Shape& shape, Draw draw) {
  sx::Array array = sx::Array::empty(shape, sx::dtype_of<T>());
  std::mt19937 engine(sizeof(T));  // The same on every rank.
  std::generate_n(static_cast<T*>(array.data()), array.size(), [&] { return draw(engine()); });
  return array;
}

sx::Array floats(const sx::Shape& shape) {
  return random_array<float>(shape, [](auto bits) { return (bits >> 8) * 0x1p-24F; });
}

sx::Array mask(const sx::Shape& shape, double density) {
  return random_array<bool>(shape, [=](auto bits) { return bits * 0x1p-32 < density; });
}

sx::Array positions(std::int64_t count, std::int64_t length) {
  return random_array<std::int64_t>({count}, [=](auto bits) { return bits % length; });
}

/// One step of a workload, and what it must give.
struct Work {
  std::function<sx::Tensor()> step;
  sx::Array expected;
};

class Workloads {
 public:
  explicit Workloads(const sx::World& world) : world_(world), mesh_({{"m", world.size()}}) {}

  [[nodiscard]] Work copy(const sx::Array& a) const {
    return {[x = put(a, 0)] {
              benchmark::DoNotOptimize(x.local().copy());
              return x;
            },
            a};
  }
  /// A basic index, made into new memory that is split along `to`, or replicated.
  [[nodiscard]] Work slice(const sx::Array& a, int axis, std::string_view text,
                           std::optional<int> to) const {
    const sx::Index index = sx::parse_index(text);
    const sx::Placement placement = to ? sx::Placement(sx::Shard(*to)) : sx::Replicate();
    return {[=, x = put(a, axis)] { return x[index].reshard({placement}); }, a[index]};
  }
  [[nodiscard]] Work select(const sx::Array& a, const sx::Array& index) const {
    return {[x = put(a, 0), i = put(index, 0)] { return x[i]; }, a[index]};
  }
  [[nodiscard]] Work write(const sx::Array& a, int axis, const sx::Index& index) const {
    const sx::Array ones = sx::Array::full(a[index].shape(), 1, a.dtype(), world_.device());
    const sx::Tensor x = put(a, axis);
    a.set(index, 1);
    return {[=] { return x.set(index, ones), x; }, a};
  }
  [[nodiscard]] Work fill(const sx::Array& a, const sx::Array& where) const {
    const sx::Tensor x = put(a, 0);
    a.set(where, 1);
    return {[=, m = put(where, 0)] { return x.set(m, 1), x; }, a};
  }

 private:
  [[nodiscard]] sx::Tensor put(const sx::Array& whole, int axis) const {
    return sx::distribute(world_, whole, mesh_, {sx::Shard(axis)});
  }

  sx::World world_;
  sx::Mesh mesh_;
};

class Runner {
 public:
  explicit Runner(sx::World world) : world_(std::move(world)) {}

  /// The data is made when the workload first runs, and dropped when the next one does.
  void add(const char* name, const std::function<Work()>& make, int steps = 1) {
    const auto run = [=, this](benchmark::State& state) {
      if (std::exchange(current_, name) != name) prepare(make);
      if (!right_) return state.SkipWithError("the result is wrong");
      while (state.KeepRunning()) state.SetIterationTime(seconds(steps));
    };
    // Every rank must make the same calls, so the number of runs is fixed.
    benchmark::RegisterBenchmark(name, run)
        ->Iterations(1)
        ->Repetitions(9)
        ->DisplayAggregatesOnly()
        ->UseManualTime()
        ->Unit(benchmark::kMicrosecond);
  }

  [[nodiscard]] bool all_right() const { return all_right_; }

 private:
  [[nodiscard]] std::int64_t largest(std::int64_t mine) const {
    const std::vector<std::int64_t> all = world_.all_gather({mine});
    return *std::max_element(all.begin(), all.end());
  }

  void prepare(const std::function<Work()>& make) {
    step_ = nullptr;
    const Work work = make();
    right_ = largest(sx::identical(sx::collect(work.step()), work.expected) ? 0 : 1) == 0;
    all_right_ = all_right_ && right_;
    step_ = work.step;
    step_();
  }

  [[nodiscard]] double seconds(int steps) const {
    using Clock = std::chrono::steady_clock;
    world_.device().synchronize();
    (void)largest(0);
    const Clock::time_point start = Clock::now();
    for (int step = 0; step < steps; ++step) step_();
    world_.device().synchronize();
    const std::chrono::nanoseconds taken = Clock::now() - start;
    return 1e-9 * static_cast<double>(largest(taken.count())) / steps;
  }

  sx::World world_;
  const char* current_ = nullptr;
  std::function<sx::Tensor()> step_;
  bool right_ = true;
  bool all_right_ = true;
};

/// One line for each workload, from rank 0.
class Medians : public benchmark::BenchmarkReporter {
 public:
  explicit Medians(bool silent) : silent_(silent) {}

  bool ReportContext(const Context& /*context*/) override { return true; }
  void ReportRuns(const std::vector<Run>& runs) override {
    for (const Run& run : runs) {
      const char* name = run.run_name.function_name.c_str();
      if (silent_) continue;
      if (run.aggregate_name == "median") {
        std::printf("%-18s %12.1f us\n", name, run.GetAdjustedRealTime());
      } else if (run.run_type == Run::RT_Iteration && run.repetition_index == 0) {
        std::printf("%-18s wrong\n", name);  // Only a failure has no aggregates.
      }
    }
    std::fflush(stdout);
  }

 private:
  bool silent_;
};

/// Takes `flag` out of the arguments.
bool take(std::string_view flag, int& argc, char** argv) {
  const int before = argc;
  argc = static_cast<int>(std::remove(argv, argv + argc, flag) - argv);
  return argc < before;
}

int run(int argc, char** argv) {
  const bool cuda = take("--cuda", argc, argv);
  const std::int64_t shrink = take("--small", argc, argv) ? 32 : 1;
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;

  const sx::World world({.device = cuda ? sx::DeviceKind::cuda : sx::DeviceKind::cpu});
  const Workloads w(world);
  const std::int64_t k = 1024 / shrink;
  const sx::Shape act{8, 4 * k, 2 * k};
  const std::string middle = ":, " + std::to_string(2 * k) + ":" + std::to_string(4 * k);
  const sx::Index window{sx::all, sx::Slice{2000 / shrink, 2100 / shrink}};

  Runner runner(world);
  runner.add("copy", [&] { return w.copy(floats(act)); });
  runner.add("shift", [&] { return w.slice(floats(act), 1, ":, 2:", 1); });
  runner.add("qkv", [&] { return w.slice(floats({8 * k, 6 * k}), 1, middle, 1); });
  runner.add("stride", [&] { return w.slice(floats(act), 0, "..., ::2", 0); });
  runner.add("reverse", [&] { return w.slice(floats(act), 1, ":, ::-1", 1); });
  runner.add("last_token", [&] { return w.slice(floats(act), 1, ":, -1", {}); });
  runner.add("mask", [&] { return w.select(floats(act), mask(act, 0.5)); });
  runner.add("unpad", [&] { return w.select(floats(act), mask({8, 4 * k}, 0.7)); });
  runner.add("embedding", [&] {
    return w.select(floats({256 * k, k / 4}), positions(128 * k, 256 * k));
  });
  runner.add("window_write", [&] { return w.write(floats(act), 1, window); });
  runner.add("mask_fill", [&] { return w.fill(floats(act), mask(act, 0.5)); });
  runner.add("transpose_shards", [&] { return w.slice(floats({8 * k, 8 * k}), 0, "...", 1); });
  const auto tiny = [&] { return w.slice(floats({8, 8}), 0, ":, ::2", 0); };
  runner.add("tiny", tiny, 200);

  Medians reporter(world.rank() != 0);
  const std::size_t matched = benchmark::RunSpecifiedBenchmarks(&reporter);
  benchmark::ClearRegisteredBenchmarks();
  return matched > 0 && runner.all_right() ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
