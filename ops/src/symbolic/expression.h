#pragma once

#include <map>
#include <string>
#include <vector>

#include "ops/src/expression/tree.h"
#include "ops/src/symbolic/symbols.h"

namespace shardex::detail {

/// What is inferred for the inputs of an expression, and for each of its distinct parts.
struct Trace {
  struct Step {
    const Node* node;
    Sketch value;
  };

  std::map<std::string, Sketch> inputs;
  std::vector<Step> steps;  ///< Inner parts first, and the whole expression last.
};

/// Whether it is one integer of which nothing is known.
[[nodiscard]] bool lacks_value(const SymbolicSpec& spec);

[[nodiscard]] Trace trace_of(const Expression& expression, const SymbolicInputs& inputs,
                             Symbols& symbols);

}  // namespace shardex::detail
