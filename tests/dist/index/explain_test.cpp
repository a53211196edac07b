#include "shardex/explain.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "dist/src/world/runtime.h"
#include "mesh/src/text.h"
#include "ops/src/array/access.h"
#include "ops/src/array/warnings.h"
#include "tests/dist/placed.h"

namespace shardex::testing {
namespace {

// The expression `x[index]`, with each array of the index as an input of its own. Those of `local`
// give their elements.
std::string expression_for(const Index& index, SymbolicInputs& inputs,
                           const std::optional<Index>& local = {}) {
  const auto text_of = [&](const IndexItem& item) {
    const auto* array = std::get_if<Operand>(&item.value());
    if (array == nullptr) return to_string(Index{item});
    std::string name = "a" + std::to_string(inputs.size());
    SymbolicSpec& spec = inputs.emplace(name, SymbolicSpec::of(*array)).first->second;
    if (local) {
      const IndexItem& same = local->items()[&item - index.items().data()];
      spec.array = detail::local_array("test", std::get<Operand>(same.value()));
    }
    return name;
  };
  return "x[" + (index.items().empty() ? "()" : detail::join(index.items(), ", ", text_of)) + "]";
}

// The nodes decide which replica sends.
ExplainOptions on_these_nodes(ExplainOptions options = {}) {
  const std::vector<int>& nodes = detail::Runtime::of(world()).nodes();
  options.ranks_per_node = static_cast<int>(std::count(nodes.begin(), nodes.end(), 0));
  return options;
}

// Whether `counted` bytes are what an amount allows. Names are lengths of the result.
::testing::AssertionResult allows(const Explanation& explanation, const Amount& amount,
                                  const Shape& shape, std::int64_t counted) {
  Bindings bindings;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (const auto name = explanation.result.shape[axis].name()) bindings[*name] = shape[axis];
  }
  const std::optional<std::int64_t> bytes = amount.bytes.evaluate(bindings);
  const bool holds = amount.precision == Amount::Precision::exact      ? bytes == counted
                     : amount.precision == Amount::Precision::at_least ? bytes && bytes <= counted
                                                                       : !bytes || bytes >= counted;
  return ::testing::AssertionResult(holds) << counted << " bytes against\n"
                                           << to_string(explanation);
}

// Runs `call`, and compares all that was predicted with what the transport counts.
void expect_predicted(const std::vector<Explanation>& explanations,
                      const std::function<Tensor()>& call) {
  const std::int64_t before = world().bytes_sent().data;
  std::optional<Tensor> y;
  const BytesSent moved = bytes_moved([&] { y = call(); });
  const Shape sent = world().all_gather({world().bytes_sent().data - before});
  for (const Explanation& explanation : explanations) {
    EXPECT_TRUE(allows(explanation, explanation.bytes_moved, y->shape(), moved.data));
    EXPECT_TRUE(allows(explanation, explanation.control_bytes, y->shape(), moved.control));
    if (const std::optional<Spec> spec = explanation.result.concrete()) {
      EXPECT_EQ(spec->layout(), y->layout());
    }
    if (!explanation.transfers) continue;
    Shape predicted(sent.size());
    for (std::size_t rank = 0; rank < explanation.transfers->matrix.size(); ++rank) {
      const Shape& row = explanation.transfers->matrix[rank];
      predicted[rank] = std::accumulate(row.begin(), row.end(), std::int64_t{0});
    }
    EXPECT_EQ(predicted, sent) << to_string(explanation);
    EXPECT_EQ(explanation.transfers->busiest_sender.bytes,
              *std::max_element(sent.begin(), sent.end()));
  }
}

SymbolicSpec with_named_lengths(SymbolicSpec spec) {
  for (int axis = 0; axis < spec.ndim(); ++axis) {
    spec.shape[axis] = Length::named("L" + std::to_string(axis));
  }
  for (SymbolicPlacement& placement : spec.placements) {
    if (const auto* shard = std::get_if<Shard>(&std::get<Placement>(placement))) {
      const bool segmented = !shard->segments.empty() || shard->direction == Direction::zigzag;
      placement =
          SomeShard{shard->axis, segmented ? Direction::forward : shard->direction, segmented};
    }
  }
  return spec;
}

// With the elements of the index, the figures must be exact. From shapes alone they must hold.
void expect_read_predicted(Random& random, const Array& whole, const Items& items) {
  const Mesh mesh = random_mesh(random, world().size());
  const Tensor x = placed(random, whole, mesh);
  const Index index =
      make_index(items, [&](const Array& array) { return placed_anyhow(random, array, mesh); });
  SCOPED_TRACE(::testing::Message() << x << " [" << index << "]");
  const auto explained = [&](const std::optional<Index>& local) {
    SymbolicInputs inputs{{"x", x.spec()}};
    const std::string expression = expression_for(index, inputs, local);
    return explain(expression, inputs, on_these_nodes());
  };
  const Explanation exact = explained(make_index(items));
  EXPECT_TRUE(exact.transfers && exact.result.concrete()) << to_string(exact);
  expect_predicted({exact, explained({})}, [&] { return x[index]; });
}

// The same, and also where the lengths of the target have names.
void expect_write_predicted(Random& random, const Array& whole, const Items& items) {
  const detail::HeldWarnings of_complex_values;
  const Mesh mesh = random_mesh(random, world().size());
  const Tensor x = placed(random, whole, mesh);
  const Index index =
      make_index(items, [&](const Array& array) { return placed_anyhow(random, array, mesh); });
  const Shape selection = whole[make_index(items)].shape();
  const Shape shape = random.chance(0.5) ? selection : random_broadcast(random, selection);
  const DType dtype = random.chance(0.6) ? whole.dtype() : random.pick(detail::all_dtypes);
  const Operand value = placed_anyhow(random, random_array(random, shape, dtype, 5), mesh);
  const bool accumulate = random.chance(0.5);
  const char* const sign = accumulate ? " += " : " = ";
  SCOPED_TRACE(::testing::Message() << x << " [" << index << "]" << sign << to_string(value));
  const auto explained = [&](const SymbolicSpec& target, const std::optional<Index>& local) {
    SymbolicInputs inputs{{"x", target}, {"v", value.spec()}};
    const std::string statement = expression_for(index, inputs, local) + sign + "v";
    return explain(statement, inputs, on_these_nodes());
  };
  const Explanation exact = explained(x.spec(), make_index(items));
  EXPECT_TRUE(exact.transfers) << to_string(exact);
  expect_predicted({exact, explained(x.spec(), {}), explained(with_named_lengths(x.spec()), {})},
                   [&] {
                     accumulate ? x.accumulate(index, value) : x.set(index, value);
                     return Tensor(x);
                   });
}

TEST(Explain, PredictsTheBytesOfBasicIndicesAndReshards) {
  Random random(70);
  for (int trial = 0; trial < trials(150) && !any_failure(); ++trial) {
    const Array whole = random_array(random, random_shape(random), dtype_for(trial));
    const Mesh mesh = random_mesh(random, world().size());
    const Tensor x = placed(random, whole, mesh);
    const Index index = make_index(random_items(random, whole.shape(), IndexStyle::basic));
    const Layout to = random_layout(
        random, random.chance(0.7) ? mesh : random_mesh(random, world().size()), x[index].shape(),
        random.pick<std::optional<ReduceOp>>({{}, {}, {}, ReduceOp::sum, ReduceOp::max}));
    SymbolicInputs inputs{{"x", x.spec()}};
    const std::string expression = expression_for(index, inputs);
    const Explanation explanation =
        explain(expression, inputs, on_these_nodes({.to = to.placements(), .to_mesh = to.mesh()}));
    EXPECT_TRUE(explanation.transfers && explanation.control_bytes.number() == 0);
    std::int64_t held = 0;
    expect_predicted({explanation}, [&] {
      Tensor y = x[index].reshard(to.mesh(), to.placements());
      held = x.local().nbytes() + y.local().nbytes();
      return y;
    });
    const Shape all_held = world().all_gather({held});
    const std::int64_t most = *std::max_element(all_held.begin(), all_held.end());
    if (infer(x.spec(), index).is_view) {
      EXPECT_EQ(explanation.peak_bytes.number(), most);
    } else {  // The copy of an element comes on top.
      EXPECT_GE(explanation.peak_bytes.bytes.number(), most);
    }
  }
}

TEST(Explain, PredictsTheBytesOfMasksAndPositions) {
  Random random(71);
  for (int trial = 0; trial < trials(150) && !any_failure(); ++trial) {
    const Array whole = random_array(random, random_shape(random, 1), dtype_for(trial));
    const IndexStyle style = trial % 3 == 0 ? IndexStyle::leading_mask : IndexStyle::any;
    expect_read_predicted(random, whole, random_items(random, whole.shape(), style));
  }
}

TEST(Explain, PredictsTheBytesOfWrites) {
  constexpr std::array styles{IndexStyle::basic, IndexStyle::leading_mask, IndexStyle::any,
                              IndexStyle::any};
  Random random(74);
  for (int trial = 0; trial < trials(300) && !any_failure(); ++trial) {
    const Array whole = random_array(random, random_shape(random), random.pick(detail::all_dtypes));
    const Items items = random_items(random, whole.shape(), styles.at(trial % styles.size()));
    expect_write_predicted(random, whole, items);
  }
}

// A mask with short runs, an outer index, and positions that repeat and mostly name one rank.
TEST(Explain, PredictsTheBytesOfLargerIndices) {
  Random random(75);
  for (int trial = 0; trial < trials(15) && !any_failure(); ++trial) {
    const Array whole = random_array(random, {150, 6}, DType::int16);
    const auto positions = [&](const Shape& shape, int most) {
      return random_array(random, shape, DType::int64, most);
    };
    for (const Items& items :
         {Items{random_mask(random, whole.shape())},
          Items{positions({40, 1}, 149), positions({1, 9}, 5)}, Items{positions({400}, 30)}}) {
      expect_read_predicted(random, whole, items);
      expect_write_predicted(random, whole, items);
    }
  }
}

TEST(Explain, PredictsTheBytesOfComparisonsAndCasts) {
  Random random(72);
  for (int trial = 0; trial < trials(40) && !any_failure(); ++trial) {
    const Array whole = random_array(random, random_shape(random), DType::int16);
    const Mesh mesh = random_mesh(random, world().size());
    const Tensor x = placed(random, whole, mesh);
    const Tensor y =
        placed(random, random_array(random, random_broadcast(random, x.shape()), x.dtype()), mesh);
    const Explanation explanation =
        explain("x.astype(int64) < y", {{"x", x.spec()}, {"y", y.spec()}}, on_these_nodes());
    EXPECT_TRUE(explanation.transfers);
    expect_predicted({explanation}, [&] { return x.astype(DType::int64) < y; });
  }
}

TEST(Explain, PredictsTheBytesOfSelections) {
  Random random(76);
  for (int trial = 0; trial < trials(40) && !any_failure(); ++trial) {
    const Mesh mesh = random_mesh(random, world().size());
    const Tensor x = placed(random, random_array(random, {5, 4}, DType::int16), mesh);
    const Array mask = random_mask(random, random_broadcast(random, {2, 5, 4}));
    const Array truths = random_array(random, {3, 5}, DType::int8, 1);
    const Array pairs = random_array(random, {6, 2}, DType::int32, 3);
    const Operand m = placed_anyhow(random, mask, mesh);
    const Tensor t = placed(random, truths, mesh);
    const Operand p = placed_anyhow(random, pairs, mesh);
    const SymbolicInputs shapes{{"x", x.spec()}, {"m", m.spec()}, {"t", t.spec()}, {"p", p.spec()}};
    SymbolicInputs elements = shapes;
    elements.at("m").array = mask;
    elements.at("t").array = truths;
    elements.at("p").array = pairs;
    const auto expect = [&](const char* expression, const std::function<Tensor()>& call) {
      const Explanation exact = explain(expression, elements, on_these_nodes());
      EXPECT_TRUE(exact.transfers) << to_string(exact);
      expect_predicted({exact, explain(expression, shapes, on_these_nodes())}, call);
    };
    expect("masked_select(x, m)", [&] { return masked_select(x, m); });
    expect("nonzero(t)[1]", [&] { return nonzero(t)[1]; });
    expect("gather_nd(x, p)", [&] { return gather_nd(x, p); });
  }
}

}  // namespace
}  // namespace shardex::testing
