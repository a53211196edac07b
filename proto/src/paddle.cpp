#include <climits>

#include "mesh/src/fail.h"
#include "shardex/paddle_proto.h"

namespace shardex::paddle {
namespace {

using detail::fail;
using Numbers = google::protobuf::RepeatedField<std::int64_t>;

std::vector<int> narrowed(std::string_view field, const Numbers& numbers, int least) {
  std::vector<int> result;
  for (const std::int64_t number : numbers) {
    if (number < least || number > INT_MAX) {
      fail(ErrorKind::value, "process_mesh", "{}[{}] is {}; expected {} to {}", field,
           result.size(), number, least, INT_MAX);
    }
    result.push_back(static_cast<int>(number));
  }
  return result;
}

}  // namespace

ProcessMeshProto to_process_mesh(const Mesh& mesh) {
  ProcessMeshProto message;
  for (const Mesh::Dim& dim : mesh.dims()) {
    message.add_dim_names(dim.name.empty() ? fmt::format("d{}", message.shape_size()) : dim.name);
    message.add_shape(dim.size);
  }
  for (const int rank : mesh.ranks()) message.add_process_ids(rank);
  return message;
}

Mesh to_mesh(const ProcessMeshProto& message) {
  const bool named = !message.dim_names().empty();
  if (named && message.dim_names_size() != message.shape_size()) {
    fail(ErrorKind::value, "process_mesh", "got {} dim_names for {} dimensions; expected one each",
         message.dim_names_size(), message.shape_size());
  }
  if (message.process_ids().empty()) {
    fail(ErrorKind::value, "process_mesh", "got no process_ids; expected one for each rank");
  }
  std::vector<Mesh::Dim> dims;
  for (const int size : narrowed("shape", message.shape(), 1)) {
    dims.push_back({named ? message.dim_names(static_cast<int>(dims.size())) : "", size});
  }
  return Mesh(std::move(dims), narrowed("process_ids", message.process_ids(), 0));
}

TensorDistAttrProto to_dist_attr(const Layout& layout) {
  TensorDistAttrProto message;
  for (const std::int64_t dim : to_dims_mapping(layout)) {
    message.add_dims_mapping(dim);
    message.add_dynamic_dims(false);
  }
  *message.mutable_process_mesh() = to_process_mesh(layout.mesh());
  message.set_batch_dim(0);
  message.set_chunk_id(0);
  return message;
}

Layout to_layout(const TensorDistAttrProto& message, const Shape& shape) {
  if (!message.has_process_mesh()) {
    fail(ErrorKind::value, "dist_attr", "got no process_mesh; expected one");
  }
  const DimsMapping mapping(message.dims_mapping().begin(), message.dims_mapping().end());
  if (mapping.size() != shape.size()) {
    fail(ErrorKind::value, "dist_attr",
         "got dims_mapping {} for shape {}; expected one entry for each axis", to_string(mapping),
         to_string(shape));
  }
  const Mesh mesh = to_mesh(message.process_mesh());
  return {mesh, shape, to_placements(mapping, mesh)};
}

}  // namespace shardex::paddle
