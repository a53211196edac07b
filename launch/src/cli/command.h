#pragma once

#include <vector>

#include "launch/src/cli/options.h"
#include "shardex/v1/request.pb.h"
#include "shardex/world.h"

namespace shardex::detail {

struct Binding {
  std::string name;
  std::string value;
};

/// Reads NAME=VALUE. `form` is what an error says was expected.
[[nodiscard]] Binding split_binding(const std::string& text, std::string_view form);
/// An error's text under the name of the verb, in place of the step that failed.
[[nodiscard]] std::string under_verb(std::string_view text, const Options& options);
/// Prints the error of a reply in that way: as JSON, or else to standard error.
void report(v1::Reply failure, const Options& options);

/// The loads that the inputs on the command line stand for.
[[nodiscard]] std::vector<v1::Request> loads_of(const Options& options);

/// The verbs `get` and `set`, as the requests that they stand for.
class Command {
 public:
  /// Throws for what is wrong with the text alone.
  explicit Command(const Options& options);

  /// The ranks that its meshes need. Throws if it has a layout and no mesh to go by.
  [[nodiscard]] int ranks() const;
  /// Rank 0 prints the outcome, and returns whether it succeeded. Collective.
  [[nodiscard]] bool run(const World& world) const;

  [[nodiscard]] const std::vector<v1::Request>& requests() const { return requests_; }
  /// The reply to its `get` or `set`.
  void print(const v1::Reply& outcome) const;

 private:
  Options options_;
  std::vector<v1::Request> requests_;
};

}  // namespace shardex::detail
