#pragma once

#include "launch/src/options.h"
#include "launch/src/request_json.h"
#include "shardex/infer.h"
#include "shardex/v1/request.pb.h"

namespace shardex::detail {

/// The reply to an `explain` request, whose own inputs hide those `loaded`. A layout without a
/// mesh is on `everyone`, if there are ranks. Local.
[[nodiscard]] v1::Reply explain_request(const v1::Request::Explain& request, SymbolicInputs loaded,
                                        const std::optional<Mesh>& everyone);

/// The verb `explain`, here or on a `server`. It starts no ranks. Returns whether it succeeded.
[[nodiscard]] bool show_explanation(const Options& options, const Runner& server = {});

}  // namespace shardex::detail
