#include "ops/src/expression/evaluate.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>
#include <utility>

#include "ops/src/dtypes.h"
#include "ops/src/expression/literal.h"

namespace shardex {
namespace detail {
namespace {

using Kind = Node::Kind;

// Operands are evaluated in statements of their own, so that every rank takes them in one order.
class Evaluator {
 public:
  Evaluator(const Expression& expression, const Operations& operations)
      : text_(expression.text), operations_(operations) {}

  [[nodiscard]] Operand value(const Node& node) const {
    switch (node.kind) {
      case Kind::number:
      case Kind::huge_integer:
        return node.number;
      case Kind::name:
        return named(node);
      case Kind::list:
      case Kind::tuple:
        return list_array(text_, node, DType::float64);
      case Kind::subscript:
        return subscript(node);
      case Kind::invert:
        return operations_.apply(Operator::invert, value(node.children[0]), false);
      case Kind::isnan: {
        const Operand x = value(node.children[0]);
        return operations_.apply(Operator::not_equal, x, x);
      }
      case Kind::astype:
        return operations_.astype(value(node.children[0]), node.dtype);
      case Kind::transpose:
        return transposed(value(node.children[0]), node);
      case Kind::binary:
      case Kind::masked_select:
      case Kind::gather_nd:
        return of_two(node);
      case Kind::nonzero:
        refuse(ErrorKind::type, node,
               "nonzero gives one array for each axis; use it as a whole index, as in "
               "x[nonzero(m)], or pick one, as in nonzero(m)[0]");
      default:
        refuse(ErrorKind::type, node, "None and ... may stand only in an index");
    }
  }

  [[nodiscard]] Index index(const Node& node) const {
    std::vector<IndexItem> items;
    if (node.kind == Kind::nonzero) {
      for (const Operand& axis : operations_.nonzero(value(node.children[0]))) {
        items.emplace_back(axis);
      }
    } else if (node.kind == Kind::tuple) {
      for (const Node& child : node.children) items.push_back(item(child));
    } else {
      items.push_back(item(node));
    }
    return Index(std::move(items));
  }

  [[nodiscard]] Target target(const Node& node) const {
    if (node.kind == Kind::name) return {node.name, named(node), ellipsis};
    if (node.kind != Kind::subscript && node.kind != Kind::transpose) {
      refuse(ErrorKind::value, node,
             "cannot write to this; expected a name, which may be indexed or transposed");
    }
    const Target inner = target(node.children[0]);
    if (!inner.index.is_basic()) {
      refuse(ErrorKind::index, node,
             "the write would be lost, because the mask or array index before this gives a copy; "
             "make that the last index, or join the two");
    }
    const Operand view = operations_.get(inner.view, inner.index);
    if (node.kind == Kind::transpose) return {inner.name, transposed(view, node), ellipsis};
    return {inner.name, view, index(node.children[1])};
  }

 private:
  [[noreturn]] void refuse(ErrorKind kind, const Node& node, std::string_view problem) const {
    fail_at(kind, text_, node.at, problem);
  }

  [[nodiscard]] Operand named(const Node& node) const {
    if (std::optional<Operand> found = operations_.find(node.name)) return std::move(*found);
    refuse(ErrorKind::value, node,
           fmt::format("there is no '{:.80}'; {}", node.name, operations_.known_names()));
  }

  [[nodiscard]] Operand subscript(const Node& node) const {
    const Node& operand = node.children[0];
    if (operand.kind != Kind::nonzero) {
      const Operand x = value(operand);
      return operations_.get(x, index(node.children[1]));
    }
    const std::vector<Operand> axes = operations_.nonzero(value(operand.children[0]));
    const std::int64_t axis = integer(node.children[1], "an axis");
    const std::int64_t count = std::ssize(axes);
    if (axis < -count || axis >= count) {
      refuse(ErrorKind::index, node.children[1],
             fmt::format("{} is out of range for the {} array(s) of nonzero", axis, count));
    }
    return axes[axis < 0 ? axis + count : axis];
  }

  [[nodiscard]] Operand of_two(const Node& node) const {
    const Operand a = value(node.children[0]);
    const Operand b = value(node.children[1]);
    if (node.kind == Kind::masked_select) return operations_.masked_select(a, b);
    if (node.kind == Kind::gather_nd) return operations_.gather_nd(a, b);
    return operations_.apply(node.op, a, b);
  }

  [[nodiscard]] Operand transposed(const Operand& x, const Node& node) const {
    std::vector<int> axes;
    const auto add = [&](const Node& axis) {
      const std::int64_t number = integer(axis, "an axis");
      axes.push_back(static_cast<int>(std::clamp<std::int64_t>(number, INT_MIN, INT_MAX)));
    };
    if (node.children.size() > 1) {
      const Node& given = node.children[1];
      if (given.kind == Kind::tuple || given.kind == Kind::list) {
        for (const Node& axis : given.children) add(axis);
      } else if (given.kind != Kind::none) {
        add(given);
      }
    }
    return operations_.transpose(x, axes);
  }

  // Clamped to 64 bits, and so that it can be negated.
  [[nodiscard]] std::int64_t integer(const Node& node, std::string_view role) const {
    if (node.kind == Kind::huge_integer) {
      return std::get<double>(node.number.value()) < 0 ? -INT64_MAX : INT64_MAX;
    }
    const Operand operand = value(node);
    const bool is_flag = node.kind == Kind::number && operand.dtype() == DType::bool_;
    if (is_flag) return std::get<bool>(node.number.value()) ? 1 : 0;
    if (operand.ndim() != 0 || !is_integer(operand.dtype())) {
      refuse(ErrorKind::type, node,
             fmt::format("got {} as {}; expected an integer", to_string(operand), role));
    }
    const Scalar number = operations_.item(operand);
    const auto* small = std::get_if<std::int64_t>(&number.value());
    return small != nullptr ? std::max(*small, -INT64_MAX) : INT64_MAX;
  }

  [[nodiscard]] std::optional<std::int64_t> bound(const Node& node) const {
    if (node.kind == Kind::none) return std::nullopt;
    return integer(node, "a bound of a slice");
  }

  [[nodiscard]] IndexItem item(const Node& node) const {
    switch (node.kind) {
      case Kind::none:
        return new_axis;
      case Kind::ellipsis:
        return ellipsis;
      case Kind::slice:
        return Slice{bound(node.children[0]), bound(node.children[1]),
                     bound(node.children[2]).value_or(1)};
      case Kind::list:
      case Kind::tuple:
        return list_array(text_, node, DType::int64);
      case Kind::huge_integer:
        refuse(ErrorKind::index, node, "the index is out of range for any axis");
      default:
        return value(node);
    }
  }

  std::string_view text_;
  const Operations& operations_;
};

}  // namespace

Operand value_of(const Expression& expression, const Operations& operations) {
  return Evaluator(expression, operations).value(expression.root);
}

Index index_of(const Expression& expression, const Operations& operations) {
  return Evaluator(expression, operations).index(expression.root);
}

Target target_of(const Expression& expression, const Operations& operations) {
  return Evaluator(expression, operations).target(expression.root);
}

}  // namespace detail

Index parse_index(std::string_view text) {
  return detail::index_of(detail::parse_subscript(text), detail::Operations());
}

}  // namespace shardex
