// Memory runs out on one rank, at each allocation of each collective operation in turn: that of the
// host, or under emulation that of the GPU.
#include <iostream>
#include <map>

#include "shardex/shardex.h"
#include "tests/dist/allocations.h"
#include "tests/dist/io/scratch.h"

namespace shardex::testing {
namespace {

namespace fs = std::filesystem;

bool on_gpu() { return device_kind() == DeviceKind::cuda; }

Shortage::Of scarce() { return on_gpu() ? Shortage::Of::gpu : Shortage::Of::host; }

// The text of the memory error that `call` throws, if it does.
std::string attempt(const std::function<void()>& call, std::int64_t successes) {
  try {
    const Shortage shortage(scarce(), successes);
    call();
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::memory) << error.what();
    return error.what();
  }
  return "";
}

// Arguments are made beforehand, since what the caller allocates is for the caller to share.
class OutOfMemory : public InScratchFolder {
 protected:
  /// All that a call may change or give, as bytes.
  using State = std::map<std::string, std::string>;

  static Tensor numbers(const Shape& shape, const Placement& placement) {
    return arange(world(), Layout(line_mesh(), shape, {placement}), DType::int32);
  }
  static Tensor sharded(const std::vector<int>& list) {
    return distribute(world(), Array::from(list), line_mesh(), {Shard(0)});
  }

  /// `call` succeeds, and gives what it does with memory to spare, or else it fails in the same way
  /// on every rank and changes nothing. Each attempt also shows that the World still works.
  void sweep(const std::string& name, const std::function<void()>& call) {
    SCOPED_TRACE(name);
    reset();
    call();
    const State after = state();
    const bool thorough = on_gpu() || std::getenv("SHARDEX_TEST_FULL_SCALE") != nullptr;
    std::int64_t failures = 0;
    for (int victim = 0; victim < (thorough ? world().size() : 1); ++victim) {
      reset();
      const State before = state();
      (void)world().all_gather({});  // No rank has begun a temporary file.
      for (std::int64_t successes = 0;; successes += thorough ? 1 : step_) {
        const std::string error = attempt(call, world().rank() == victim ? successes : INT64_MAX);
        (void)world().all_gather({});  // Every rank has removed its temporary files.
        const bool right = state() == (error.empty() ? after : before);
        EXPECT_TRUE(right) << "after " << successes << " on rank " << victim << ": " << error;
        const auto hash = static_cast<std::int64_t>(std::hash<std::string>()(error));
        const Shape all = world().all_gather({hash, Shortage::has_struck(), HasFailure()});
        for (std::size_t at = 0; at < all.size(); at += 3) {
          if (all[at + 2] != 0) return;
          ASSERT_EQ(all[at], hash)
              << "after " << successes << " on rank " << victim << ": " << error;
        }
        if (all[3 * victim + 1] == 0) {
          EXPECT_EQ(error, "");
          break;
        }
        if (world().rank() == victim) successes += Shortage::delay();
        if (error.empty()) reset();
        failures += error.empty() ? 0 : 1;
      }
    }
    EXPECT_TRUE(failures > 0 || on_gpu()) << "no allocation failed";
    failures_ += failures;
  }

  void TearDown() override {
    EXPECT_GT(failures_, 0);
    if (world().rank() == 0) std::cout << failures_ << " failures were shared\n";
  }

  /// The slow suite tries every allocation on every rank. This is for rank 0 in the quick one.
  int step_ = 1;
  /// What each sweep of files starts from.
  std::function<void()> write_old_files_ = [] {};
  std::optional<Tensor> result_;
  std::optional<Array> array_;
  // Messages take several rounds in the World's 2 KiB of staging memory.
  const Shape shape_{9, 60};
  const Tensor rows_ = numbers(shape_, Shard(0));
  const Tensor columns_ = numbers(shape_, Shard(1));
  const Tensor terms_ = numbers(shape_, Partial());
  const Tensor maxima_ = numbers(shape_, Partial(ReduceOp::max));
  const Operand x_ = rows_;
  const Operand y_ = columns_;
  const Mesh mesh_ = line_mesh();
  const Placements by_columns_{Shard(1)};
  const Index whole_ = Index();
  const Index ids_ = sharded({8, 0, 3, 3, -1, 4});
  const Index local_ids_ = Array::from<int>({8, 0, 3, 3, -1, 4});
  const Operand mask_ = (columns_ & 5) == 1;
  const Index masked_ = mask_;
  const Operand six_rows_ = numbers({6, 60}, Shard(0));
  const Operand number_ = 7;

 private:
  void reset() {
    result_.reset();
    array_.reset();
    const Array whole = Array::arange(shape_, DType::int32);
    for (const Tensor* target : {&rows_, &columns_, &terms_, &maxima_}) target->set({}, whole);
    write_old_files_();
  }

  static std::string bytes_of(const Array& array) {
    const Array dense = array.to(Device()).copy();
    return {static_cast<const char*>(dense.data()), static_cast<std::size_t>(dense.nbytes())};
  }

  [[nodiscard]] State state() const {
    State state{{"result", result_ ? bytes_of(result_->local()) : ""},
                {"array", array_ ? bytes_of(*array_) : ""}};
    for (const Tensor* target : {&rows_, &columns_, &terms_, &maxima_}) {
      state["targets"] += bytes_of(target->local());
    }
    if (world().rank() != 0) return state;
    for (const auto& entry : fs::recursive_directory_iterator(folder_)) {
      // Removing a staging folder takes memory too. The next writer does it otherwise.
      const std::string name = entry.path();
      if (entry.is_directory() || name.find(".shardex-partial") != std::string::npos) continue;
      state[name].resize(entry.file_size());
      std::ifstream(name).read(state[name].data(), std::ssize(state[name]));
    }
    return state;
  }

  std::int64_t failures_ = 0;
};

TEST_F(OutOfMemory, InMakingTensors) {
  const Array whole = Array::arange(shape_);
  const Layout layout = terms_.layout();
  const Array piece = columns_.local();
  const std::function<Array(const Array&, const Box&)> copy = [](const Array& a, const Box&) {
    return a.copy();
  };
  sweep("distribute", [&] { result_ = distribute(world(), whole, mesh_, by_columns_); });
  sweep("from a source", [&] { result_ = distribute(world(), whole, mesh_, by_columns_, 0); });
  sweep("from_local", [&] { result_ = from_local(world(), piece, mesh_, by_columns_); });
  sweep("zeros", [&] { result_ = zeros(world(), layout, DType::int8); });
  sweep("arange", [&] { result_ = arange(world(), layout); });
  sweep("local_map", [&] { result_ = local_map(rows_, copy); });
}

TEST_F(OutOfMemory, InReads) {
  step_ = 5;
  const Tensor element = rows_[{8, 8}];
  const Tensor mask = rows_ > 100;
  const Operand coordinates = Array::from<int>({8, 0, 1, 59}).reshape({2, 2});
  std::optional<Tensor> mask_of_equals;
  const std::function<void()> compare = [&] { mask_of_equals = rows_ == columns_; };
  sweep("reshard", [&] { result_ = rows_.reshard(by_columns_); });
  sweep("reduce", [&] { result_ = terms_.astype(DType::int64); });
  sweep("collect", [&] { array_ = collect(columns_); });
  sweep("item", [&] { EXPECT_EQ(std::get<std::int64_t>(element.item().value()), 488); });
  sweep("x[ids]", [&] { result_ = rows_[ids_]; });
  sweep("x[local ids]", [&] { result_ = get(x_, local_ids_); });
  sweep("x[mask]", [&] { result_ = columns_[masked_]; });
  sweep("nonzero", [&] { result_ = std::move(nonzero(mask)[1]); });
  sweep("masked_select", [&] { result_ = masked_select(x_, mask_); });
  sweep("gather_nd", [&] { result_ = gather_nd(x_, coordinates); });
  // An operator converts its operands in the caller.
  sweep("x == y", [&] {
    world().together("compare", compare);
    result_ = std::move(mask_of_equals);
  });
}

TEST_F(OutOfMemory, InWrites) {
  const Index later = Slice{1};
  const Operand earlier = rows_[Slice{.stop = -1}];
  const Operand flipped = rows_[Slice{.step = -1}];
  const Operand selected = columns_[masked_][Slice{.step = -1}];
  const Operand terms = terms_;
  // More positions than one batch holds.
  const Index many = {all, Array::zeros({70'000}, DType::int8)};
  sweep("shift", [&] { rows_.set(later, earlier); });
  sweep("into terms", [&] { terms_.set(whole_, flipped); });
  sweep("from terms", [&] { columns_.accumulate(whole_, terms); });
  sweep("into maxima", [&] { maxima_.accumulate(whole_, y_); });
  sweep("x[mask] = 7", [&] { rows_.set(masked_, number_); });
  sweep("x[mask] = v", [&] { columns_.set(masked_, selected); });
  sweep("x[ids] = v", [&] { rows_.set(ids_, six_rows_); });
  sweep("x[local ids] += 7", [&] { rows_.accumulate(local_ids_, number_); });
  if (!on_gpu()) sweep("x[:, many] += 7", [&] { rows_.accumulate(many, number_); });
}

TEST_F(OutOfMemory, InOperations) {
  const Shape flat{-1};
  const Shape widths{1, 2};
  const std::string mode = "wrap";
  const Placements zigzag{Shard(1, {}, Direction::zigzag)};
  const Axes first = 0;
  const auto row = [&](const detail::Invocation& call) {
    sweep(std::string(call.name), [&] { result_ = detail::result_of<Tensor>(call); });
  };
  row({"reshape", {y_}, {detail::as_lengths(flat)}});
  row({"concatenate", {x_, y_}, {first}});
  row({"pad", {x_, 0}, {detail::as_lengths(widths), mode}});
  row({"max", {x_}, {first, false}});
  sweep("zigzag", [&] { result_ = rows_.reshard(zigzag); });
  sweep("x *= y", [&] { detail::update(detail::Operator::multiply, rows_, y_, false); });
}

TEST_F(OutOfMemory, InPlans) {
  step_ = 7;
  const IndexPlanOptions roomy{.capacity = 6};
  const IndexPlan kept(rows_, ids_);
  sweep("positions", [&] { IndexPlan(rows_, ids_).accumulate(rows_, six_rows_); });
  sweep("mask", [&] { result_ = IndexPlan(columns_, masked_).get(columns_); });
  sweep("capacity", [&] { IndexPlan(rows_, ids_, roomy).set(rows_, six_rows_); });
  sweep("a later run", [&] { result_ = kept.get(rows_); });
  // A failure among recorded steps would leave the other ranks waiting, so each allocation is
  // tried.
  step_ = 1;
  const IndexPlan changing(rows_, ids_, roomy);
  sweep("a later write with a capacity", [&] { changing.set(rows_, six_rows_); });
  sweep("a later read with a capacity", [&] { result_ = changing.get(rows_); });
}

TEST_F(OutOfMemory, InTransfers) {
  step_ = 3;
  const std::vector<Transfer::Copy> copies{{columns_[Slice{.step = -1}], rows_},
                                           {terms_, columns_}};
  const Box box{{-1, 50}, {3, 20}};
  const Edges edges{Fixed{5}, Periodic{}};
  const Shape widths{1, 0};
  const Array padded =
      Array::empty({rows_.local().shape()[0] + 2, 60}, DType::int32, world().device());
  sweep("one copy", [&] { Transfer(number_, rows_).run(); });
  sweep("copies", [&] { Transfer(world(), copies).run(); });
  sweep("read_box", [&] { array_ = read_box(rows_, box, edges); });
  sweep("halo", [&] { Transfer::halo(rows_, widths, padded, edges).run(); });
}

TEST_F(OutOfMemory, InGradients) {
  step_ = 19;
  const Operand selected = columns_[masked_];
  const Operand coordinates = Array::from<int>({8, 0, 3, 3, 1, 4}).reshape({6, 1});
  sweep("get", [&] { result_ = get_grad(x_, ids_, six_rows_); });
  sweep("set", [&] { result_ = set_grad(x_, local_ids_, number_, x_).target; });
  sweep("accumulate", [&] { result_ = accumulate_grad(x_, whole_, number_, x_).value; });
  sweep("masked_select", [&] { result_ = masked_select_grad(x_, mask_, selected); });
  sweep("gather_nd", [&] { result_ = gather_nd_grad(x_, coordinates, six_rows_); });
  sweep("reshard", [&] { result_ = reshard_grad(x_, y_); });
}

TEST_F(OutOfMemory, InPaddlesOperators) {
  step_ = 7;
  const paddle::SliceAttributes slice{{0}, {2}, {8}};
  const paddle::SliceAttributes strided{{0}, {7}, {1}, {-1}};
  const paddle::SetValueAttributes window{{0}, {2}, {8}};
  constexpr paddle::Policy unshard = paddle::Policy::unshard;
  sweep("slice", [&] { result_ = paddle::slice(rows_, slice); });
  sweep("strided_slice", [&] { result_ = paddle::strided_slice(rows_, strided, unshard); });
  sweep("set_value", [&] { result_ = paddle::set_value(rows_, window, number_); });
  sweep("in place", [&] { paddle::set_value_in_place(rows_, window, six_rows_); });
  sweep("slice_grad", [&] { result_ = paddle::slice_grad(x_, slice, six_rows_); });
  sweep("strided_slice_grad",
        [&] { result_ = paddle::strided_slice_grad(x_, strided, six_rows_, unshard); });
  sweep("set_value_grad", [&] { result_ = paddle::set_value_grad(x_, window, number_, x_).value; });
}

TEST_F(OutOfMemory, InFiles) {
  step_ = 3;
  const Array local = Array::arange({5}, DType::int8, world().device());
  const std::string npy = path("x.npy");
  const std::string tensors = path("x.safetensors");
  const std::string pieces = path("x.{rank}.npy");
  const LoadOptions some{.index = local_ids_};
  write_old_files_ = [&] {
    for (const std::string& name : {npy, tensors, pieces}) save(columns_, name);
  };
  sweep("save", [&] { save(terms_, npy); });
  sweep("save safetensors", [&] { save(world(), local, tensors); });
  sweep("save pieces", [&] { save(rows_, pieces); });
  sweep("load", [&] { result_ = load(world(), tensors, mesh_, by_columns_); });
  sweep("load rows", [&] { array_ = load(world(), npy, some); });
  sweep("load pieces", [&] { result_ = load(world(), pieces, mesh_, by_columns_); });
}

TEST_F(OutOfMemory, InCheckpoints) {
  step_ = 7;
  const CheckpointOptions quick{.sync = false};
  const TensorSet old{{{"w", rows_}}};
  const TensorSet set{{{"w", columns_}}, {{"step", "1"}}};
  const std::string folder = path("pieces");
  const std::string file = path("one.safetensors");
  const std::string indexed = path("indexed");
  const SplitOptions two{.ranks = 2};
  const std::function<std::optional<Layout>(const TensorInfo&)> layout_of = [&](const TensorInfo&) {
    return columns_.layout();
  };
  write_old_files_ = [&] {
    for (const std::string& name : {folder, file}) save_checkpoint(world(), old, name, quick);
    alone([&] { fs::remove_all(indexed); });
  };
  sweep("save", [&] { save_checkpoint(world(), set, folder, quick); });
  sweep("save one file", [&] { save_checkpoint(world(), set, file, quick); });
  sweep("load", [&] {
    result_ = std::move(load_checkpoint(world(), folder, layout_of).tensors.begin()->second);
  });
  if (on_gpu()) return;  // The rest has no use for it.
  sweep("verify", [&] { (void)verify_checkpoint(world(), folder); });
  sweep("split", [&] { (void)split_checkpoint(world(), folder, folder, two, quick); });
  sweep("merge", [&] { (void)merge_checkpoint(world(), folder, indexed, {}, quick); });
}

TEST_F(OutOfMemory, InChecks) {
  const World checked({.device = device_kind(), .check_level = CheckLevel::data});
  const Tensor replicas = arange(checked, Layout(mesh_, shape_)).transpose();
  sweep("contents", [&] { result_ = replicas[local_ids_]; });
  if (on_gpu()) return;
  const std::map<std::string, Operand> operands{{"x", x_}};
  const SymbolicInputs specs;
  const Shape values(5, 1);
  const std::string text(500, 'a');
  Checker checker;
  sweep("Checker", [&] { (void)checker.run("x[1:]", specs, operands); });
  sweep("all_gather", [&] { (void)world().all_gather(values); });
  sweep("broadcast", [&] { EXPECT_EQ(world().broadcast(text).size(), text.size()); });
}

// The call fails anyway, so memory also runs out while the ranks tell each other so.
TEST(OutOfMemoryWhileFailing, LeavesTheRanksInStep) {
  if (on_gpu()) GTEST_SKIP() << "errors take no memory of the GPU";
  const Tensor x = arange(world(), Layout(line_mesh(), {9}, {Shard(0)}));
  const bool is_victim = world().rank() == 0;
  const Operand zero = 0;
  for (const Index& index : {Index(9), Index(is_victim ? 0 : 1), Index(is_victim ? 0 : 9)}) {
    for (std::int64_t successes = 0, struck = 1; struck != 0; ++successes) {
      try {
        const Shortage shortage(Shortage::Of::host, is_victim ? successes : INT64_MAX);
        x.set(index, zero);
        ADD_FAILURE() << "nothing was thrown";
      } catch (const Error&) {
      } catch (const std::bad_alloc&) {
        EXPECT_TRUE(is_victim);
      }
      struck = world().all_gather({Shortage::has_struck()})[0];
    }
  }
  EXPECT_TRUE(same(collect(x), Array::arange({9})));
}

// A World's first exchange also allocates its staging memory.
TEST(OutOfMemoryInANewWorld, FailsOnAllRanksOrBeforeItJoins) {
  const WorldOptions options{.device = device_kind()};
  const Layout layout(line_mesh(), {9}, {Shard(0)});
  const Index reversed = Slice{.step = -1};
  std::optional<World> made;
  std::optional<Tensor> x;
  const auto make = [&] {
    try {
      made.emplace(options);
    } catch (const std::bad_alloc&) {
      // The others are still waiting.
      const Shortage none(scarce(), INT64_MAX);
      made.emplace(options);
      throw Error(ErrorKind::memory, "world", "tried again");
    }
  };
  const auto repeat = [&](const std::function<std::string(std::int64_t)>& once) {
    int shared = 0;
    for (std::int64_t successes = 0, struck = 1; struck != 0; ++successes) {
      std::string error = once(world().rank() == 0 ? successes : INT64_MAX);
      const bool alone = error.ends_with("tried again");
      struck = world().all_gather({Shortage::has_struck() || alone})[0];
      if (alone) error.clear();
      EXPECT_EQ(world().broadcast(error), error);
      shared += error.empty() ? 0 : 1;
    }
    EXPECT_GT(shared, 0);
  };
  repeat([&](std::int64_t successes) { return attempt(make, successes); });
  repeat([&](std::int64_t successes) {
    x = arange(World(options), layout);
    const Operand value = *x;
    std::string error = attempt([&] { x->set(reversed, value); }, successes);
    EXPECT_TRUE(same(collect(*x), Array::arange({9})[error.empty() ? reversed : Index()]));
    return error;
  });
}

}  // namespace
}  // namespace shardex::testing
