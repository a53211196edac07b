#include "shardex/explain.h"

#include <algorithm>

#include "mesh/src/fail.h"
#include "mesh/src/routing.h"
#include "ops/src/analysis/explain/costing.h"
#include "ops/src/array/dtypes.h"

namespace shardex {

using namespace detail;

namespace {

constexpr std::string_view operation = "explain";

// The placements that a result keeps when only its mesh is changed. Sizes belong to the old mesh.
SymbolicPlacements kept_kinds(const SymbolicSpec& result, const Mesh& mesh) {
  if (!result.mesh) return SymbolicPlacements(mesh.ndim());
  SymbolicPlacements kinds = result.placements;
  for (SymbolicPlacement& kind : kinds) {
    if (const std::optional<int> axis = axis_cut(kind)) kind = Placement(Shard(*axis));
  }
  return kinds;
}

std::optional<SymbolicSpec> target_for(const SymbolicSpec& result, const ExplainOptions& options) {
  if (!options.to && !options.to_mesh) return std::nullopt;
  if (!options.to_mesh && !result.mesh) {
    fail(ErrorKind::value, operation,
         "got the layout {} for a local result, and no mesh; expected one, such as 4 or 2x2",
         to_string(*options.to));
  }
  const Mesh& mesh = options.to_mesh ? *options.to_mesh : *result.mesh;
  const SymbolicSpec target(result.dtype, result.shape, mesh,
                            options.to ? SymbolicPlacements(options.to->begin(), options.to->end())
                                       : kept_kinds(result, mesh));
  // A Layout leaves out sizes that are the default.
  const std::optional<Spec> known = target.concrete();
  return known ? SymbolicSpec(*known) : target;
}

// How many ranks a job needs to hold it. Throws for what no job can hold.
int ranks_for(const SymbolicSpec& spec) {
  if (!spec.mesh) return 1;
  const SymbolicPlacement mean = Partial(ReduceOp::avg);
  if (!is_inexact(spec.dtype) && std::ranges::count(spec.placements, mean) > 0) {
    fail(ErrorKind::type, operation, "got Pavg for {}; expected a float or complex dtype",
         to_string(spec.dtype));
  }
  const int last = last_rank(*spec.mesh);
  if (last >= Mesh::max_size) {
    fail(ErrorKind::value, operation, "got a mesh with rank {}; expected ranks below {}", last,
         Mesh::max_size);
  }
  return last + 1;
}

}  // namespace

Explanation explain(std::string_view expression, const SymbolicInputs& inputs,
                    const ExplainOptions& options) {
  if (options.ranks_per_node && *options.ranks_per_node < 1) {
    fail(ErrorKind::value, operation, "got ranks_per_node {}; expected 1 or more",
         *options.ranks_per_node);
  }
  const Statement statement = parse_statement(expression);
  const Node* const written = statement.target ? &*statement.target : nullptr;
  if (written != nullptr && (options.to || options.to_mesh)) {
    fail(ErrorKind::value, operation,
         "got a layout or a mesh to move the result to, but a write has no result; expected "
         "neither");
  }
  Symbols symbols(options.facts, /*with_arrays=*/true);
  const Trace trace = trace_of(statement.value, inputs, symbols, written);
  const Sketch& inferred = *trace.find(statement.value.root);
  const std::optional<SymbolicSpec> moved = target_for(symbols.publish(inferred), options);

  int ranks = moved ? ranks_for(*moved) : 1;
  for (const Trace::Step& step : trace.steps) ranks = std::max(ranks, ranks_for(step.value.known));
  Costs costs(ranks, options.ranks_per_node);
  const Sketch value = cost_statement(costs, statement, trace, symbols);
  const Inference result = symbols.publish(value);
  const std::optional<SymbolicSpec> target = target_for(result, options);
  if (target) {
    // Unknown lengths have names here, by which they equal themselves.
    SymbolicSpec placed = *target;
    placed.shape = value.shape();
    costs.move(Costs::Cargo::data, value.known, placed);
    costs.allocate(placed);
  }

  const auto& [first, source] = trace.steps.front();
  Explanation explanation{.expression = statement.value.text,
                          .source_name = first->name.empty() ? "a literal" : first->name,
                          .source = symbols.publish(source),
                          .result = target.value_or(result),
                          .is_view = result.is_view && !target,
                          .facts = symbols.public_facts()};
  if (written != nullptr) {
    explanation.source_name = expression.substr(statement.value_at);
    explanation.source = result;
    explanation.written = trace.written;
    explanation.result = symbols.publish(trace.inputs.at(explanation.written));
    explanation.result.values.reset();
    explanation.result.array.reset();
    explanation.is_view = false;
  }
  std::move(costs).report(explanation);
  for (Amount* amount : {&explanation.bytes_moved, &explanation.control_bytes,
                         &explanation.bytes_gathered, &explanation.peak_bytes}) {
    amount->bytes = symbols.facts().simplify(amount->bytes);
    if (is_hidden(amount->bytes)) amount->bytes = Length::unknown();
  }
  return explanation;
}

}  // namespace shardex
