#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>

#include "launch/src/cli/options.h"
#include "launch/src/requests/origins.h"
#include "launch/src/requests/workspace.h"
#include "shardex/v1/service.pb.h"
#include "shardex/world.h"

namespace shardex::detail {

/// What `serve --state` keeps between runs: a split folder, which is replaced as a whole.
class State {
 public:
  /// Rank 0 makes the folder and locks it, unless the server is read-only. Throws if it cannot.
  State(const World& world, const Options& options);

  [[nodiscard]] static bool is_written_by(const Options& options) {
    return !options.service.state.empty() && !options.service.read_only;
  }
  /// The ranks of the server that saved the state of `options`, if one has.
  [[nodiscard]] static std::optional<int> ranks_of(const Options& options);

  /// Absolute. It lies inside the folder that the user gave, so that may hold other things too.
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] bool is_writable() const { return is_writable_; }

  /// Names that were views of one tensor become views again. `mesh` is the server's own, and if
  /// there is none, becomes the one that was saved. Part of a collective call.
  void load(Workspace& workspace, Origins& origins, std::optional<Mesh>& mesh) const;
  /// If it is writable. Once that has succeeded, the next server may start. Collective.
  void save(const Workspace& workspace, const Origins& origins, const std::optional<Mesh>& mesh);

 private:
  World world_;
  std::string folder_;
  bool is_writable_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> lock_{nullptr, std::fclose};
};

/// The `State::folder` of a server with these options.
[[nodiscard]] std::string state_folder(const Options& options);

/// What a stop saved or dropped, as one line. Empty if neither.
[[nodiscard]] std::string to_words(const v1::StopResponse& stop_response);

}  // namespace shardex::detail
