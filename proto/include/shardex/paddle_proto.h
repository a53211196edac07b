#pragma once

#include "shardex/paddle_placement.h"
#include "shardex/v1/paddle.pb.h"

/// Meshes and layouts in PaddlePaddle's wire format.
namespace shardex::paddle {

using v1::paddle::ProcessMeshProto;
using v1::paddle::TensorDistAttrProto;

/// Unnamed dimensions are called d0, d1 and so on, as in Paddle.
[[nodiscard]] ProcessMeshProto to_process_mesh(const Mesh& mesh);
[[nodiscard]] Mesh to_mesh(const ProcessMeshProto& message);

/// Throws what `to_dims_mapping` does. The fields that a layout lacks are written as 0 or false.
[[nodiscard]] TensorDistAttrProto to_dist_attr(const Layout& layout);
/// The message does not hold the tensor's shape.
[[nodiscard]] Layout to_layout(const TensorDistAttrProto& message, const Shape& shape);

}  // namespace shardex::paddle
