// The collective calls around the rows of the table of operations.
#include <algorithm>

#include "dist/src/index/indexing.h"
#include "dist/src/operations/tensor_engine.h"
#include "dist/src/tensor/tensor_access.h"
#include "dist/src/tensor/view_steps.h"
#include "mesh/src/text.h"
#include "ops/src/index/indexed_copies.h"
#include "shardex/operations.h"

namespace shardex {
namespace detail {
namespace {

World world_among(std::string_view operation, std::span<const Operand> some,
                  std::span<const Operand> more = {}) {
  for (const std::span operands : {some, more}) {
    for (const Operand& operand : operands) {
      if (runtime_of(operand)) return world_of(operation, {&operand});
    }
  }
  return world_of(operation, {});
}

void describe_operands(Description& description, std::span<const Operand> operands) {
  for (const Operand& operand : operands)
    description.add(&operand == operands.data() ? "" : ", ", operand);
}

void describe_arguments(Description& description, const Operation& operation,
                        std::span<const Operand> operands, std::span<const Constant> constants) {
  using Kind = Parameter::Kind;
  describe_operands(description, operands);
  const std::span<const Parameter> signature = operation.signature();
  auto parameter = signature.begin();
  for (const Constant& constant : constants) {
    parameter = std::find_if(parameter, signature.end(), [](const Parameter& next) {
      return next.kind != Kind::operand && next.kind != Kind::operands;
    });
    description.add(", ");
    if (parameter != signature.end()) description.add(parameter++->name, "=");
    std::visit(
        [&]<class T>(const T& value) {
          if constexpr (std::is_same_v<T, Axes>) {
            description.add(value.list ? "(" + join(*value.list, ", ") + ")" : "None");
          } else if constexpr (std::is_same_v<T, bool>) {
            description.add(value ? "True" : "False");
          } else {
            description.add(value);
          }
        },
        constant);
  }
}

// `work` gives the results of a row.
template <class Work>
auto called(const World& world, const Operation& operation, std::span<const Operand> operands,
            std::span<const Constant> constants, Work work) {
  if (operation.is_local()) return work();
  const auto call = [&](Description& description) {
    describe_arguments(description, operation, operands, constants);
  };
  return Runtime::of(world).collective(operation.name, call, work);
}

// A local result, as `repeat` gives for local data and counts that are a tensor, is replicated.
Tensor as_result(const World& world, const Mesh& mesh, const Operand& result) {
  if (result.spec().layout()) return as_tensor(world, mesh, result);
  return as_tensor(world, mesh, local_array("call", result).to(world.device()));
}

std::vector<Operand> results_of(const World& world, const Arguments<Operand>& arguments) {
  TensorEngine engine(world);
  std::vector<Operand> results = run_on(engine, arguments);
  const Operation& row = arguments.operation;
  if (row.views != nullptr || row.aliasing != Operation::Aliasing::none) return results;
  for (Operand& result : results) {
    if (!result.spec().layout()) continue;
    ViewSteps steps = OperandAccess::view(result);
    steps.strides = computed_from(arguments.operands, result.ndim()).strides;
    result =
        TensorAccess::make(world, *result.spec().layout(), *OperandAccess::array(result), steps);
  }
  return results;
}

}  // namespace

std::vector<Operand> run_on_tensors(const Arguments<Operand>& arguments) {
  const auto& [operation, operands, constants] = arguments;
  const World world = world_among(operation.name, operands);
  return called(world, operation, operands, constants.values,
                [&] { return results_of(world, arguments); });
}

std::vector<Tensor> invoke(std::type_identity<Tensor> /*result*/, const Invocation& call) {
  const World world = world_among(call.name, call.operands);
  const Operation& operation = invoked(call.name);
  return called(world, operation, call.operands, call.constants, [&] {
    std::vector<Tensor> results;
    for (const Operand& result : results_of(world, {operation, call.operands, {call.constants}})) {
      results.push_back(as_result(world, Runtime::of(world).everyone(), result));
    }
    return results;
  });
}

std::vector<Tensor> invoke_grad(std::type_identity<Tensor> /*result*/, const Invocation& call,
                                const std::vector<Operand>& grads, const GradOptions& options) {
  const std::string name = gradient_name(call.name);
  const World world = world_among(name, grads, call.operands);
  const auto arguments = [&](Description& description) {
    describe_arguments(description, invoked(call.name), call.operands, call.constants);
    description.add(options.allow_partial ? ", partial allowed, for " : ", for ");
    describe_operands(description, grads);
  };
  const auto work = [&] {
    TensorEngine engine(world, options);
    engine.operation = name;
    std::vector<Tensor> results;
    for (const auto& [operand, value] : engine.gradients(call, grads)) {
      const std::optional<Layout>& layout = operand.spec().layout();
      const Tensor grad =
          as_result(world, layout ? layout->mesh() : Runtime::of(world).everyone(), value);
      const auto is_given = [&value = value](const Operand& given) {
        return share_origin(given, value);
      };
      const bool is_ready = value.spec().layout() && layout == grad.layout() &&
                            !is_scattered(grad) && !is_read_only(grad.local()) &&
                            std::ranges::none_of(grads, is_given);
      int misfit = is_ready ? 0 : 1;
      Runtime::of(world).agreement().reach({.step = "gradient", .flags = &misfit});
      results.push_back(misfit == 0 ? grad : gradient_for(operand, grad, options));
    }
    return results;
  };
  return Runtime::of(world).collective(name, arguments, work);
}

}  // namespace detail

Tensor Tensor::reshape(const Shape& shape) const { return shardex::reshape(*this, shape); }

}  // namespace shardex
