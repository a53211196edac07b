#pragma once

#include <mutex>
#include <optional>
#include <string_view>
#include <type_traits>

#include "dist/src/comm/communicator.h"
#include "dist/src/comm/description.h"
#include "ops/src/array/warnings.h"
#include "shardex/device.h"

namespace shardex::detail {

class Call;

/// What the calls of one World have in common.
struct CallContext {
  Communicator& communicator;
  const void* world;  ///< As its tensors name it.
  Device device;
  bool compares_replicas = false;
  HeldWarnings::Unshared unshared_warnings;
  const Call* innermost = nullptr;
};

/// One collective operation, with its name and the description of its arguments. Calls nest, as
/// when `item` calls `collect`. Only the outermost tells the other ranks of errors and warnings.
class Call {
 public:
  enum class End {
    agreed,
    /// No rank waits for the others at the end, and warnings are dropped. So the work must agree
    /// itself, and have nothing that can fail after that.
    open,
  };

  /// Runs `work`. Whatever it throws on any rank becomes the same Error on all, provided that each
  /// of its steps of communication opens with an agreement. `arguments` is a text, or fills a
  /// Description as `describe` does; the ranks must give the same. So that running out of memory
  /// is shared too, nothing before it may allocate.
  template <class Arguments, class Work>
  static auto run(CallContext& context, std::string_view operation, const Arguments& arguments,
                  Work&& work, End end = End::agreed) {
    Call call(context, operation);
    try {
      Description& description = call.describe(operation);
      if constexpr (std::is_invocable_v<Arguments, Description&>) {
        arguments(description);
      } else {
        description.add(arguments);
      }
      description.finish();
      if constexpr (std::is_void_v<decltype(work())>) {
        work();
        call.close(end);
      } else {
        auto result = work();
        call.close(end);
        return result;
      }
    } catch (...) {
      if (!call.outermost()) throw;
      context.communicator.agreement().share_current_exception();
    }
  }

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call() { context_.innermost = outer_; }

  [[nodiscard]] bool outermost() const { return outer_ == nullptr; }

 private:
  Call(CallContext& context, std::string_view operation);
  [[nodiscard]] Description& describe(std::string_view operation);
  void close(End end);

  CallContext& context_;
  std::unique_lock<std::recursive_mutex> turn_;
  const Call* outer_;
  std::optional<HeldWarnings> warnings_;  // Of the outermost call.
  std::optional<Description> description_;
};

}  // namespace shardex::detail
