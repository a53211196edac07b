#include "ops/src/operations/array_engine.h"

#include <algorithm>

#include "mesh/src/geometry.h"
#include "ops/src/array/access.h"
#include "ops/src/array/dtypes.h"
#include "ops/src/array/elementwise.h"
#include "ops/src/array/reductions.h"
#include "ops/src/index/gradients.h"
#include "ops/src/operations/remap.h"
#include "shardex/select.h"

namespace shardex::detail {

Shape as_numbers(const SymbolicShape& shape) {
  Shape numbers;
  for (const Length& length : shape) numbers.push_back(length.number().value());
  return numbers;
}

Index index_from(int axis, const Variables& arrays) {
  std::vector<IndexItem> items(axis, all);
  for (const Variable& array : arrays) items.emplace_back(operand_of(array));
  if (arrays.empty()) items.emplace_back(ellipsis);
  return Index(std::move(items));
}

Array ArrayEngine::array_of(const Variable& x) const {
  return local_array(operation, operand_of(x));
}

bool ArrayEngine::proves(const Fact& fact) {
  const std::int64_t a = fact.left.number().value();
  const std::int64_t b = fact.right.number().value();
  return std::array{a<b, a <= b, a == b, a >= b, a> b}.at(static_cast<int>(fact.relation));
}

bool ArrayEngine::require_any(std::initializer_list<Fact> facts) {
  return std::ranges::any_of(facts, [&](const Fact& fact) { return proves(fact); });
}

Variable ArrayEngine::lengths(const Variable& x) {
  return holding(Array::from(as_numbers(x.shape)));
}

Length ArrayEngine::integer(const Variable& x) { return clamped_integers(whole(x)).front(); }

Variable ArrayEngine::repetitions(const Variable& counts) {
  const Shape times = clamped_integers(whole(counts));
  Length total = 0;
  for (const std::int64_t count : times) {
    if (count < 0) refuse(ErrorKind::value, "got the count {}; expected 0 or more", count);
    total = total + count;
  }
  const Array positions = Array::empty({*total.number()}, DType::int64);
  auto* next = static_cast<std::int64_t*>(positions.data());
  for (std::int64_t at = 0; at < std::ssize(times); ++at) next = std::fill_n(next, times[at], at);
  return holding(positions);
}

Variable ArrayEngine::coordinates(const Variable& x, int axis) {
  Shape shape(x.ndim(), 1);
  shape[axis] = x.shape[axis].number().value();
  return holding(Array::arange(shape, DType::int64, array_of(x).device()));
}

Variable ArrayEngine::view(const Variable& x, const SymbolicView& view) {
  return holding(view_of(array_of(x), concrete_view(view).value()));
}

Variable ArrayEngine::broadcast(const Variable& x, const SymbolicShape& shape) {
  const Shape lengths = as_numbers(shape);
  (void)element_count(lengths);
  return holding(
      ArrayAccess::with_copy_kind(detail::broadcast(array_of(x), lengths), CopyKind::broadcast));
}

Variable ArrayEngine::reshape(const Variable& x, const SymbolicShape& shape, Sharing sharing) {
  const Array array = array_of(x);
  const Shape lengths = as_numbers(shape);
  (void)element_count(lengths);
  const bool shares =
      sharing == Sharing::if_strided || (sharing == Sharing::if_row_major && array.is_contiguous());
  const std::optional<Array> view = shares ? reshaped_view(array, lengths) : std::nullopt;
  return holding(view ? *view : array.copy().reshape(lengths));
}

Variable ArrayEngine::join(const Joining& joining) {
  const Array result =
      Array::empty(as_numbers(joining.shape), joining.dtype, array_of(joining.models[0]).device());
  for (const auto& [from, to] : joining.copies) {
    view_of(result, concrete_view(to).value()).set(ellipsis, array_of(from));
  }
  return holding(result);
}

Variable ArrayEngine::remap(const Variable& x, const std::vector<AxisMap>& maps) {
  return holding(remapped(array_of(x), maps));
}

Variable ArrayEngine::astype(const Variable& x, DType dtype) {
  return holding(array_of(x).astype(dtype));
}

Variable ArrayEngine::apply(Operator op, const Variable& a, const Variable& b) {
  const Array result = apply_locally(op, operand_of(a), operand_of(b));
  // Arithmetic on numbers gives one, which like them has no dtype of its own.
  const bool is_number = op >= Operator::add && OperandAccess::number(operand_of(a)) &&
                         OperandAccess::number(operand_of(b));
  return is_number ? holding(result.item()) : holding(result);
}

Variable ArrayEngine::where(const Variable& condition, const Variable& a, const Variable& b) {
  return holding(choose(operand_of(condition), operand_of(a), operand_of(b)));
}

Variable ArrayEngine::reduce(const Variable& x, ReduceOp op, const std::vector<int>& axes) {
  return holding(reduced(array_of(x), op, axes));
}

Variable ArrayEngine::select(const Variable& x, int axis, const Variables& arrays) {
  return holding(array_of(x)[index_from(axis, arrays)]);
}

void ArrayEngine::put(const Variable& x, const Variables& arrays, const Variable& value) {
  array_of(x).set(index_from(0, arrays), operand_of(value));
}

Variables ArrayEngine::nonzero(const Variable& x) {
  Variables results;
  for (const Array& array : shardex::nonzero(array_of(x))) results.push_back(holding(array));
  return results;
}

Variable ArrayEngine::masked_select(const Variable& x, const Variable& mask) {
  return holding(shardex::masked_select(array_of(x), array_of(mask)));
}

Variable ArrayEngine::gather_nd(const Variable& x, const Variable& index) {
  return holding(shardex::gather_nd(array_of(x), array_of(index)));
}

Variable ArrayEngine::stand_in(const Variable& x) {
  return holding(detail::broadcast(as_array(false), as_numbers(x.shape)));
}

Variable ArrayEngine::select_grad(const Variable& x, int axis, const Variables& arrays,
                                  const Variable& grad) {
  return holding(get_grad(array_of(x), index_from(axis, arrays), array_of(grad)));
}

std::pair<Variable, Variable> ArrayEngine::put_grad(const Variables& arrays, const Variable& value,
                                                    const Variable& grad) {
  const WriteGrad<Array> both =
      set_grad(array_of(grad), index_from(0, arrays), operand_of(value), array_of(grad));
  return {holding(both.target), holding(both.value)};
}

std::vector<std::pair<Operand, Operand>> ArrayEngine::gradients(const Invocation& call,
                                                                const std::vector<Operand>& grads) {
  Given given{invoked(call.name), {}, {call.constants}};
  if (given.operation.gradient == nullptr) refuse(ErrorKind::type, "{} has no gradient", call.name);
  Variables upstream;
  for (const Operand& operand : call.operands) given.operands.push_back(holding(operand));
  for (const Operand& grad : grads) upstream.push_back(holding(grad));
  if (grads.empty()) refuse(ErrorKind::value, "got no gradient; expected one for each result");
  std::vector<std::pair<Operand, Operand>> results;
  for (const auto& [operand, value] : given.operation.gradient(*this, given, upstream)) {
    const DType dtype = grads[0].dtype();
    results.emplace_back(call.operands[operand],
                         operand_of(value.dtype == dtype ? value : astype(value, dtype)));
  }
  return results;
}

std::string gradient_name(std::string_view operation) {
  constexpr std::array names{"add", "subtract", "multiply", "divide"};
  const std::size_t sign = std::string_view("+-*/").find(operation);
  return fmt::format("{}_grad", sign < names.size() ? names[sign] : operation);
}

std::vector<Array> invoke(std::type_identity<Array> /*result*/, const Invocation& call) {
  ArrayEngine engine;
  std::vector<Array> results;
  for (const Operand& result :
       run_on<Operand>(engine, {invoked(call.name), call.operands, {call.constants}})) {
    results.push_back(local_array(call.name, result));
  }
  return results;
}

std::vector<Array> invoke_grad(std::type_identity<Array> /*result*/, const Invocation& call,
                               const std::vector<Operand>& grads, const GradOptions& /*options*/) {
  const std::string name = gradient_name(call.name);
  return in_name_of(name, [&] {
    ArrayEngine engine;
    std::vector<Array> results;
    for (const auto& [operand, value] : engine.gradients(call, grads)) {
      const Array grad = local_array(name, value);
      const Shape both = common_shape(name, grad.shape(), operand.shape());
      results.push_back(unbroadcast_gradient(detail::broadcast(grad, both), operand.shape()));
    }
    return results;
  });
}

}  // namespace shardex::detail
