#include "ops/src/rules.h"

#include <algorithm>

#include "mesh/src/geometry.h"

namespace shardex::detail {
namespace {

bool contains(const std::vector<int>& dims, int dim) {
  return std::find(dims.begin(), dims.end(), dim) != dims.end();
}

bool on_grid(const Spec& operand, const Mesh& mesh) {
  return operand.layout() && operand.layout()->mesh().same_grid(mesh);
}

// Replicas divide the first axis among themselves, so that selecting still moves nothing. They can
// only do so on dimensions inside those that cut it already.
Layout divided_like(const Layout& view, const Spec& mask) {
  if (!on_grid(mask, view.mesh())) return view;
  std::vector<Split> splits = splits_of(view);
  Split& first = splits[0];
  std::vector<int> inner;
  for (const int dim : dims_placed<Replicate>(view)) {
    if (std::holds_alternative<Shard>(kinds_of(*mask.layout())[dim]) &&
        (!first.sharded() || dim > first.dims.back())) {
      inner.push_back(dim);
    }
  }
  if (inner.empty()) return view;
  const Split& own = splits_of(*mask.layout())[0];
  const bool adopt = !first.sharded() && own.dims == inner && own.length == first.length;
  first = adopt ? own : first.refined(view.mesh(), inner);
  return with_splits(view, std::move(splits));
}

ReadRule mask_rule(const Layout& view, int axes, const Spec& mask) {
  const bool in_place = selects_in_place(view, axes);
  const Layout data = in_place ? divided_like(view, mask) : view;
  const std::vector<int> dims = dims_cutting(data, axes);
  Split split = Split::even(0, data.mesh(), dims);
  split.backward = in_place && splits_of(data)[0].backward;
  return {data, dims, Lengths(1), {split}, in_place ? Traffic::counts : Traffic::selected};
}

// A mask guides like the positions of its true elements, whose number is not known.
std::vector<Split> guide_of(const Selector& selector, const Mesh& mesh, const Lengths& lengths) {
  const Spec& spec = selector.array.spec();
  const int axes = static_cast<int>(lengths.size());
  if (!selector.is_mask()) return splits_along(spec, spec.ndim(), mesh, axes);
  std::vector<Split> guide(axes, Split{1});
  if (on_grid(spec, mesh)) {
    guide.back() =
        Split::even(lengths.back().value_or(0), mesh, dims_cutting(*spec.layout(), spec.ndim()));
  }
  return guide;
}

}  // namespace

ReadRule read_rule(std::string_view operation, const Layout& view, const Resolved& index) {
  if (index.is_one_mask()) {
    return mask_rule(view, index.selected_axes, index.selectors[0].array.spec());
  }
  const Lengths lengths = broadcast_selectors(operation, index.selectors);
  const std::vector<int> dims = dims_cutting(view, index.selected_axes);
  Traffic traffic = Traffic::none;
  std::vector<std::vector<Split>> guides;
  for (const Selector& selector : index.selectors) {
    guides.push_back(guide_of(selector, view.mesh(), lengths));
    if (selector.is_mask() && selector.array.spec().layout()) traffic = Traffic::counts;
  }
  return {view, dims, lengths,
          cut_index(view.mesh(), lengths, guides, dims, dims_placed<Replicate>(view)),
          dims.empty() ? traffic : Traffic::selected};
}

std::vector<int> dims_cutting(const Layout& layout, int axes) {
  std::vector<int> dims;
  for (const int dim : dims_placed<Shard>(layout)) {
    if (std::get<Shard>(kinds_of(layout)[dim]).axis < axes) dims.push_back(dim);
  }
  return dims;
}

Layout leading_layout(const Layout& layout, int axes) {
  const std::vector<Split>& splits = splits_of(layout);
  return settled(with_splits(layout, {splits.begin(), splits.begin() + axes}));
}

Layout selection_layout(const Layout& data, int axes, std::vector<Split> splits) {
  splits.insert(splits.end(), splits_of(data).begin() + axes, splits_of(data).end());
  Layout layout = with_splits(data, std::move(splits));
  (void)element_count(layout.shape());
  return layout;
}

bool selects_in_place(const Layout& data, int mask_axes) {
  return dims_cutting(data, mask_axes) == splits_of(data)[0].dims;
}

std::vector<Split> splits_along(const Spec& operand, int own_axes, const Mesh& mesh,
                                int index_axes) {
  std::vector<Split> splits(index_axes, Split{1});
  if (on_grid(operand, mesh)) {
    std::copy_n(splits_of(*operand.layout()).begin(), own_axes, splits.end() - own_axes);
  }
  return splits;
}

std::vector<Split> cut_index(const Mesh& mesh, const Lengths& lengths,
                             const std::vector<std::vector<Split>>& guides,
                             const std::vector<int>& required, const std::vector<int>& optional) {
  const int axes = static_cast<int>(lengths.size());
  const auto guided_axis = [&](int dim) -> std::optional<int> {
    for (const std::vector<Split>& guide : guides) {
      for (int axis = 0; axis < axes; ++axis) {
        const bool broadcasts = guide[axis].length != lengths[axis].value_or(0);
        if (contains(guide[axis].dims, dim) && !broadcasts) return axis;
      }
    }
    return std::nullopt;
  };
  const auto shorter = [](auto a, auto b) { return a.value_or(INT64_MAX) < b.value_or(INT64_MAX); };
  const auto longest = std::max_element(lengths.begin(), lengths.end(), shorter) - lengths.begin();

  std::vector<std::vector<int>> dims(axes);
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    const std::optional<int> axis = guided_axis(dim);
    if (contains(required, dim) || (axis && contains(optional, dim))) {
      dims[axis.value_or(longest)].push_back(dim);
    }
  }
  std::vector<Split> splits;
  for (int axis = 0; axis < axes; ++axis) {
    const std::int64_t length = lengths[axis].value_or(0);
    const auto alike = std::find_if(guides.begin(), guides.end(), [&](const auto& guide) {
      return lengths[axis] && guide[axis].length == length && guide[axis].dims == dims[axis];
    });
    splits.push_back(alike != guides.end() ? (*alike)[axis]
                                           : Split::even(length, mesh, dims[axis]));
  }
  return splits;
}

Layout elementwise_layout(const Spec& a, const Spec& b, const Shape& shape) {
  const bool a_leads = !b.layout() || (a.layout() && product(a.shape()) >= product(b.shape()));
  const Layout lead = settled(*(a_leads ? a : b).layout());
  const Mesh& mesh = lead.mesh();
  const int axes = static_cast<int>(shape.size());
  std::vector<Split> splits;
  for (const std::int64_t length : shape) splits.push_back(Split{length});
  std::vector<int> taken = dims_placed<Only>(lead);
  for (const Spec* operand : {a_leads ? &a : &b, a_leads ? &b : &a}) {
    const std::vector<Split> own = splits_along(*operand, operand->ndim(), mesh, axes);
    for (int axis = 0; axis < axes; ++axis) {
      const std::vector<int>& dims = own[axis].dims;
      const bool free =
          std::none_of(dims.begin(), dims.end(), [&](int dim) { return contains(taken, dim); });
      if (!free || splits[axis].sharded() || own[axis].length != shape[axis]) continue;
      splits[axis] = own[axis];
      taken.insert(taken.end(), dims.begin(), dims.end());
    }
  }
  return with_splits(lead, std::move(splits));
}

std::optional<Mesh> mesh_of(const Index& index) {
  for (const IndexItem& item : index.items()) {
    const auto* array = std::get_if<Operand>(&item.value());
    if (array != nullptr && array->spec().layout()) return array->spec().layout()->mesh();
  }
  return std::nullopt;
}

}  // namespace shardex::detail
