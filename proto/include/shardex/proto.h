#pragma once

#include "shardex/error.h"
#include "shardex/layout.h"
#include "shardex/v1/layout.pb.h"
#include "shardex/v1/request.pb.h"

/// Conversions to and from the protobuf schema. `from_proto` throws what the constructors would.
namespace shardex {

[[nodiscard]] v1::Mesh to_proto(const Mesh& mesh);
[[nodiscard]] Mesh from_proto(const v1::Mesh& message);

[[nodiscard]] v1::Layout to_proto(const Layout& layout);
[[nodiscard]] Layout from_proto(const v1::Layout& message);

/// Bytes of the text that are not UTF-8, as a path may have, become '?'.
[[nodiscard]] v1::Reply::Error to_proto(const Error& error);

}  // namespace shardex
