#include "check.h"

namespace {

namespace pd = sx::paddle;

sx::Length named(const char* name) { return sx::Length::named(name); }

void lengths() {
  const sx::Length s = named("S");
  const sx::Length mixed = sx::max(sx::min(sx::floor_div(2 * s + 1, 3), s - 1), -s);
  CHECK(mixed.evaluate(sx::Bindings{{"S", 10}}) == 7 && !mixed.evaluate({}));
  CHECK(sx::parse_length(sx::to_string(mixed)) == mixed && printed(s - 1) == "S - 1");
  CHECK(s.name() == "S" && mixed.names().size() == 1 && sx::Length(3).number() == 3);
  CHECK(sx::Length::unknown().is_unknown() && sx::Length().number() == 0);
  const sx::SymbolicShape shape = sx::parse_shape("[S, -1]");
  CHECK(sx::to_string(shape) == "[S, -1]" && sx::symbolic_shape({4, -1})[1].is_unknown());

  sx::Facts facts = sx::parse_facts("S >= 3");
  facts.assume(s <= 8);
  facts.assume_lengths({named("T")});
  CHECK(facts.proves(s > 2) && facts.proves(s < 9) && facts.proves(named("T") >= 0));
  CHECK(facts.allows(sx::equal(s, 4)) && !facts.allows(sx::equal(s, 9)));
  CHECK(facts.simplify(sx::max(s, 1)) == s && facts.names().contains("T"));
  CHECK(sx::to_string(facts.list()[0]) == "S >= 3" && sx::to_string(facts).starts_with("S >= 3"));
  const sx::Length count = facts.fresh(s);
  using enum sx::Fact::Relation;
  CHECK(facts.proves(sx::Fact{.left = count, .relation = less_equal, .right = 8}));
  for (const auto relation : {less, equal, greater_equal, greater}) {
    CHECK(!facts.proves({count, relation, 4}));
  }
}

void specs() {
  const sx::Mesh mesh = sx::parse_mesh("2x2x2x2");
  const sx::SymbolicPlacements open{sx::SomeShard{.axis = 0, .direction = sx::Direction::forward},
                                    sx::SomeOnly{}, sx::SomePlacement{},
                                    sx::SymbolicPlacement(sx::Placement(sx::Replicate()))};
  const sx::SymbolicSpec x(sx::DType::int8, {named("S")}, mesh, open);
  CHECK(sx::to_string(open) == "S0[?],Only?,?,R" && x.ndim() == 1 && !x.concrete());
  const sx::SymbolicSpec again = sx::parse_spec("int8[S]:S0[?],Only?,?,R", mesh);
  CHECK(again.dtype == x.dtype && again.shape == x.shape && again.mesh == x.mesh);
  CHECK(again.placements == open && sx::to_string(again) == sx::to_string(x));
  CHECK(sx::SymbolicSpec::holding(x.shape).item() == named("S"));
  const sx::SymbolicSpec five = sx::SymbolicSpec::of(5);
  CHECK(five.number == sx::Scalar(5) && five.values == std::vector<sx::Length>{5});
  static_assert(sx::SymbolicSpec::max_values >= 256);
}

void reads() {
  const sx::Spec x(sx::DType::int8, sx::Layout(sx::parse_mesh("4"), {10}, {sx::Shard(0)}));
  const sx::Inference view = sx::infer(x, sx::Slice{2, 7});
  CHECK(view.is_view && view.traffic == sx::Traffic::none);
  CHECK(view.layout && view.layout->sizes(0) == sx::Shape{1, 3, 1, 0});
  CHECK(sx::infer(x, sx::Spec(sx::DType::bool_, {10})).traffic == sx::Traffic::counts);
  CHECK(sx::infer(x, std::vector{9, 0}).traffic == sx::Traffic::selected);
  CHECK(sx::SymbolicSpec(x).concrete().has_value());

  const sx::SymbolicSpec v(sx::DType::int8, {named("S")});
  sx::Facts facts = sx::parse_facts("S >= 3");
  const sx::SymbolicItem tail = sx::SymbolicSlice{.start = 1, .stop = {}, .step = 1};
  const sx::SymbolicIndex index{tail};
  CHECK(sx::infer(v, index, facts).shape[0] == named("S") - 1);
  CHECK(sx::infer("v[1:]", sx::SymbolicInputs{{"v", v}}, facts).shape[0] == named("S") - 1);
  CHECK(sx::normalize(v.shape, sx::parse_symbolic_index("0:S"), facts).empty());
  const auto fused = sx::fuse(v.shape, index, sx::symbolic_index(sx::Slice{.stop = -1}), {});
  CHECK(fused && sx::to_string(*fused) == "1:-1");
  const auto bound = sx::concrete_index(sx::parse_symbolic_index("k:"), {{"k", 2}});
  CHECK(bound && sx::to_string(*bound) == "2:");

  const pd::SliceAttributes two{.axes = {0}, .starts = {0}, .ends = {sx::Length(2)}};
  const pd::SliceAttributes back{.axes = {0}, .starts = {2}, .ends = {0}, .strides = {-1}};
  CHECK(pd::infer_slice(v, two, facts, pd::Policy::in_place).shape[0] == 2);
  CHECK(pd::infer_strided_slice(v, back, facts, pd::Policy::unshard).shape[0] == 2);
  const pd::SetValueAttributes first{.axes = {0}, .starts = {0}, .ends = {1}};
  CHECK(pd::infer_set_value(v, first, sx::SymbolicSpec::of(1), facts).shape == v.shape);
}

void explanations() {
  const sx::SymbolicSpec x = sx::parse_spec("int8[8]:S0 on 2");
  const sx::ExplainOptions options{.to = sx::parse_placements("S0"),
                                   .to_mesh = sx::parse_mesh("2"),
                                   .ranks_per_node = 1,
                                   .facts = {}};
  const sx::Explanation plan = sx::explain("x[2:]", {{"x", x}}, options);
  CHECK(plan.expression == "x[2:]" && plan.source_name == "x" && plan.source.shape == x.shape);
  CHECK(plan.result.shape[0] == 6 && !plan.is_view && plan.facts.list().empty());
  const sx::Amount& moved = plan.bytes_moved;
  CHECK(moved.bytes == 1 && moved.precision == sx::Amount::Precision::exact);
  CHECK(moved.precision != sx::Amount::Precision::at_most);
  CHECK(moved.precision != sx::Amount::Precision::at_least);
  CHECK(plan.control_bytes.number() == 0 && plan.bytes_gathered.number() == 8);
  CHECK(plan.peak_bytes.number() == 7);

  using Transfers = sx::Explanation::Transfers;
  const Transfers& transfers = plan.transfers.value();
  const Transfers::Message& message = transfers.messages.at(0);
  CHECK(transfers.count == 1 && message.sender == 1 && message.receiver == 0);
  CHECK(message.bytes == 1 && message.box == sx::Box{{2}, {1}});
  const Transfers::Busiest& sender = transfers.busiest_sender;
  CHECK(sender.number == 1 && sender.bytes == 1 && transfers.busiest_receiver.number == 0);
  CHECK(transfers.ranks == 2 && transfers.group_size == 1 && transfers.matrix[1][0] == 1);
  const Transfers::Nodes& nodes = transfers.nodes.value();
  CHECK(nodes.ranks_per_node == 1 && nodes.bytes_inside == 0 && nodes.bytes_between == 1);
  CHECK(nodes.busiest_sender.number == 1);
  static_assert(Transfers::max_listed >= 256 && Transfers::max_groups >= 32);

  CHECK(!sx::to_string(plan).empty() && !sx::to_grid(x).empty());
  CHECK(sx::to_svg(plan).find("<svg") != std::string::npos);
  CHECK(sx::to_svg(x).find("<svg") != std::string::npos);
}

void checking() {
  sx::Checker checker(sx::parse_facts("S >= 3"), {{"k", 1}});
  const sx::Array x = sx::Array::arange({5});
  const sx::SymbolicSpec spec = sx::parse_spec("int64[S]");
  CHECK(checker.run("x[1:]", {{"x", spec}}, {{"x", x}}).shape() == sx::Shape{4});
  CHECK(checker.bindings().at("S") == 5 && checker.compared() > 0 && checker.skipped().empty());
  CHECK(error_of([&] {
          checker.check("y", spec, x[sx::Slice{1, 3}]);
        }).kind() == sx::ErrorKind::mismatch);
}

}  // namespace

void use_inference() {
  lengths();
  specs();
  reads();
  explanations();
  checking();
}
