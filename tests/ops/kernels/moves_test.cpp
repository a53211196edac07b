#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/src/array/dtypes.h"
#include "shardex/index.h"
#include "tests/ops/kernels/model.h"

namespace shardex::testing {
namespace {

using detail::RowRun;
using detail::Rows;

TEST(Memory, IsAlignedAndKeepsWhatIsUploaded) {
  for (const std::size_t bytes : {1, 100, 70'000, 2'200'000}) {
    const std::shared_ptr<void> memory = backend().allocate(bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(memory.get()) % 64, 0);
    std::string sent(bytes, 'a');
    sent.back() = 'z';
    backend().upload(sent.data(), memory.get(), bytes);
    backend().release_memory();
    const std::shared_ptr<void> host = backend().allocate_host(bytes);
    backend().download(memory.get(), host.get(), bytes);
    EXPECT_EQ(std::memcmp(host.get(), sent.data(), bytes), 0);
  }
}

TEST(Memory, RefusesAnAbsurdSize) {
  EXPECT_TRUE(refuses([] { (void)backend().allocate(std::size_t{1} << 60); }, ErrorKind::memory,
                      {"memory"}));
  EXPECT_NE(backend().allocate(100), nullptr);
}

TEST(Copy, MovesEveryElementAndNothingElse) {
  for (const DType dtype : sized_dtypes) {
    for_cases(90, item_size(dtype), [&](Random& random, std::int64_t elements) {
      const Shape shape = random_shape(random, random.pick({0, 1, 2, 2, 2, 3, 3, 4, 9}), elements);
      Modelled from(random, shape, dtype, Strides::input);
      Modelled to(random, shape, dtype, Strides::output);
      backend().copy(from.array(), to.array());
      to.assign(0, from, 0, to.size());
      EXPECT_TRUE(to.matches()) << "from " << from.text();
    });
  }
}

TEST(Copy, TransposesAcrossTileEdges) {
  Random random(seed);
  for (const DType dtype : sized_dtypes) {
    for (const Shape& shape : {Shape{16, 16}, Shape{131, 150}, Shape{3, 1100}, Shape{1100, 17}}) {
      Modelled from(random, shape, dtype, Strides::dense);
      Modelled to(random, {shape[1], shape[0]}, dtype, Strides::dense);
      backend().copy(from.array().transpose(), to.array());
      for (std::int64_t j = 0; j < to.size(); ++j) {
        to.assign(j, from, j % shape[0] * shape[1] + j / shape[0], 1);
      }
      EXPECT_TRUE(to.matches());
    }
  }
}

/// Views of a dense array, in `shape` after their steps are taken, that start at any element.
Array sliced(Random& random, const Array& whole, const Shape& shape, const Shape& steps) {
  std::vector<IndexItem> items;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t span = (shape[axis] - 1) * std::abs(steps[axis]) + 1;
    const std::int64_t start = random.between(0, whole.shape()[axis] - span);
    items.emplace_back(Slice{start, start + span});
  }
  std::vector<IndexItem> strides;
  for (const std::int64_t step : steps) strides.emplace_back(Slice{.step = step});
  return whole[Index(items)][Index(strides)];
}

// The reference is the host's copy of the same views, which the tests above check. On the host
// itself, this gives the sanitizers every alignment to look at.
TEST(Copy, SlicesAndPermutesAtEveryAlignment) {
  const Shape shapes[] = {{37, 45},    {150, 131},  {3, 700},     {700, 3},       {2, 3, 20, 19},
                          {40, 33, 3}, {35, 2, 41}, {7, 6, 5, 9}, {2, 30, 13, 3}, {6, 300}};
  Random random(seed);
  for (int trial = 0; trial < (device_kind() == DeviceKind::cpu ? 30 : 400); ++trial) {
    const DType dtype = sized_dtypes[trial % std::size(sized_dtypes)];
    const Shape& shape = shapes[random.between(0, std::size(shapes) - 1)];
    std::vector<int> axes(shape.size());
    std::iota(axes.begin(), axes.end(), 0);
    for (int axis = 1; axis < axes.size() && trial % 5 > 1; ++axis) {
      std::swap(axes[axis], axes[random.between(0, axis)]);
    }
    // A side is whole, or has gaps and steps.
    const auto side = [&](const Shape& lengths) {
      const bool whole = random.chance(0.4);
      Shape steps;
      Shape room;
      for (const std::int64_t length : lengths) {
        steps.push_back(whole ? 1 : random.pick({1, 1, 1, 1, -1, 2, 3}));
        room.push_back(length * std::abs(steps.back()) + (whole ? 0 : random.between(0, 3)));
      }
      Array memory = Array::empty(room, dtype);
      auto* bytes = static_cast<std::uint8_t*>(memory.data());
      const std::int64_t salt = random.between(0, 250);
      for (std::int64_t j = 0; j < memory.nbytes(); ++j) bytes[j] = (j + salt) % 251;
      return std::pair(memory, steps);
    };
    Shape permuted;
    for (const int axis : axes) permuted.push_back(shape[axis]);
    const auto [source, source_steps] = side(shape);
    const auto [target, target_steps] = side(permuted);
    const auto copied = [&, from = source, to = target, a = source_steps,
                         b = target_steps](const Device& on) {
      Random starts(trial);
      Array result = to.to(on).copy();
      const Array view = sliced(starts, from.to(on), shape, a).transpose(axes);
      detail::Backend::of(on).copy(view, sliced(starts, result, permuted, b));
      return result;
    };
    ASSERT_TRUE(identical(copied(device()), copied(Device()))) << "trial " << trial;
  }
}

TEST(Fill, SetsEveryElementAndNothingElse) {
  for (const DType dtype : sized_dtypes) {
    for_cases(20, item_size(dtype), [&](Random& random, std::int64_t elements) {
      Modelled value(random, {}, dtype, Strides::dense);
      Modelled to(random, random_shape(random, random.pick({0, 1, 2, 3}), elements), dtype,
                  Strides::output);
      backend().fill(value.at(0), to.array());
      for (std::int64_t j = 0; j < to.size(); ++j) to.assign(j, value, 0, 1);
      EXPECT_TRUE(to.matches());
    });
  }
}

// How the elements of a case are cut into rows.
struct RowCase {
  RowCase(Random& random, std::int64_t elements)
      : row(random_shape(random, random.pick({1, 1, 2, 2, 2, 3, 4}), elements)), count(row[0]) {
    row.erase(row.begin());
    width = element_count(row);
  }

  Shape row;
  std::int64_t count;
  std::int64_t width;
};

enum class Positions { consecutive, distinct, repeating };

// One side of a move of rows.
struct RowSide {
  RowSide(Random& random, const RowCase& rows, DType dtype, Strides strides, Positions kind)
      : leading(leading_shape(random, rows.count, kind)),
        data(random, joined(leading, rows.row), dtype, strides),
        numbers(element_count(leading)) {
    const std::int64_t length = std::ssize(numbers);
    const std::int64_t first = kind == Positions::consecutive ? length - rows.count : 0;
    std::iota(numbers.begin(), numbers.end(), first);
    for (std::int64_t j = 1; j < length && kind == Positions::distinct; ++j) {
      std::swap(numbers[j], numbers[random.between(0, j)]);
    }
    numbers.resize(rows.count);
    for (std::int64_t j = 0; j < rows.count && kind == Positions::repeating; ++j) {
      numbers[j] = random.between(0, length - 1);
    }
    side = {.array = data.array(), .axes = static_cast<int>(leading.size()), .first = first};
    if (kind != Positions::consecutive) side.positions = Modelled(random, numbers).array();
  }

  static Shape leading_shape(Random& random, std::int64_t count, Positions kind) {
    std::int64_t length = count + random.between(0, 2);
    if (kind == Positions::repeating) length = 1 + length / random.pick({1, 2, 50});
    return random_shape(random, length == 1 ? 0 : random.pick({1, 1, 1, 2, 3}), length);
  }

  Shape leading;
  Modelled data;
  std::vector<std::int64_t> numbers;
  Rows side;
};

TEST(CopyRows, GathersAndScatters) {
  for (const DType dtype : sized_dtypes) {
    for_cases(70, item_size(dtype) + 1, [&](Random& random, std::int64_t elements) {
      const RowCase rows(random, elements);
      RowSide from(random, rows, dtype, Strides::input,
                   random.pick({Positions::consecutive, Positions::repeating}));
      RowSide to(random, rows, dtype, Strides::output,
                 random.pick({Positions::consecutive, Positions::distinct}));
      backend().copy_rows(from.side, to.side, rows.count);
      for (std::int64_t j = 0; j < rows.count; ++j) {
        to.data.assign(to.numbers[j] * rows.width, from.data, from.numbers[j] * rows.width,
                       rows.width);
      }
      EXPECT_TRUE(to.data.matches()) << rows.count << " rows from " << from.data.text();
    });
  }
}

TEST(CopyAll, MakesEveryCopyWithPositionsOrWithout) {
  for_cases(40, 16, [&](Random& random, std::int64_t elements) {
    std::vector<detail::RowCopy> copies;
    std::vector<RowSide> targets;
    const int count = elements < 300 ? random.pick({1, 2, 7, 70}) : 3;
    for (int number = 0; number < count; ++number) {
      const DType dtype = random.pick(sized_dtypes);
      const RowCase rows(random, 1 + elements / random.pick({3, 10, 1000}));
      const int kind = random.pick({0, 0, 1, 2, 3});  // A bit for each side with positions.
      RowSide from(random, rows, dtype, Strides::input,
                   (kind & 1) != 0 ? Positions::repeating : Positions::consecutive);
      RowSide to(random, rows, dtype, Strides::output,
                 (kind & 2) != 0 ? Positions::distinct : Positions::consecutive);
      if (kind == 0) {
        from.data = Modelled(random, to.data.array().shape(), dtype, Strides::input);
        from.side = {from.data.array()};
        to.side = {to.data.array()};
        to.data.assign(0, from.data, 0, to.data.size());
      }
      for (std::int64_t j = 0; kind != 0 && j < rows.count; ++j) {
        to.data.assign(to.numbers[j] * rows.width, from.data, from.numbers[j] * rows.width,
                       rows.width);
      }
      if (rows.count * rows.width == 0) continue;
      copies.push_back({from.side, to.side});
      targets.push_back(std::move(to));
    }
    backend().copy_all(copies, 0);
    for (RowSide& to : targets) EXPECT_TRUE(to.data.matches()) << "of " << count << " copies";
  });
}

void check_scatter(Random& random, std::int64_t elements, DType dtype, bool add) {
  const RowCase rows(random, elements);
  RowSide from(random, rows, dtype, Strides::input,
               random.pick({Positions::consecutive, Positions::consecutive, Positions::repeating}));
  RowSide to(random, rows, dtype, Strides::output, Positions::repeating);
  if (add && detail::is_inexact(dtype)) {
    // Finite numbers whose sum depends on their order.
    const auto next = [&] {
      return Value(random.between(-9999, 9999), random.between(-9, 9)) / 77.0L;
    };
    from.data.set(next);
    to.data.set(next);
  } else if (dtype == DType::bool_) {
    from.data.set_mask(random);
    to.data.set_mask(random);
  }
  const Array scratch = Array::empty(
      {backend().scatter_scratch(rows.count + random.between(0, 9), add)}, DType::uint8, device());
  backend().scatter_rows(from.side, to.side, rows.count, add, scratch);
  for (std::int64_t j = 0; j < rows.count; ++j) {
    const std::int64_t source = from.numbers[j] * rows.width;
    const std::int64_t target = to.numbers[j] * rows.width;
    if (!add) to.data.assign(target, from.data, source, rows.width);
    for (std::int64_t k = 0; add && k < rows.width; ++k) {
      to.data.put(target + k, sum(to.data.get(target + k), from.data.get(source + k), dtype));
    }
  }
  EXPECT_TRUE(add ? to.data.matches_by_value() : to.data.matches())
      << rows.count << " rows from " << from.data.text();
}

TEST(ScatterRows, KeepsTheLastOfRepeatedRows) {
  for (const DType dtype : sized_dtypes) {
    for_cases(30, item_size(dtype) + 1, [&](Random& random, std::int64_t elements) {
      check_scatter(random, elements, dtype, false);
    });
  }
}

TEST(ScatterRows, AddsInOrder) {
  for (const DType dtype : detail::all_dtypes) {
    for_cases(item_size(dtype) < 8 ? 9 : 20, item_size(dtype),
              [&](Random& random, std::int64_t elements) {
                check_scatter(random, elements, dtype, true);
              });
  }
}

TEST(AddWidened, RoundsEachPromotedSumAndShortFloatsOnce) {
  using enum DType;
  const std::pair<DType, DType> pairs[] = {
      {float32, float64},   {float16, float32},   {int32, float64},          {bool_, int8},
      {float32, complex64}, {bfloat16, bfloat16}, {float8_e5m2, float8_e5m2}};
  for (const auto& pair : pairs) {
    const DType dtype = pair.first;
    const DType given = pair.second;
    for_cases(9, item_size(given), [&](Random& random, std::int64_t elements) {
      const RowCase rows(random, elements);
      RowSide from(random, rows, given, Strides::input,
                   random.pick({Positions::consecutive, Positions::repeating}));
      RowSide to(random, rows, dtype, Strides::output,
                 random.pick({Positions::consecutive, Positions::repeating, Positions::repeating}));
      if (to.side.positions && dtype == given) {
        std::ranges::sort(to.numbers);
        to.side.positions = Array::from(to.numbers).to(device());
      }
      const auto next = [&] { return Value(random.between(-999, 999), 1) / 77.0L; };
      from.data.set(next);
      to.data.set(next);
      const Array scratch =
          Array::empty({backend().scatter_scratch(rows.count, true)}, uint8, device());
      backend().add_widened(from.side, to.side, rows.count, scratch, nullptr);

      std::vector<Value> sums(rows.width);
      for (std::int64_t j = 0; j < rows.count; ++j) {
        const bool goes_on = dtype == given && j > 0 && to.numbers[j - 1] == to.numbers[j];
        for (std::int64_t k = 0; k < rows.width; ++k) {
          const std::int64_t target = to.numbers[j] * rows.width + k;
          sums[k] = sum(goes_on ? sums[k] : to.data.get(target),
                        from.data.get(from.numbers[j] * rows.width + k),
                        dtype == given ? float32 : given);
          to.data.put(target, sums[k]);
        }
      }
      EXPECT_TRUE(to.data.matches_by_value()) << rows.count << " rows from " << from.data.text();
    });
  }
}

TEST(CopyRuns, CopiesEachRunAndNothingBetween) {
  for (const DType dtype : sized_dtypes) {
    for_cases(30, item_size(dtype), [&](Random& random, std::int64_t elements) {
      const RowCase rows(random, elements);
      Modelled from(random, joined({rows.count}, rows.row), dtype, Strides::input);
      Modelled to(random, joined({rows.count}, rows.row), dtype, Strides::output);
      const std::int64_t longest = 1 + rows.count / random.pick({1, 5, 200});
      std::vector<RowRun> runs;
      for (std::int64_t at = 0; at < rows.count; at += random.between(0, 1)) {
        const std::int64_t length = random.between(1, std::min(longest, rows.count - at));
        runs.push_back({random.between(0, rows.count - length), at, length});
        at += length;
      }
      if (random.chance(0.5)) std::reverse(runs.begin(), runs.end());
      backend().copy_runs(from.array(), to.array(), {runs, device()});
      for (const RowRun& run : runs) {
        to.assign(run.to * rows.width, from, run.from * rows.width, run.length * rows.width);
      }
      EXPECT_TRUE(to.matches()) << runs.size() << " runs from " << from.text();
    });
  }
}

}  // namespace
}  // namespace shardex::testing
