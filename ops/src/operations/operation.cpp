#include "ops/src/operations/operation.h"

#include <algorithm>

namespace shardex::detail {

std::span<const Parameter> Operation::signature() const {
  return {parameters.begin(), std::ranges::find(parameters, std::string_view(), &Parameter::name)};
}

SymbolicShape Constants::lengths(int number) const {
  const Length* const one = std::get_if<Length>(&values[number]);
  return one != nullptr ? SymbolicShape{*one} : get<SymbolicShape>(number);
}

std::optional<DType> Constants::dtype(std::size_t number) const {
  if (number >= values.size() || std::holds_alternative<Axes>(values[number])) return std::nullopt;
  const auto* const name = std::get_if<std::string>(&values[number]);
  return name != nullptr ? parse_dtype(*name) : std::get<DType>(values[number]);
}

std::span<const Operation> operations() {
  static const std::vector<Operation> all = [] {
    std::vector<Operation> rows;
    for (const auto family : {elementwise_operations, join_operations, reduction_operations,
                              selection_operations, shape_operations}) {
      std::ranges::copy(family(), std::back_inserter(rows));
    }
    std::ranges::stable_sort(rows, {}, &Operation::name);
    return rows;
  }();
  return all;
}

const Operation* find_operation(Operation::Syntax syntax, std::string_view name, bool on_integers) {
  const Operation* found = nullptr;
  const std::span all = operations();
  const auto first = std::ranges::lower_bound(all, name, {}, &Operation::name);
  for (const Operation& row : std::span(first, all.end())) {
    if (row.name != name) break;
    const bool is_preferred = (row.on_integers != nullptr) == on_integers;
    if (row.syntax == syntax && (found == nullptr || is_preferred)) found = &row;
  }
  return found;
}

const Operation& invoked(std::string_view name) {
  using enum Operation::Syntax;
  for (const Operation::Syntax syntax : {statement, function, infix}) {
    if (const Operation* const found = find_operation(syntax, name)) return *found;
  }
  fail(ErrorKind::value, name, "there is no such operation");
}

const Operation* find_attribute(std::string_view name) {
  for (const Operation& operation : operations()) {
    if (!name.empty() && operation.attribute == name) return &operation;
  }
  return nullptr;
}

Variables run_row(Engine& engine, const Given& given) {
  const Operation& row = given.operation;
  return in_name_of(row.name, [&] {
    if (row.views == nullptr) return row.run(engine, given);
    Variables results;
    for (const SymbolicView& view : row.views(engine, given[0].shape, given.constants)) {
      results.push_back(engine.view(given[0], view));
    }
    return results;
  });
}

std::optional<BasicView> concrete_view(const SymbolicView& view) {
  bool known = true;
  const auto number = [&](const Length& length) {
    known = known && length.number();
    return length.number().value_or(0);
  };
  BasicView result;
  for (const auto& [source, length, start, step] : view.axes) {
    result.axes.push_back({source, number(length), number(start), number(step)});
  }
  for (const auto& [source, at] : view.picks) result.picks.push_back({source, number(at)});
  return known ? std::optional(result) : std::nullopt;
}

}  // namespace shardex::detail
