// Expressions on tiny arrays, and the lengths, facts and specs of inference. The first character
// of the input says what the rest is.
#include <fmt/core.h>

#include <map>

#include "ops/src/analysis/expression/evaluate.h"
#include "ops/src/array/access.h"
#include "shardex/explain.h"
#include "tests/fuzz/target.h"

namespace shardex::fuzz {
namespace {

class TinyArrays : public detail::Scope {
 public:
  [[nodiscard]] std::optional<Operand> find(const std::string& name) const override {
    const auto found = arrays_.find(name);
    return found == arrays_.end() ? std::nullopt : std::optional<Operand>(found->second);
  }

  // Broadcasting can make a short expression take any amount of memory, and rightly so.
  [[nodiscard]] Operand get(const Operand& x, const Index& index) const override {
    check_size(infer(x.spec(), index).concrete());
    return Scope::get(x, index);
  }
  void observe(const detail::Node& /*node*/, const Operand& value) const override {
    check_size(value.spec());
  }
  static void check_size(const std::optional<Spec>& spec) {
    if (spec && element_count(spec->shape()) > 256) throw Error(ErrorKind::memory, "fuzz", "large");
  }

  [[nodiscard]] SymbolicInputs specs() const {
    SymbolicInputs inputs;
    for (const auto& [name, array] : arrays_) inputs.emplace(name, SymbolicSpec::of(array));
    return inputs;
  }

 private:
  std::map<std::string, Array> arrays_{
      {"x", Array::arange({2, 3, 4}, DType::float32)},
      {"m", Array::from<bool>({true, false, true, false, false, true}).reshape({2, 3})},
      {"i", Array::from<std::int32_t>({1, -1})},
      {"k", Array::full({}, 1, DType::int64)},
      {"e", Array::zeros({0, 2}, DType::uint8)}};
};

void evaluate(const std::string& text) {
  const detail::Expression expression = detail::parse_expression(text);
  const TinyArrays arrays;
  const Operand value = detail::value_of(expression, arrays);
  Facts facts;
  const auto inferred = attempt([&] { return infer(text, arrays.specs(), facts); });
  if (!inferred) return;
  require(inferred->dtype == value.dtype() && inferred->ndim() == value.ndim(),
          "inference gives the dtype and the axes of the result");
  for (int axis = 0; axis < value.ndim(); ++axis) {
    require(facts.allows(equal(inferred->shape[axis], value.shape()[axis])),
            "inference allows the lengths of the result");
  }
}

void assign(const std::string& text) {
  const detail::Assignment sides = detail::parse_assignment(text);
  const TinyArrays arrays;
  const auto parsed = [](const std::string& side) {
    return surely([&] { return detail::parse_expression(side); });
  };
  const detail::Target target = detail::target_of(parsed(sides.target), arrays);
  const Operand value = detail::value_of(parsed(sides.value), arrays);
  TinyArrays::check_size(infer(target.view.spec(), target.index).concrete());
  const Array view = detail::local_array("set", target.view);
  sides.accumulate ? view.accumulate(target.index, value) : view.set(target.index, value);
}

void explain_on(const std::string& text, const SymbolicInputs& inputs) {
  const Explanation explanation = explain(text, inputs);
  const std::string result = to_string(explanation.result);
  if (!explanation.result.number) (void)surely([&] { return parse_spec(result); });
  (void)surely([&] { return to_string(explanation); });
}

SymbolicInputs inputs_of(std::string_view shape) {
  const Mesh mesh = parse_mesh("2x2");
  return {{"x", parse_spec(fmt::format("float32[{}, 4]:S0,S1", shape), mesh)},
          {"m", parse_spec(fmt::format("bool[{}]:S1,R", shape), mesh)},
          {"i", parse_spec("int32[2]")},
          {"k", parse_spec("int64[]")}};
}

void run_expression(const std::string& input) {
  static const SymbolicInputs named = inputs_of("B, S");
  static const SymbolicInputs sized = inputs_of("5, 3");
  const std::string text = input.substr(input.empty() ? 0 : 1);
  switch (input[0]) {
    case '=':
      return assign(text);
    case 'N':
      return explain_on(text, named);
    case 'S':
      return explain_on(text, sized);
    default:
      return evaluate(text);
  }
}

// The printed form parses, and has the same value.
void check_length(const Length& length) {
  const Length again = surely([&] { return parse_length(to_string(length)); });
  const Length simple = surely([&] { return Facts().simplify(length); });
  Bindings bindings;
  for (const std::string& name : length.names()) bindings[name] = 3 - 2 * std::ssize(bindings);
  const auto value = attempt([&] { return length.evaluate(bindings); });
  for (const Length& other : {again, simple}) {
    const auto same = attempt([&] { return other.evaluate(bindings); });
    require(!value || !same || *value == *same, "printing and simplifying keep a length's value");
  }
}

// Facts that were accepted print as text that is accepted too.
void check_facts(const std::string& text) {
  const Facts facts = parse_facts(text);
  for (const Fact& fact : facts.list()) {
    check_length(fact.left);
    (void)surely([&] { return parse_facts(to_string(fact)); });
  }
}

void check_spec(const std::string& text) {
  if (const std::size_t on = text.find(" on "); on != text.npos) skip_large_mesh(text.substr(on));
  const std::string printed = to_string(parse_spec(text, parse_mesh("2x2")));
  const SymbolicSpec spec = surely([&] { return parse_spec(printed); });
  (void)surely([&] { return to_grid(spec); });
}

void check_index(const std::string& text) {
  const SymbolicIndex index = parse_symbolic_index(text);
  (void)to_string(normalize(parse_shape("B, S, 4"), index));
}

void run_length(const std::string& input) {
  const std::string text = input.substr(input.empty() ? 0 : 1);
  switch (input[0]) {
    case 'F':
      return check_facts(text);
    case 'S':
      return check_spec(text);
    case 'I':
      return check_index(text);
    case '#':
      for (const Length& length : parse_shape(text)) check_length(length);
      return;
    default:
      return check_length(parse_length(text));
  }
}

}  // namespace

Target expressions() {
  return {
      "expressions",
      run_expression,
      {" x[1, ::-2, None, ...]",
       " x[m]",
       " x[:, i, [0, -1]].T",
       " x[(x > 3) & ~np.isnan(x)]",
       " x[nonzero(m)][:, k:shape(x)[2] // 2]",
       " gather_nd(x, [[0, 1], [1, 2]]).astype('int8')",
       " masked_select(x, x != 1_0.5e0).transpose(0)",
       " [1 + 2j, -0x10, True] == 1",
       " e[:min(k, 3) * -2, i]",
       " x.transpose(2, 0, 1)[nonzero(m)[0]]",
       " concatenate([x, roll(x, (1, -2), (0, 1))], -1).reshape(2, -1).sum(0)",
       " pad(tile(x, 2), (1, 0), 'edge').repeat(2, 1).max(axis=(0, 1), keepdims=True)",
       " where(x > 1, -x / 2, flip(x)).swapaxes(0, 1).ravel().take(i)",
       "=x.reshape(-1)[i] *= 2",
       "Nstack([x, x], 1).reshape(B, -1).mean(1)",
       "Ssplit(pad(x, 1), [2], 1)[1].flatten()",
       "=x[m] = -inf",
       "=x[0][i, 1:] += [1, 2, 3]",
       "=m.T[i] = x[:, 0, :2] > 1",
       "Nx[:, 1:S - 1][::-1]",
       "Nx[:, :S - 1][:8:S - 1][:S - 1][:B - ?]",
       "Nx[m]",
       "Nx[k, i]",
       "Nx[:shape(m)[0] // 2, ?]",
       "Sx[::-2, 1]",
       "Sx[[4, 0], :, i]",
       "Sx[x > 0]",
       "Nx[m] = x[0, k]",
       "Nx[i, 1:] += x[:2, 1:]",
       "Sx[[4, 0, 4], ::2] = x[:3, 1:]",
       "Sx.T[x.T > 0] += 1"},
      {"", " x[", " x[2]", " x[::0]", " x[..., ...]", " [[1], [1, 2]]", " x[1.5]", " y", " 1 // 0",
       "=x[m][0] = 1", "=x = [1, 2]", "Nx[0, 0, 0, 0]", "Sx[5]", "NB = 1"},
      "x m i k e B S [ ] ( ) : :: , ... None True False ? .T .shape np. astype( gather_nd( isnan( "
      "reshape( roll( pad( tile( repeat( stack( split( sum( broadcast_to( axis= 'wrap' + - / *= "
      "masked_select( max( min( nonzero( shape( transpose( == != <= >= & | ^ ~ // * += inf nan 1j "
      "0x 1e400 'bool' uint64 int8 float16 bfloat16 complex64 9223372036854775807 "
      "-9223372036854775808 18446744073709551615 4611686018427387904 2147483648"};
}

Target lengths() {
  return {"lengths",
          run_length,
          {" 2*S - 1", " max(S - 1, 0) * (T + 1) // 2", " min(a, b, 3) // -c", " ?",
           " -9223372036854775808 + i", " j + -9223372036854775808*i", "#(B, S - 1, -1)",
           "FS >= 3, 0 <= k < S; T == 2*S and T // 2 > 1", "Sfloat32[B, S]:S0,S1back[?]",
           "Sint64[2] = [B, S]", "Sbool[5, 2] S0[1,4],Only? on a=2,b=3", "Sint8[4]:?,P",
           "I1:, k:S - 1, None, [0, 1]", "I..., ::-k"},
          {" ", " 1 // 0", " 1.5", "#[-2]", "FS > 3, S < 2", "Sint8[2] = [1]", "Sint8[4]:S1,R",
           "I0, 0, 0, 0"},
          "B S k + - * // max( min( ? ( ) [ ] , < <= == >= > and : :: ... None float32[ int64[ "
          "uint8[ bool[ = S0 S1 back [?] Only? P R on 2x2 True 9223372036854775807 "
          "-9223372036854775808 4611686018427387904 4294967296"};
}

}  // namespace shardex::fuzz
