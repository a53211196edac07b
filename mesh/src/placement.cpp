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

// What follows the axis of a Shard, or the length of a Segment.
template <class ShardOrSegment>
void read_sizes_and_direction(Scanner& in, ShardOrSegment& split) {
  if (in.take("zigzag")) {
    split.direction = Direction::zigzag;
  } else if (in.take("backward") || in.take("back")) {
    split.direction = Direction::backward;
  }
  if (!in.take("[")) return;
  do {
    split.sizes.push_back(in.number(0, INT64_MAX));
  } while (in.take(","));
  in.expect("]");
}

// After the opening brace.
std::vector<Segment> read_segments(Scanner& in, int depth) {
  if (depth > max_axes) in.refuse("at most " + std::to_string(max_axes) + " levels of segments");
  std::vector<Segment> segments;
  do {
    const std::int64_t first = in.number(0, INT64_MAX);
    const bool repeats = in.take("x");
    if (repeats && in.take("{")) {
      segments.push_back(Segment::repeated(first, read_segments(in, depth + 1)));
      continue;
    }
    Segment segment(repeats ? in.number(0, INT64_MAX) : first);
    read_sizes_and_direction(in, segment);
    segments.push_back(repeats ? Segment::repeated(first, {segment}) : segment);
  } while (in.take(","));
  in.expect("}");
  return segments;
}

void read_split(Scanner& in, Shard& shard) {
  if (!in.take("{")) return read_sizes_and_direction(in, shard);
  shard.segments = read_segments(in, 1);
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

template <class ShardOrSegment>
std::string sizes_and_direction_text(const ShardOrSegment& split) {
  constexpr std::array directions{"", "back", "zigzag"};
  const std::string text = directions.at(static_cast<int>(split.direction));
  return split.sizes.empty() ? text : text + "[" + detail::join(split.sizes, ",") + "]";
}

std::string segment_text(const Segment& segment) {
  if (segment.parts.empty())
    return std::to_string(segment.length) + sizes_and_direction_text(segment);
  const std::string parts = detail::join(segment.parts, ",", segment_text);
  const bool is_bare = segment.parts.size() == 1 && segment.parts[0].parts.empty();
  return std::to_string(segment.count) + (is_bare ? "x" + parts : "x{" + parts + "}");
}

std::string show(const Placement& placement) {
  if (const auto* shard = std::get_if<Shard>(&placement)) {
    std::string text = "S" + std::to_string(shard->axis) + sizes_and_direction_text(*shard);
    if (shard->segments.empty()) return text;
    return text + "{" + detail::join(shard->segments, ",", segment_text) + "}";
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

Segment Segment::repeated(std::int64_t count, std::vector<Segment> parts) {
  Segment segment(0);
  segment.count = count;
  segment.parts = std::move(parts);
  return segment;
}

Shard Shard::segmented(int axis, std::vector<Segment> segments) {
  Shard shard(axis);
  shard.segments = std::move(segments);
  return shard;
}

Placements parse_placements(std::string_view text) {
  Scanner in("layout", text,
             "R, S0, 'S0,S1', P, Pmax, Only2, 'S0[3,0,5]', 'S0back[1,2]', S0zigzag or 'S0{8,4}'");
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
