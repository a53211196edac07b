#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include "launch/src/serve/connection.h"
#include "launch/src/serve/failure.h"
#include "shardex/v1/service.grpc.pb.h"

namespace shardex::detail {

namespace {

void print_warnings(const v1::Reply& reply) {
  for (const std::string& text : reply.warnings())
    fmt::print(stderr, "shardex: warning: {}\n", text);
}

}  // namespace

struct Connection::State {
  ClientSettings settings;
  std::unique_ptr<v1::Slicer::Stub> stub;
};

class Connection::Context : public grpc::ClientContext {
 public:
  explicit Context(const ClientSettings& settings) : settings_(settings) {
    if (!settings.token.empty()) AddMetadata("authorization", "Bearer " + settings.token);
    if (!settings.timeout) return;
    using Clock = std::chrono::system_clock;
    set_deadline(Clock::now() + std::chrono::duration_cast<Clock::duration>(*settings.timeout));
  }
  ~Context() { TryCancel(); }  // For a call that an exception has cut short.

  void check(const grpc::Status& status) const {
    if (status.ok()) return;
    const auto code = static_cast<Code>(status.error_code());
    const auto kind = GetServerTrailingMetadata().find(error_kind_key);
    if (kind == GetServerTrailingMetadata().end()) {
      const char* advice = settings_.tls ? "; is a server there, with a certificate for that name?"
                                         : "; is a server there? One with TLS needs --tls-ca";
      throw Failure(
          code, fmt::format("[connect] {} from {}: {}{}", name_of(code), settings_.address.text(),
                            status.error_message(), code == Code::unavailable ? advice : ""));
    }
    Failure failure(code, status.error_message());
    v1::Reply::Error::Kind_Parse({kind->second.begin(), kind->second.end()}, &failure.kind);
    throw Failure(failure);
  }

 private:
  const ClientSettings& settings_;
};

Connection::Connection(ClientSettings settings) {
  grpc::ChannelArguments arguments;
  if (settings.address.is_loopback()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // The listing of a large checkpoint is one message.
  arguments.SetMaxReceiveMessageSize(256 << 20);
  const auto channel =
      grpc::CreateCustomChannel("dns:///" + settings.address.text(),
                                settings.tls ? grpc::SslCredentials({settings.authority})
                                             : grpc::InsecureChannelCredentials(),
                                arguments);
  state_ = std::make_unique<State>(State{std::move(settings), v1::Slicer::NewStub(channel)});
}

Connection::~Connection() = default;

v1::Reply Connection::run(const v1::Request& request) const {
  Context context(state_->settings);
  v1::Reply reply;
  context.check(state_->stub->Run(&context, request, &reply));
  print_warnings(reply);
  return reply;
}

void Connection::evaluate(const v1::EvaluateRequest::Header& header,
                          const std::function<bool(std::string&)>& next,
                          const std::function<void(const v1::FetchResponse&)>& take) const {
  Context context(state_->settings);
  const auto stream = state_->stub->Evaluate(&context);
  v1::EvaluateRequest request;
  *request.mutable_header() = header;
  while (stream->Write(request) && next(*request.mutable_data())) request.clear_header();
  stream->WritesDone();
  for (v1::FetchResponse response; stream->Read(&response);) {
    print_warnings(response.header());
    take(response);
  }
  context.check(stream->Finish());
}

std::vector<v1::ListResponse> Connection::list() const {
  Context context(state_->settings);
  const auto reader = state_->stub->List(&context, {});
  std::vector<v1::ListResponse> entries;
  for (v1::ListResponse entry; reader->Read(&entry);) entries.push_back(entry);
  context.check(reader->Finish());
  return entries;
}

v1::Statistics Connection::statistics() const {
  Context context(state_->settings);
  v1::Statistics statistics;
  context.check(state_->stub->GetStatistics(&context, {}, &statistics));
  return statistics;
}

v1::StopResponse Connection::stop() const {
  Context context(state_->settings);
  v1::StopResponse response;
  context.check(state_->stub->Stop(&context, {}, &response));
  return response;
}

}  // namespace shardex::detail
