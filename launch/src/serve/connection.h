#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "launch/src/serve/settings.h"
#include "shardex/v1/service.pb.h"

namespace shardex::detail {

/// A gRPC client of the service. Each call throws a Failure. One whose callback throws is
/// cancelled.
class Connection {
 public:
  explicit Connection(ClientSettings settings);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  [[nodiscard]] v1::Reply run(const v1::Request& request) const;
  /// `next` puts more bytes of the inputs in its argument, or returns false.
  void evaluate(const v1::EvaluateRequest::Header& header,
                const std::function<bool(std::string&)>& next,
                const std::function<void(const v1::FetchResponse&)>& take) const;
  [[nodiscard]] std::vector<v1::ListResponse> list() const;
  [[nodiscard]] v1::Statistics statistics() const;
  [[nodiscard]] v1::StopResponse stop() const;

 private:
  struct State;
  class Context;

  std::unique_ptr<State> state_;
};

}  // namespace shardex::detail
