#pragma once

#include <string>
#include <utility>

#include "launch/src/requests/checkpoints.h"
#include "launch/src/requests/origins.h"
#include "launch/src/requests/workspace.h"
#include "shardex/v1/request.pb.h"
#include "shardex/world.h"

namespace shardex::detail {

/// The layout of a tensor, and for a local array, a replica on every rank.
[[nodiscard]] Layout layout_or_replicated(const World& world, const Spec& spec);

/// Runs requests on the tensors that it keeps. Every way into the program ends here.
class Executor {
 public:
  /// The reply to a request, and the tensor that it is about.
  struct Outcome {
    std::string name;
    Workspace::Entry entry;
    Workspace::FileTensor stored = {};  ///< That a load read, or a save wrote.
    v1::Reply reply = {};
    Readers readers = {};  ///< Who may read the files or inputs that went into it.
  };

  explicit Executor(World world) : world_(std::move(world)) {}

  /// Collective: every rank passes the same request and gets the same reply. A request that fails
  /// changes nothing, and its reply holds the error. Throws only if the World became unusable.
  [[nodiscard]] v1::Reply run(const v1::Request& request);
  /// The same, but it throws every Error.
  [[nodiscard]] v1::Reply attempt(const v1::Request& request);
  /// `attempt` for a request about one tensor, except that no name is given or dropped. `inputs`
  /// says who may read the values that a client sent with it.
  [[nodiscard]] Outcome carry_out(const v1::Request& request, const Readers& inputs = {});
  /// Gives the outcome of a load or a get its name.
  void keep(v1::Request request, const Outcome& outcome);
  /// For requests that make passes over a checkpoint.
  void set_progress(ProgressSink progress) { progress_ = std::move(progress); }
  /// Called on each rank before `view[index]` is written.
  using BeforeWrite = std::function<void(const Operand& view, const Index& index)>;
  void set_before_write(BeforeWrite hook) { before_write_ = std::move(hook); }
  [[nodiscard]] Workspace& workspace() { return workspace_; }
  [[nodiscard]] Origins& origins() { return origins_; }

 private:
  /// `World::together`, with all the memory of `work` under the quota, if there is one.
  void together(std::string_view verb, const std::function<void()>& work) const;
  [[nodiscard]] v1::Reply explain(const v1::Request::Explain& request) const;
  [[nodiscard]] Outcome perform(const v1::Request& request) const;
  [[nodiscard]] Outcome load(const v1::Request::Load& request) const;
  [[nodiscard]] Outcome get(const v1::Request::Get& request) const;
  [[nodiscard]] Outcome set(const v1::Request::Set& request) const;
  [[nodiscard]] Outcome save(const v1::Request::Save& request) const;
  [[nodiscard]] Outcome existing(std::string_view verb, const std::string& name) const;

  World world_;
  Workspace workspace_;
  Origins origins_;
  ProgressSink progress_;
  BeforeWrite before_write_;
};

}  // namespace shardex::detail
