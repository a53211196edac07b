#include "dist/src/description.h"

#include "dist/src/hash.h"
#include "dist/src/tensor_access.h"
#include "mesh/src/fail.h"
#include "mesh/src/geometry.h"
#include "mesh/src/split.h"
#include "ops/src/access.h"
#include "ops/src/backend.h"
#include "ops/src/views.h"

namespace shardex::detail {
namespace {

constexpr std::string_view preposition = " of ";

// Of the elements in row-major order, which pass through the host a little at a time.
std::int64_t hash_of(const Array& array) {
  const Chunks chunks(array.shape(), (1 << 20) / item_size(array.dtype()));
  std::uint64_t hash = 0;
  for (std::int64_t at = 0; at < chunks.count(); ++at) {
    const Array dense = contiguous(window(array, chunks[at]).to(Device()));
    const std::string_view bytes(static_cast<const char*>(dense.data()), dense.nbytes());
    hash = mix(hash, std::hash<std::string_view>()(bytes));
  }
  return static_cast<std::int64_t>(hash);
}

// Two ranks that should hold the same and do not, if there are any.
std::optional<std::pair<int, int>> differing(const Layout& layout,
                                             std::span<const std::int64_t> hashes,
                                             std::size_t stride) {
  const Mesh& mesh = layout.mesh();
  std::vector<int> dims;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (!std::holds_alternative<Replicate>(kinds_of(layout)[dim])) dims.push_back(dim);
  }
  std::vector<int> first_holders(span_of(mesh, dims), -1);
  for (int position = 0; position < mesh.size(); ++position) {
    const int rank = mesh.ranks()[position];
    int& first = first_holders[coordinate_on(mesh, dims, position)];
    if (first < 0) first = rank;
    if (hashes[rank * stride] != hashes[first * stride]) return std::pair(first, rank);
  }
  return std::nullopt;
}

}  // namespace

Description::Description(Runtime& runtime, std::string_view operation)
    : runtime_(runtime), text_(runtime.agreement().call()) {
  runtime.agreement().note(operation, "");
  start_ = text_.size();
}

void Description::append(std::string_view text) {
  if (text_.size() == start_ && !text.empty()) text_ += preposition;
  text_ += text;
}

void Description::append_view(const ViewSteps& view) {
  if (view[0] != '\0') text_.append(" (view ").append(view.data()).append(")");
}

void Description::add_target(const Tensor& x) {
  append(to_string(x.spec()));
  append_view(TensorAccess::view(x));
}

void Description::add_contents(const Operand& operand) {
  if (runtime_.check_level() != CheckLevel::data || !OperandAccess::array(operand)) return;
  // A tensor of another World is for the call to refuse.
  const std::optional<Layout>& layout = operand.spec().layout();
  if (!layout || (OperandAccess::runtime(operand).get() == &runtime_ &&
                  !dims_placed<Replicate>(*layout).empty())) {
    operands_.push_back(operand);
  }
}

void Description::add_one(const Tensor& x) {
  add_target(x);
  if (runtime_.check_level() == CheckLevel::data) add_contents(x);
}

void Description::add_one(const Operand& operand) {
  append(to_string(operand));
  add_identity(operand);
}

void Description::add_identity(const Operand& operand) {
  const std::optional<Array>& array = OperandAccess::array(operand);
  // This is how NumPy's scalars arrive. One on a GPU could be read only by waiting for it.
  if (array && array->ndim() == 0 && !operand.spec().layout() && array->device() == Device()) {
    add(" (", array->item(), ")");
  }
  append_view(OperandAccess::view(operand));
  add_contents(operand);
}

void Description::add_one(const Array& array) { add_one(Operand(array)); }

void Description::add_one(const Index& index) {
  add("[", to_string(index), "]");
  for (const IndexItem& item : index.items()) {
    if (const auto* operand = std::get_if<Operand>(&item.value())) add_identity(*operand);
  }
}

Description::Kept Description::keep() {
  return {text_.substr(std::min(start_ + preposition.size(), text_.size())),
          std::exchange(operands_, {})};
}

void Description::compare_contents() const {
  // Nothing can be read back while a graph is being recorded.
  if (operands_.empty() || Backend::of(runtime_.device()).capturing()) return;
  std::vector<std::int64_t> hashes;
  hashes.reserve(operands_.size());
  for (const Operand& operand : operands_)
    hashes.push_back(hash_of(*OperandAccess::array(operand)));
  hashes = runtime_.all_gather(hashes);
  const Layout everywhere(runtime_.everyone(), {});
  for (std::size_t at = 0; at < operands_.size(); ++at) {
    const std::optional<Layout>& layout = operands_[at].spec().layout();
    const auto ranks =
        differing(layout.value_or(everywhere), std::span(hashes).subspan(at), operands_.size());
    if (!ranks) continue;
    fail(ErrorKind::mismatch, runtime_.communicator().operation(),
         "the {} {} {} on rank {} and rank {}; expected the same elements, in {:.1000}",
         layout ? "replicas of" : "local array", to_string(operands_[at]),
         layout ? "differ" : "differs", ranks->first, ranks->second, text_);
  }
}

}  // namespace shardex::detail
