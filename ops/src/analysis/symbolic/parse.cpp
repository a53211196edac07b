#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "ops/src/analysis/expression/arithmetic.h"
#include "ops/src/analysis/expression/lexer.h"
#include "ops/src/analysis/symbolic/expression.h"
#include "ops/src/analysis/symbolic/sketch.h"
#include "shardex/facts.h"

namespace shardex {

using namespace detail;

namespace {

Length length_of(std::string_view text, const Node& node) {
  if (node.is_arithmetic()) {
    return arithmetic(text, node, [&](const Node& part) { return length_of(text, part); });
  }
  if (node.kind == Node::Kind::name) return Length::named(node.name);
  if (node.kind == Node::Kind::unknown) return Length::unknown();
  if (node.kind != Node::Kind::number || node.number.dtype() != DType::int64) {
    fail_at(ErrorKind::value, text, node.at,
            "expected an integer of 64 bits, a name, ? or +, -, *, //, min and max of them");
  }
  return std::get<std::int64_t>(node.number.value());
}

Length read_length(Lexer& in) { return length_of(in.text(), parse_sum(in)); }

void expect_end(const Lexer& in, std::string_view or_else) {
  if (in.peek().kind != Token::Kind::end) in.refuse(fmt::format("{} or the end", or_else));
}

// Lengths up to `close`, which is empty for the end of the text.
SymbolicShape read_shape(Lexer& in, std::string_view close) {
  SymbolicShape shape;
  while (!in.take(close)) {
    const std::size_t at = in.peek().at;
    if (shape.size() == max_axes) in.refuse(fmt::format("at most {} axes", max_axes));
    const Length length = read_length(in);
    if (length.number().value_or(0) < -1) {
      fail_at(ErrorKind::value, in.text(), at,
              fmt::format("got the length {}; expected 0 or more, or -1 for unknown",
                          to_string(length)));
    }
    shape.push_back(length == -1 ? Length::unknown() : length);
    if (!in.sees(close) && !in.take(",")) {
      in.refuse(close.empty() ? "',' or the end" : fmt::format("',' or '{}'", close));
    }
  }
  return shape;
}

void read_values(Lexer& in, const SymbolicShape& shape, std::size_t axis,
                 std::vector<Length>& values) {
  if (axis == shape.size()) {
    if (values.size() == SymbolicSpec::max_values) {
      in.refuse(fmt::format("at most {} values", SymbolicSpec::max_values));
    }
    const bool truth = in.sees("True");
    values.push_back(in.take("True") || in.take("False") ? Length(truth ? 1 : 0) : read_length(in));
    return;
  }
  const std::size_t at = in.peek().at;
  in.expect("[");
  std::int64_t count = 0;
  for (; !in.take("]"); ++count) {
    read_values(in, shape, axis + 1, values);
    if (!in.sees("]") && !in.take(",")) in.refuse("',' or ']'");
  }
  if (shape[axis] != count) {
    fail_at(ErrorKind::value, in.text(), at,
            fmt::format("got a list of {} for shape {}; expected {}", count, to_string(shape),
                        to_string(shape[axis])));
  }
}

// Each entry with a `?` is read as the nearest known placement.
SymbolicPlacements read_placements(std::string_view text) {
  std::string plain;
  std::vector<std::pair<std::size_t, char>> open;
  const std::size_t first = text.find_first_not_of(" \t");
  const int top = first != text.npos && (text[first] == '[' || text[first] == '(') ? 1 : 0;
  std::size_t entry = 0;
  int depth = 0;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if ((c == ' ' || c == '\t') && (plain.ends_with(' ') || plain.ends_with('\t'))) continue;
    const std::size_t before = plain.find_last_not_of(" \t");
    const bool starts_entry = before == plain.npos || plain[before] == ',' ||
                              (top && before == std::min<std::size_t>(first, 1));
    if (!starts_entry && (text.substr(at, 3) == "[?]" || text.substr(at, 3) == "{?}")) {
      open.emplace_back(entry, c);
      at += 2;
    } else if (c == '?' && depth == top && (starts_entry || std::tolower(plain[before]) == 'y')) {
      open.emplace_back(entry, starts_entry ? 'R' : 'O');
      plain += starts_entry ? 'R' : '0';
    } else {
      depth +=
          (c == '[' || c == '(' || c == '{' ? 1 : 0) - (c == ']' || c == ')' || c == '}' ? 1 : 0);
      entry += c == ',' && depth == top ? 1 : 0;
      plain += c;
    }
  }
  const Placements known = parse_placements(plain);
  SymbolicPlacements placements(known.begin(), known.end());
  for (const auto& [dim, kind] : open) {
    const auto* shard = dim < known.size() ? std::get_if<Shard>(&known[dim]) : nullptr;
    const bool is_shard = kind == '[' || kind == '{';
    const bool is_bare = shard != nullptr && shard->sizes.empty() && shard->segments.empty() &&
                         shard->direction != Direction::zigzag;
    if (dim >= known.size() || (is_shard && !is_bare)) {
      throw Error(ErrorKind::value, "layout",
                  "expected [?] only in place of a Shard's sizes, and {?} of its segments");
    }
    placements[dim] = is_shard
                          ? SymbolicPlacement(SomeShard{shard->axis, shard->direction, kind == '{'})
                      : kind == 'O' ? SymbolicPlacement(SomeOnly{})
                                    : SomePlacement{};
  }
  return placements;
}

std::optional<Fact::Relation> take_relation(Lexer& in) {
  using enum Fact::Relation;
  constexpr std::array<std::pair<std::string_view, Fact::Relation>, 6> relations{
      {{"<", less},
       {"<=", less_equal},
       {"==", equal},
       {"=", equal},
       {">=", greater_equal},
       {">", greater}}};
  for (const auto& [symbol, relation] : relations) {
    if (in.take(symbol)) return relation;
  }
  return std::nullopt;
}

}  // namespace

Length parse_length(std::string_view text) {
  Lexer in(text);
  Length length = read_length(in);
  expect_end(in, "+, -, *, //");
  return length;
}

SymbolicShape parse_shape(std::string_view text) {
  Lexer in(text);
  // Python prints a shape in parentheses, but `(S + 1) // 2` opens with one too.
  const std::size_t last = text.find_last_not_of(" \t\r\n");
  int depth = 0;
  const bool is_tuple =
      in.sees("(") && std::ranges::find_if(text.substr(in.peek().at), [&](char c) {
                        return (depth += (c == '(') - (c == ')')) == 0;
                      }) == text.begin() + last;
  const std::string_view close = in.take("[") ? "]" : is_tuple && in.take("(") ? ")" : "";
  SymbolicShape shape = read_shape(in, close);
  expect_end(in, "nothing");
  return shape;
}

SymbolicSpec parse_spec(std::string_view text, const std::optional<Mesh>& mesh) {
  Lexer in(text);
  if (in.peek().kind != Token::Kind::word) in.refuse("a dtype, as in float32[B, 128]");
  const Token name = in.next();
  const DType dtype = located(text, name.at, [&] { return parse_dtype(name.text); });
  const std::size_t shape_at = in.peek().at;
  in.expect("[");
  const SymbolicShape shape = read_shape(in, "]");
  SymbolicSpec spec = located(text, shape_at, [&] { return SymbolicSpec(dtype, shape); });
  if (const std::size_t at = in.peek().at; in.take("=")) {
    read_values(in, shape, 0, spec.values.emplace());
    located(text, at, [&] { check_values(spec); });
  }
  if (!in.take(":") && in.peek().kind == Token::Kind::end) return spec;

  const std::size_t at = in.peek().at;
  const std::size_t on = std::min(text.find(" on ", at), text.size());
  const SymbolicPlacements placements =
      located(text, at, [&] { return read_placements(text.substr(at, on - at)); });
  if (on == text.size() && !mesh) {
    fail_at(ErrorKind::value, text, at, "got placements without a mesh; expected one, such as 2x4");
  }
  const Mesh grid = on == text.size()
                        ? *mesh
                        : located(text, on + 4, [&] { return parse_mesh(text.substr(on + 4)); });
  SymbolicSpec placed =
      located(text, at, [&] { return SymbolicSpec(dtype, shape, grid, placements); });
  placed.values = spec.values;
  return placed;
}

Facts parse_facts(std::string_view text) {
  Facts facts;
  Lexer in(text);
  while (in.peek().kind != Token::Kind::end) {
    std::size_t at = in.peek().at;
    Length left = read_length(in);
    std::optional<Fact::Relation> relation = take_relation(in);
    if (!relation) in.refuse("<, <=, ==, >= or >");
    for (; relation; relation = take_relation(in)) {
      const std::size_t right_at = in.peek().at;
      if (facts.list().size() == most_facts) in.refuse(fmt::format("at most {} facts", most_facts));
      const Length right = read_length(in);
      located(text, at, [&] { facts.assume({left, *relation, right}); });
      left = right;
      at = right_at;
    }
    if (!in.take(",") && !in.take(";") && !in.take("and")) expect_end(in, "','");
  }
  return facts;
}

}  // namespace shardex
