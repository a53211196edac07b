#include "ops/src/analysis/explain/known_index.h"

#include <algorithm>

#include "ops/src/analysis/explain/rows.h"
#include "ops/src/array/access.h"
#include "ops/src/array/views.h"
#include "ops/src/index/range_check.h"
#include "shardex/select.h"

namespace shardex::detail {
namespace {

// Counts or positions, of which the data decides how many.
const Amount some_more{0, Amount::Precision::at_least};

// The number or the local array with the elements of `spec`, wherever that is placed.
std::optional<Operand> elements_of(const SymbolicSpec& spec) {
  if (spec.array) return *spec.array;
  const std::optional<Index> alone = concrete_index({spec});
  if (!alone) return std::nullopt;
  const auto* operand = std::get_if<Operand>(&alone->items()[0].value());
  return operand != nullptr ? *operand : std::get<std::int64_t>(alone->items()[0].value());
}

// `stand_in(array)` gives the operand for each array of the index, or nothing.
template <class StandIn>
std::optional<Index> index_with(const SymbolicIndex& index, StandIn stand_in) {
  std::vector<IndexItem> items;
  for (const SymbolicItem& item : index) {
    if (const auto* array = std::get_if<SymbolicSpec>(&item)) {
      const std::optional<Operand> operand = stand_in(*array);
      if (!operand) return std::nullopt;
      items.emplace_back(*operand);
    } else if (const std::optional<Index> basic = concrete_index({item})) {
      items.push_back(basic->items()[0]);
    } else {
      return std::nullopt;
    }
  }
  return Index(std::move(items));
}

// A 0-D tensor is collected first, and is local by then.
std::optional<Operand> spec_for(const SymbolicSpec& array) {
  if (array.ndim() > 0) return array.concrete();
  if (std::optional<Operand> scalar = elements_of(array)) return scalar;
  if (array.dtype == DType::bool_) return Spec(DType::bool_, Shape{});
  return std::nullopt;
}

std::optional<Array> elements_in(const Selector& selector) {
  const std::optional<Array>& array = OperandAccess::array(selector.array);
  return array && (!selector.is_mask() || can_walk(array->shape())) ? array : std::nullopt;
}

// How the positions of a mask's true elements are placed, for each of its axes.
Spec listing_of(const Operand& mask, const Array& elements, std::int64_t count) {
  if (!mask.spec().layout()) return {DType::int64, Shape{count}};
  const Layout layout = settled(*mask.spec().layout());
  const Resolved whole = resolve("nonzero", mask.shape(), Spec(DType::bool_, layout));
  const Strategy strategy = decide_read("nonzero", layout, whole, whole.selectors);
  const Split split = strategy.read_split(MaskedRows(strategy, elements).counted());
  return {DType::int64, selection_layout(strategy.data, mask.ndim(), {split})};
}

}  // namespace

std::optional<Index> index_of_specs(const SymbolicIndex& index) {
  return index_with(index, spec_for);
}

std::optional<KnownIndex> KnownIndex::of(std::string_view operation, const SymbolicSpec& x,
                                         const SymbolicIndex& index) {
  const std::optional<Spec> source = x.concrete();
  const std::optional<Index> specs = index_of_specs(index);
  if (!source || !specs) return std::nullopt;
  const Resolved resolved = resolve(operation, source->shape(), *specs);
  // The same selectors, with their elements where those are known.
  const Resolved filled =
      resolve(operation, source->shape(), *index_with(index, [](const SymbolicSpec& array) {
                const std::optional<Operand> elements = elements_of(array);
                return elements ? elements : spec_for(array);
              }));
  KnownIndex known{view_of(*source->layout(), resolved.view), resolved, {}};
  for (std::size_t at = 0; at < resolved.selectors.size(); ++at) {
    const Selector& selector = resolved.selectors[at];
    const std::optional<Array> elements = elements_in(filled.selectors[at]);
    if (!selector.is_mask() || resolved.is_one_mask()) {
      known.listed.push_back(selector);
      if (elements) known.elements.push_back(*elements);
      continue;
    }
    if (!elements) return std::nullopt;  // Its count is a length of the index.
    const std::vector<Array> coordinates = nonzero(*elements);
    const Spec listing = listing_of(selector.array, *elements, coordinates[0].size());
    for (int axis = selector.source_axis; const Array& positions : coordinates) {
      known.listed.push_back({listing, axis++});
      known.elements.push_back(positions);
    }
  }
  if (known.elements.size() < known.listed.size()) known.elements.clear();
  return known;
}

KnownIndex KnownIndex::of_mask(std::string_view operation, const Layout& view,
                               const SymbolicSpec& mask) {
  Resolved resolved = resolve(operation, view.shape(), Spec(DType::bool_, view.shape()));
  if (const std::optional<Layout> layout = mask.concrete().value().layout()) {
    resolved.selectors[0].array =
        Spec(DType::bool_, view_of(*layout, BasicView::padded(layout->shape(), view.ndim())));
  }
  KnownIndex known{view, resolved, resolved.selectors};
  const std::optional<Operand> elements = elements_of(mask);
  if (elements && can_walk(view.shape())) {
    const Array truths = local_array(operation, *elements).astype(DType::bool_);
    known.elements.push_back(broadcast(truths, view.shape()));
  }
  return known;
}

void cost_scalars(Costs& costs, const SymbolicIndex& index) {
  for (const SymbolicItem& item : index) {
    const auto* array = std::get_if<SymbolicSpec>(&item);
    if (array == nullptr || array->ndim() > 0 || !array->mesh) continue;
    // It goes to every rank of the job, which may have more than the meshes show.
    costs.collect(Costs::Cargo::control, *array);
    costs.add(Costs::Cargo::control, some_more);
  }
}

void cost_placing(Costs& costs, std::string_view operation, const KnownIndex& index,
                  const Strategy& strategy) {
  for (const Selector& selector : index.listed) {
    costs.fetch(Costs::Cargo::control, selector.array.spec(),
                Spec(selector.array.dtype(), strategy.index));
  }
  if (strategy.method != Strategy::Method::positions) return;
  const bool lists_a_tensor = std::ranges::any_of(index.resolved.selectors, [](const auto& given) {
    return given.is_mask() && given.array.spec().layout();
  });
  if (lists_a_tensor || (strategy.routed() && !strategy.known)) {
    costs.add(Costs::Cargo::control, some_more);
  }
  if (element_count(strategy.parts->shape()) == 0) return;
  for (std::size_t axis = 0; axis < index.elements.size(); ++axis) {
    RangeCheck(index.elements[axis], index.listed[axis].source_axis, strategy.data.shape()[axis])
        .finish(operation);
  }
}

void cost_counting(Costs& costs, const KnownIndex& index, const Strategy& strategy,
                   bool delivered) {
  if (delivered && strategy.slabs) {
    costs.fetch(Costs::Cargo::control, index.listed[0].array.spec(),
                Spec(DType::bool_, *strategy.slabs));
  }
  costs.add(Costs::Cargo::control, some_more);
}

void cost_open_index(Costs& costs, const SymbolicIndex& index) {
  const bool may_send = std::ranges::any_of(index, [](const SymbolicItem& item) {
    const auto* array = std::get_if<SymbolicSpec>(&item);
    return array != nullptr && (array->mesh || array->dtype == DType::bool_);
  });
  if (may_send) costs.add(Costs::Cargo::control, some_more);
}

}  // namespace shardex::detail
