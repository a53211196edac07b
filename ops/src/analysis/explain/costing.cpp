#include "ops/src/analysis/explain/costing.h"

#include <set>

#include "ops/src/analysis/explain/calls.h"
#include "ops/src/analysis/explain/known_index.h"
#include "ops/src/analysis/explain/writes.h"
#include "ops/src/analysis/expression/evaluator.h"
#include "ops/src/analysis/symbolic/reads.h"

namespace shardex::detail {
namespace {

// The values of an expression that has been inferred, whose operations record what they cost.
class Costing {
 public:
  using Operand = Sketch;
  using Item = SketchItem;

  Costing(Costs& costs, const Trace& trace, Symbols& symbols)
      : costs_(costs), trace_(trace), engine_(costs, symbols) {}

  template <class Compute>
  Sketch visit(const Node& node, Compute compute) {
    Sketch computed = compute();
    Sketch value = *trace_.find(node);
    value.gathered = std::move(computed.gathered);
    value.traffic = Traffic::none;  // So that each result has that of its own step alone.
    if (!value.known.concrete() && computed.known.concrete()) {
      value.known.placements = computed.known.placements;
    }
    return value;
  }

  // A single number needs no value here, since `visit` has it from the trace.
  static Sketch some_number() { return literal(0); }
  static Sketch number(const Length& /*value*/) { return some_number(); }
  static std::optional<Sketch> unknown() { return some_number(); }
  static std::string known_names() { return {}; }

  static Sketch literal(const shardex::Operand& value) { return Sketch(SymbolicSpec::of(value)); }
  static Item item(const Sketch& x) { return as_item(x); }
  static Item slice(const SymbolicSlice& slice) { return slice; }
  static bool is_basic(const SketchIndex& items) { return has_no_array(items); }

  std::optional<Sketch> find(const std::string& name) {
    const auto input = trace_.inputs.find(name);
    if (input == trace_.inputs.end()) return some_number();
    if (held_.insert(name).second) costs_.hold_input(input->second.known);
    return input->second;
  }

  std::optional<Length> integer(const Sketch& x) {
    costs_.collect(Costs::Cargo::data, x.known);
    return x.known.values ? std::optional(x.known.values->front()) : std::nullopt;
  }

  Sketch get(const Sketch& x, const SketchIndex& items) { return engine_.get(x, items); }

  std::vector<Sketch> call(const Arguments<Sketch>& arguments) {
    return run_on(engine_, arguments);
  }
  static bool shares(const Sketch& view, const Sketch& /*x*/) { return view.is_view; }
  static void pick(std::size_t /*number*/) {}

 private:
  Costs& costs_;
  const Trace& trace_;
  CostingEngine engine_;
  std::set<std::string> held_;
};

}  // namespace

Sketch cost_statement(Costs& costs, const Statement& statement, const Trace& trace,
                      Symbols& symbols) {
  Costing costing(costs, trace, symbols);
  const Evaluator evaluator(statement.value, costing);
  Sketch value = evaluator.value(statement.value.root);
  if (!statement.target) return value;

  const auto [name, view, index] = evaluator.target(*statement.target);
  const std::optional<Spec> spec = view.known.concrete();
  const std::optional<Index> items = index_of_specs(known_index(index));
  if (spec && items && !statement.accumulate) check_list_fits(statement.value.root, *spec, *items);
  const WriteMode mode{statement.accumulate ? "accumulate" : "set", statement.accumulate};
  const bool overlaps = value.is_view && trace.steps.front().node->name == name;
  cost_write(costs, symbols, {mode, view, index, value, overlaps});
  cost_gathering(costs, view, index);
  return value;
}

}  // namespace shardex::detail
