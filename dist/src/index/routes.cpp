#include "dist/src/index/routes.h"

#include "dist/src/index/mask_routes.h"
#include "dist/src/index/position_routes.h"
#include "dist/src/tensor/tensor_access.h"
#include "ops/src/array/access.h"
#include "ops/src/index/selections.h"

namespace shardex::detail {
namespace {

// For an index without selectors.
class WholeRoutes final : public Routes {
 public:
  using Routes::Routes;

  std::vector<Split> splits() override { return {}; }

  void add_read(CollectiveSchedule& schedule, const Array& piece, const Array& result) override {
    if (holds()) add_copy(schedule, piece, result);
  }

  void add_write(CollectiveSchedule& schedule, const WriteMode& mode, const Tensor& target,
                 const Value& value) override {
    const Tensor& source = value.tensor;
    // This is how Python ends `x[a:b] += v`.
    const bool is_itself = !mode.accumulate && source.dtype() == target.dtype() &&
                           source.layout() == target.layout() &&
                           same_elements(source.local(), target.local());
    if (is_itself) return;
    if (goes_into_place(mode, target.spec(), source.spec())) {
      const Array piece = apart_from(schedule, source.local(), target.local());
      return add_tensor_copy(schedule, TensorAccess::make(world(), source.layout(), piece), target);
    }
    const Array piece = value.fetch(schedule, target.layout(), target.local());
    if (holds()) add_whole_write(schedule, mode, target.local(), piece);
  }
};

std::optional<Array> whole_here(const World& world, const Operand& operand) {
  const std::optional<Layout>& layout = operand.spec().layout();
  if (!layout) return local_array(Runtime::of(world).communicator().operation(), operand);
  const Tensor tensor = as_tensor(world, layout->mesh(), operand);
  const bool settled = !layout->pending() || layout->mesh().size() == 1;
  const bool whole = settled && stored_box(tensor) && stored_box(tensor)->shape == tensor.shape();
  return whole ? std::optional(strided(tensor).local()) : std::nullopt;
}

// Starts to count the mask. The function lists the positions.
std::function<std::vector<Operand>()> start_listing(const World& world, const Operand& mask) {
  if (const std::optional<Layout>& layout = mask.spec().layout()) {
    return [list = start_nonzero(settled(as_tensor(world, layout->mesh(), mask)))] {
      const std::vector<Tensor> tensors = list();
      return std::vector<Operand>(tensors.begin(), tensors.end());
    };
  }
  const Array array = local_array(Runtime::of(world).communicator().operation(), mask);
  return [&world, count = Backend::of(array).start_count(array)] {
    const std::vector<Array> arrays = coordinates_of(count.get());
    Runtime::of(world).agreement().note("a mask", to_string(arrays[0].shape()) + " elements");
    return std::vector<Operand>(arrays.begin(), arrays.end());
  };
}

}  // namespace

// All counts and checks are started before the first is needed.
Listed list_selectors(const World& world, const Shape& shape, const Resolved& index) {
  if (index.selectors.empty() || index.is_one_mask()) return {index.selectors};
  const Runtime::AsControl control(Runtime::of(world));
  std::vector<std::function<std::vector<Operand>()>> listings;
  std::vector<std::optional<RangeCheck>> checks;
  for (const Selector& selector : index.selectors) {
    std::optional<RangeCheck> check;
    if (selector.is_mask()) {
      listings.push_back(start_listing(world, selector.array));
      // Positions that have travelled may be what a failed transfer left.
      if (world.size() == 1 || !selector.array.spec().layout()) check.emplace();
    } else if (const std::optional<Array> whole = whole_here(world, selector.array)) {
      check.emplace(*whole, selector.source_axis, shape[checks.size()]);
    }
    checks.insert(checks.end(), selector.axes(), check);
  }
  auto listing = listings.begin();
  return {without_masks(index.selectors, [&](const Operand& /*mask*/) { return (*listing++)(); }),
          std::move(checks)};
}

Array Value::fetch(CollectiveSchedule& schedule, const Layout& layout, const Array& target) const {
  const Array piece = detail::fetch(schedule, tensor, layout);
  return apart_from(schedule, converted(schedule, piece, dtype, target.device()), target);
}

std::vector<int> Routes::peers() const {
  if (!holds()) return {};
  return ranks_along(strategy_.data.mesh(), strategy_.peer_dims, rank());
}

std::unique_ptr<Routes> route(const World& world, Strategy strategy, const Listed& listed) {
  if (strategy.method == Strategy::Method::whole) {
    return std::make_unique<WholeRoutes>(world, std::move(strategy));
  }
  if (strategy.method == Strategy::Method::mask) {
    return std::make_unique<MaskRoutes>(world, std::move(strategy), listed.selectors[0].array);
  }
  return std::make_unique<PositionRoutes>(world, std::move(strategy), listed);
}

}  // namespace shardex::detail
