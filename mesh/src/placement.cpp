#include "shardex/placement.h"

#include <array>

#include "mesh/src/scanner.h"
#include "mesh/src/text.h"
#include "shardex/mesh.h"

namespace shardex {
namespace {

using detail::Scanner;

constexpr std::array<std::string_view, 5> op_names{"sum", "prod", "max", "min", "avg"};

// Reads what follows a placement's name, which may stand in parentheses.
template <class Read>
Placement arguments(Scanner& in, Read read) {
  const bool bracketed = in.take("(");
  Placement placement = read(bracketed);
  if (bracketed) in.expect(")");
  return placement;
}

// What follows the axis of a Shard.
void read_split(Scanner& in, Shard& shard) {
  if (in.take("backward") || in.take("back")) shard.direction = Direction::backward;
  if (!in.take("[")) return;
  do {
    shard.sizes.push_back(in.number(0, INT64_MAX));
  } while (in.take(","));
  in.expect("]");
}

Placement read_shard(Scanner& in) {
  Placement placement = arguments(in, [&](bool bracketed) {
    if (bracketed && (in.take("dim") || in.take("axis"))) in.expect("=");
    Shard shard(static_cast<int>(in.number(-max_axes, max_axes - 1)));
    if (bracketed && in.take(",")) read_split(in, shard);
    return shard;
  });
  if (auto& shard = std::get<Shard>(placement); shard.sizes.empty()) read_split(in, shard);
  return placement;
}

Partial read_op(Scanner& in) {
  const bool quoted = in.take("'") || in.take("\"");
  Partial partial;
  if (in.take("product")) {
    partial.op = ReduceOp::prod;
  } else if (in.take("mean")) {
    partial.op = ReduceOp::avg;
  } else {
    for (std::size_t op = 0; op < op_names.size(); ++op) {
      if (in.take(op_names[op])) {
        partial.op = static_cast<ReduceOp>(op);
        break;
      }
    }
  }
  if (quoted && !in.take("'")) in.expect("\"");
  return partial;
}

Placement read_placement(Scanner& in) {
  if (in.take("replicated") || in.take("replicate") || in.take("r")) {
    return arguments(in, [](bool) { return Replicate{}; });
  }
  if (in.take("shard") || in.take("s")) return read_shard(in);
  if (in.take("partial") || in.take("p")) return arguments(in, [&](bool) { return read_op(in); });
  if (in.take("only")) {
    return arguments(in,
                     [&](bool) { return Only(static_cast<int>(in.number(0, Mesh::max_size))); });
  }
  in.refuse("a placement");
}

std::string show(const Placement& placement) {
  if (const auto* shard = std::get_if<Shard>(&placement)) {
    std::string text = "S" + std::to_string(shard->axis);
    if (shard->direction == Direction::backward) text += "back";
    return shard->sizes.empty() ? text : text + "[" + detail::join(shard->sizes, ",") + "]";
  }
  if (const auto* partial = std::get_if<Partial>(&placement)) {
    return partial->op == ReduceOp::sum ? "P" : "P" + to_string(partial->op);
  }
  if (const auto* only = std::get_if<Only>(&placement)) {
    return "Only" + std::to_string(only->coordinate);
  }
  return "R";
}

}  // namespace

Placements parse_placements(std::string_view text) {
  Scanner in("layout", text, "R, S0, 'S0,S1', P, Pmax, Only2, 'S0[3,0,5]' or 'S0back[1,2]'");
  const std::string_view close = in.take("[") ? "]" : in.take("(") ? ")" : "";
  Placements placements;
  bool closed = false;
  do {
    // Python prints a tuple of one with a trailing comma.
    closed = !close.empty() && !placements.empty() && in.take(close);
    if (closed) break;
    if (placements.size() == Mesh::max_dims) {
      in.refuse("at most " + std::to_string(Mesh::max_dims) + " placements");
    }
    placements.push_back(read_placement(in));
  } while (in.take(","));
  if (!closed) in.expect(close);
  in.expect_end();
  return placements;
}

std::string to_string(const Placements& placements) { return detail::join(placements, ",", show); }

std::string to_string(ReduceOp op) { return std::string(op_names.at(static_cast<int>(op))); }

}  // namespace shardex
