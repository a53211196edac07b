#pragma once

#include "launch/src/cli/options.h"
#include "launch/src/requests/request_json.h"
#include "shardex/world.h"

/// The verbs `info` and `checkpoint`. Each function returns whether all went well.
namespace shardex::detail {

/// `info` without `--verify`, which needs no ranks.
[[nodiscard]] bool show_info(const Options& options);
/// `checkpoint rules`: those of one model type, or without one, the list of types.
[[nodiscard]] bool show_rules(const Options& options);
/// `checkpoint split`, `checkpoint merge` and `info --verify`. Rank 0 prints. Collective.
[[nodiscard]] bool run_checkpoint_command(const World& world, const Options& options);
/// The same in one process, with `runner` to answer the requests.
[[nodiscard]] bool run_checkpoint_command(const Runner& runner, const Options& options);

}  // namespace shardex::detail
