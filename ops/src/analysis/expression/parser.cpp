#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <limits>
#include <optional>
#include <utility>

#include "mesh/src/hash.h"
#include "mesh/src/text.h"
#include "ops/src/analysis/expression/lexer.h"
#include "ops/src/analysis/expression/literal.h"
#include "ops/src/analysis/expression/tree.h"

namespace shardex::detail {
namespace {

using Kind = Node::Kind;
using Syntax = Operation::Syntax;

// "astype, gather_nd or transpose".
std::string function_names() {
  std::string text;
  for (const Operation& operation : operations()) {
    if (&operation != find_operation(Syntax::function, operation.name)) continue;
    text += fmt::format("{}{}", text.empty() ? "" : ", ", operation.name);
  }
  return text.replace(text.rfind(','), 1, " or");
}

// "transpose(x, axes=None)".
std::string usage_of(const Operation& operation) {
  const auto shown = [](const Parameter& parameter) {
    const auto& [name, kind, fallback] = parameter;
    return fmt::format("{}{}{}", name, fallback.empty() ? "" : "=", fallback);
  };
  return fmt::format("{}({})", operation.name, join(operation.signature(), ", ", shown));
}

// The argument for each parameter, once it has been read.
using Places = std::vector<std::optional<Node>>;

// The object of a method is the parameter `x`, or else the first.
Places places_for(const Operation& operation, std::optional<Node> object) {
  const std::span<const Parameter> parameters = operation.signature();
  Places places(parameters.size());
  const std::size_t x = std::ranges::find(parameters, "x", &Parameter::name) - parameters.begin();
  places[x % places.size()] = std::move(object);
  return places;
}

std::optional<Node> constant(std::string_view word) {
  std::string lower(word);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const auto number = [](Scalar value) { return Node{.kind = Kind::number, .number = value}; };
  if (lower == "true" || lower == "false") return number(lower == "true");
  if (lower == "inf" || lower == "infinity") return number(std::numeric_limits<double>::infinity());
  if (lower == "nan") return number(std::numeric_limits<double>::quiet_NaN());
  if (lower == "none" || lower == "newaxis") return Node{.kind = Kind::none};
  if (lower == "ellipsis") return Node{.kind = Kind::ellipsis};
  return std::nullopt;
}

bool is_unique(const Node& node) {
  return node.kind == Kind::unknown || node.number != Scalar(node.number);  // A NaN.
}

class Parser {
 public:
  explicit Parser(Lexer& in) : in_(in) {}

  void expect_end() const {
    if (in_.peek().kind != Token::Kind::end) in_.refuse("an operator or the end");
  }

  Node expression(int precedence = Operation::comparison) {
    Node left = unary();
    bool compared = false;
    while (true) {
      const Operation* infix = find_operation(Syntax::infix, in_.peek().text);
      if (infix == nullptr || infix->precedence < precedence) return left;
      const Token sign = in_.next();
      if (infix->precedence == Operation::comparison && std::exchange(compared, true)) {
        refuse(sign.at,
               "comparisons cannot be chained; write (a < b) & (b < c), with the parentheses");
      }
      Node right = expression(infix->precedence + 1);
      if (infix->precedence == Operation::sum && is_number(right)) {
        if (auto number = complex_number(left, sign.text == "-" ? negated(right) : right)) {
          left = std::move(*number);
          continue;
        }
      }
      left = applied(*infix, sign.at, std::move(left));
      adopt(left, std::move(right));
    }
  }

  // With `writes`, it must be a write.
  Statement statement(bool writes) {
    Statement result{{std::string(in_.text()), expression()}};
    const bool updates = in_.sees("-=") || in_.sees("*=") || in_.sees("/=");
    if (updates || in_.sees("=") || in_.sees("+=")) {
      const Operation* const infix =
          updates ? find_operation(Syntax::infix, in_.peek().text.substr(0, 1)) : nullptr;
      result.accumulate = in_.sees("+=");
      result.sign_at = in_.next().at;
      result.value_at = in_.peek().at;
      result.target = std::exchange(result.value.root, expression());
      if (updates) {
        result.update = infix->name;
        Node value =
            std::exchange(result.value.root, applied(*infix, result.sign_at, *result.target));
        adopt(result.value.root, std::move(value));
      }
    } else if (writes || in_.peek().text.ends_with('=')) {
      in_.refuse("'=', '+=', '-=', '*=' or '/='");
    }
    expect_end();
    return result;
  }

  // Entries up to `close`, which is empty for the end of the text. A lone one without a comma is
  // not a tuple.
  Node entries(std::string_view close, bool slices) {
    Node tuple{.kind = Kind::tuple, .at = in_.peek().at};
    bool comma = false;
    do {
      if (in_.sees(close) && (comma || !slices)) break;
      adopt(tuple, slices ? slice_or_expression(close) : expression());
      comma = in_.take(",");
    } while (comma);
    if (!in_.take(close)) {
      in_.refuse(close.empty() ? "',' or the end" : fmt::format("',' or '{}'", close));
    }
    const bool is_list = close == "]" && !slices;
    if (is_list) tuple.kind = Kind::list;
    if (is_list || comma || tuple.children.size() != 1) return tuple;
    return std::move(tuple.children[0]);
  }

 private:
  [[noreturn]] void refuse(std::size_t at, std::string_view problem) const {
    fail_at(ErrorKind::value, in_.text(), at, problem);
  }

  void check_nesting(int levels, std::size_t at) const {
    if (levels <= max_nesting) return;
    refuse(at, fmt::format("nested too deeply; expected at most {} levels", max_nesting));
  }

  void adopt(Node& node, Node child) const {
    node.height = std::max(node.height, child.height + 1);
    check_nesting(node.height, node.at);
    node.children_hash = mix(node.children_hash, child.hash());
    node.children.push_back(std::move(child));
  }

  [[nodiscard]] Node parent(Kind kind, std::size_t at, Node child) const {
    Node node{.kind = kind, .at = at};
    adopt(node, std::move(child));
    return node;
  }

  // A call with its first argument.
  [[nodiscard]] Node applied(const Operation& operation, std::size_t at, Node first) const {
    Node node = parent(Kind::call, at, std::move(first));
    node.operation = &operation;
    return node;
  }

  Node slice_or_expression(std::string_view close) {
    const auto bound = [&] {
      const bool absent = in_.sees(":") || in_.sees(",") || in_.sees(close) || in_.sees("");
      return absent ? Node{.kind = Kind::none, .at = in_.peek().at} : expression();
    };
    const std::size_t at = in_.peek().at;
    Node start = in_.sees(":") ? bound() : expression();
    if (!in_.take(":")) return start;
    Node slice = parent(Kind::slice, at, std::move(start));
    adopt(slice, bound());
    adopt(slice, in_.take(":") ? bound() : Node{});
    return slice;
  }

  // Every recursion passes through here.
  Node unary() {
    check_nesting(++depth_, in_.peek().at);
    const bool has_prefix =
        in_.sees("+") || find_operation(Syntax::prefix, in_.peek().text) != nullptr;
    Node node = has_prefix ? prefixed() : postfixed();
    --depth_;
    return node;
  }

  Node prefixed() {
    const Token sign = in_.next();
    Node operand = unary();
    if (is_number(operand) && (sign.text == "-" || sign.text == "+")) {
      operand.at = sign.at;
      return sign.text == "-" ? negated(std::move(operand)) : std::move(operand);
    }
    const bool plus = sign.text == "+";  // Which is minus twice.
    const Operation& prefix = *find_operation(Syntax::prefix, plus ? "-" : sign.text);
    Node node = applied(prefix, sign.at, std::move(operand));
    return plus ? applied(prefix, sign.at, std::move(node)) : std::move(node);
  }

  Node postfixed() {
    Node node = atom();
    while (true) {
      const std::size_t at = in_.peek().at;
      if (in_.take("[")) {
        node = parent(Kind::subscript, at, std::move(node));
        adopt(node, entries("]", true));
      } else if (!in_.take(".")) {
        return node;
      } else if (const Operation* attribute = find_attribute(in_.peek().text)) {
        in_.next();
        node = completed(*attribute, at, places_for(*attribute, std::move(node)));
      } else {
        node = call(word("an attribute or a method"), std::move(node));
      }
    }
  }

  Node atom() {
    const Token token = in_.peek();
    if (in_.take("(")) return entries(")", false);
    Node node;
    if (in_.take("[")) {
      node = entries("]", false);
    } else if (in_.take("...")) {
      node.kind = Kind::ellipsis;
    } else if (in_.take("?")) {
      node.kind = Kind::unknown;
    } else if (token.kind == Token::Kind::number) {
      std::optional<Node> number = read_number(token.text);
      if (!number) in_.refuse("a number");
      in_.next();
      node = std::move(*number);
    } else {
      node = named();
    }
    node.at = token.at;
    return node;
  }

  Token word(std::string_view expected) {
    if (in_.peek().kind != Token::Kind::word || in_.sees("not")) in_.refuse(expected);
    return in_.next();
  }

  bool take_module() {
    if (!is_module(in_.peek().text)) return false;
    in_.next();
    in_.expect(".");
    return true;
  }

  Node named() {
    const bool in_module = take_module();
    const Token name = word("a name, a number or a list");
    if (std::optional<Node> node = constant(name.text)) return std::move(*node);
    if (in_module || in_.sees("(")) return call(name, std::nullopt, in_module);
    return Node{.kind = Kind::name, .name = std::string(name.text)};
  }

  Node call(const Token& name, std::optional<Node> self, bool in_module = false) {
    const bool compares =
        !self && !in_module && (name.text == "min" || name.text == "max") && has_two_by_place();
    const Operation* operation = find_operation(Syntax::function, name.text, compares);
    if (operation == nullptr) {
      refuse(name.at, fmt::format("there is no function '{:.40}'; expected {}", name.text,
                                  function_names()));
    }
    in_.expect("(");
    Places given = places_for(*operation, std::move(self));
    read_arguments(*operation, given);
    return completed(*operation, name.at, std::move(given));
  }

  // Whether the next call has a second argument without a name, which tells Python's `max(a, b)`
  // from NumPy's `max(x, axis=1)`.
  [[nodiscard]] bool has_two_by_place() const {
    Lexer ahead = in_;
    int depth = 0;
    do {
      const std::string_view token = ahead.next().text;
      depth += (token == "(" || token == "[" ? 1 : 0) - (token == ")" || token == "]" ? 1 : 0);
      if (depth == 1 && token == ",") return ahead.next().text != ")" && !ahead.sees("=");
    } while (depth > 0 && depth <= max_nesting && !ahead.sees(""));
    return false;
  }

  // The call, with the fallbacks of the arguments that were left out.
  [[nodiscard]] Node completed(const Operation& operation, std::size_t at, Places given) const {
    Node node{.kind = Kind::call, .at = at, .operation = &operation};
    for (std::size_t place = 0; place < given.size(); ++place) {
      if (!given[place]) {
        const Parameter& parameter = operation.parameters.at(place);
        if (parameter.fallback.empty()) {
          refuse(at, fmt::format("got no argument '{}'; expected {}", parameter.name,
                                 usage_of(operation)));
        }
        given[place] = parameter.kind == Parameter::Kind::word
                           ? Node{.kind = Kind::word, .name = std::string(parameter.fallback)}
                           : parse_expression(parameter.fallback).root;
        given[place]->at = at;
      }
      adopt(node, std::move(*given[place]));
    }
    return node;
  }

  // Up to the closing parenthesis, each into the place of its parameter.
  void read_arguments(const Operation& operation, Places& given) {
    const std::span<const Parameter> parameters = operation.signature();
    bool by_name = false;
    for (std::size_t next = 0; !in_.take(")"); ++next) {
      if (next < given.size() && given[next] && !by_name) ++next;
      const std::size_t at = in_.peek().at;
      std::size_t place = next;
      if (const std::optional<std::string_view> name = take_keyword()) {
        by_name = true;
        place = std::ranges::find(parameters, *name, &Parameter::name) - parameters.begin();
      } else if (by_name) {
        refuse(at, "got an argument without a name after one with a name; expected name=value");
      } else if (place == given.size() && operation.on_integers != nullptr) {
        given.emplace_back();
      }
      if (place == given.size() || given[place]) {
        refuse(at, "got an unknown or extra argument; expected " + usage_of(operation));
      }
      const Parameter::Kind kind = parameters[std::min(place, parameters.size() - 1)].kind;
      const bool spreads = kind == Parameter::Kind::axes || kind == Parameter::Kind::lengths;
      if (spreads && !by_name && place + 1 == parameters.size()) {
        given[place] = entries(")", false);
        return;
      }
      given[place] = kind == Parameter::Kind::dtype
                         ? Node{.kind = Kind::dtype, .at = at, .dtype = dtype()}
                     : kind == Parameter::Kind::word
                         ? Node{.kind = Kind::word, .at = at, .name = std::string(quoted("a word"))}
                         : expression();
      if (!in_.sees(")") && !in_.take(",")) in_.refuse("',' or ')'");
    }
  }

  // The `name` of `name=`.
  std::optional<std::string_view> take_keyword() {
    Lexer ahead = in_;
    const Token name = ahead.next();
    if (name.kind != Token::Kind::word || !ahead.take("=")) return std::nullopt;
    in_ = ahead;
    return name.text;
  }

  // With or without quotes.
  std::string_view quoted(std::string_view expected) {
    if (in_.peek().kind != Token::Kind::string) return word(expected).text;
    const std::string_view text = in_.next().text;
    return text.substr(1, text.size() - 2);
  }

  DType dtype() {
    take_module();
    const std::size_t at = in_.peek().at;
    const std::string_view name = quoted("a dtype");
    if (name == "bool_") return DType::bool_;
    if (name == "int") return DType::int64;
    if (name == "float") return DType::float64;
    if (name == "complex") return DType::complex128;
    return located(in_.text(), at, [&] { return parse_dtype(name); });
  }

  Lexer& in_;
  int depth_ = 0;
};

}  // namespace

Expression parse_expression(std::string_view text) {
  Lexer in(text);
  Parser parser(in);
  Node root = parser.expression();
  parser.expect_end();
  return {std::string(text), std::move(root)};
}

Expression parse_subscript(std::string_view text) {
  Lexer in(text);
  return {std::string(text), Parser(in).entries("", true)};
}

Statement parse_statement(std::string_view text) {
  Lexer in(text);
  return Parser(in).statement(false);
}

Assignment parse_assignment(std::string_view text) {
  Lexer in(text);
  const Statement write = Parser(in).statement(true);
  return {std::string(text.substr(0, write.sign_at)), std::string(text.substr(write.value_at)),
          write.accumulate, std::string(write.update)};
}

Node parse_sum(Lexer& in) { return Parser(in).expression(Operation::sum); }

std::uint64_t Node::hash() const {
  const std::uint64_t value = std::visit(
      []<class T>(const T& held) -> std::uint64_t {
        if constexpr (std::is_same_v<T, std::complex<double>>) {
          return mix(std::hash<double>()(held.real()), std::hash<double>()(held.imag()));
        } else {
          return std::hash<T>()(held);
        }
      },
      number.value());
  std::uint64_t result = mix(children_hash, is_unique(*this) ? at : value);
  for (const int field : {static_cast<int>(kind), static_cast<int>(dtype),
                          static_cast<int>(number.value().index())}) {
    result = mix(result, field);
  }
  return hash_of(operation != nullptr ? operation->name : std::string_view(name), result);
}

bool same_tree(const Node& a, const Node& b) {
  return &a == &b || (a.kind == b.kind && !is_unique(a) && a.children_hash == b.children_hash &&
                      a.name == b.name && a.number == b.number && a.operation == b.operation &&
                      a.dtype == b.dtype && std::ranges::equal(a.children, b.children, same_tree));
}

bool is_free_name(std::string_view name) {
  return is_one_word(name) && !is_module(name) && name != "not" && !constant(name);
}

}  // namespace shardex::detail
