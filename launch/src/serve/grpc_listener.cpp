#include <google/protobuf/io/coded_stream.h>
#include <grpc/grpc.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <openssl/pem.h>

#include <array>

#include "launch/src/serve/acceptor.h"
#include "launch/src/serve/guards.h"
#include "launch/src/serve/listener.h"
#include "launch/src/serve/token.h"
#include "mesh/src/fail.h"
#include "shardex/v1/service.grpc.pb.h"

namespace shardex::detail {
namespace {

// For calls that are neither queued nor large transfers, such as those that still wait for data.
constexpr int spare_threads = 512;

std::string value_in(const std::multimap<grpc::string_ref, grpc::string_ref>& metadata,
                     const char* key) {
  const auto found = metadata.find(key);
  return found == metadata.end() ? "" : std::string(found->second.begin(), found->second.end());
}

// The bytes of a FetchResponse. Protobuf would copy the elements; this shares them.
grpc::ByteBuffer encoded(const Chunk& chunk) {
  using Coded = google::protobuf::io::CodedOutputStream;
  using Owner = std::shared_ptr<std::string>;
  constexpr std::uint32_t length_delimited = 2;
  v1::FetchResponse head;
  if (chunk.header) *head.mutable_header() = *chunk.header;
  std::string start = head.SerializeAsString();
  std::array<std::uint8_t, 16> key{};
  std::uint8_t* end = Coded::WriteTagToArray(
      v1::FetchResponse::kDataFieldNumber << 3 | length_delimited, key.data());
  start.append(key.data(), Coded::WriteVarint64ToArray(chunk.data->size(), end));
  const auto release = [](void* owner) { delete static_cast<Owner*>(owner); };
  const std::array slices{grpc::Slice(start), grpc::Slice(chunk.data->data(), chunk.data->size(),
                                                          release, new Owner(chunk.data))};
  return {slices.data(), chunk.data->empty() ? 1 : slices.size()};
}

using Coding = grpc::SerializationTraits<google::protobuf::Message>;
using Stream = grpc::ServerReaderWriter<grpc::ByteBuffer, grpc::ByteBuffer>;

class GrpcCaller final : public Caller {
 public:
  GrpcCaller(grpc::ServerContext& context, Stream& stream) : context_(context), stream_(stream) {}

  [[nodiscard]] std::string peer() const override { return context_.peer(); }
  [[nodiscard]] std::string authorization() const override {
    return value_in(context_.client_metadata(), "authorization");
  }
  [[nodiscard]] Queue::Deadline deadline() const override { return context_.deadline(); }
  [[nodiscard]] bool cancelled() const override { return context_.IsCancelled(); }
  void cancel() override { context_.TryCancel(); }

  // gRPC's own parsing would report bad bytes as the end of the stream.
  bool receive(google::protobuf::Message& message) override {
    grpc::ByteBuffer bytes;
    if (!stream_.Read(&bytes)) return false;
    if (Coding::Deserialize(&bytes, &message).ok()) return true;
    refuse_call(Code::invalid_argument, "got a message that cannot be parsed; expected a {}",
                message.GetTypeName());
  }

  bool send(const google::protobuf::Message& message, bool is_last) override {
    grpc::ByteBuffer bytes;
    bool is_own = false;
    if (Coding::Serialize(message, &bytes, &is_own).ok()) return write(bytes, is_last);
    refuse_call(Code::internal, "the answer cannot be encoded");
  }
  bool send(const Chunk& chunk, bool is_last) override { return write(encoded(chunk), is_last); }

 private:
  // A last message leaves with the status, in one packet, but then nothing watches for a stall.
  bool write(const grpc::ByteBuffer& bytes, bool is_last) {
    grpc::WriteOptions options;
    if (is_last && bytes.Length() < 16 << 10) options.set_last_message();
    return stream_.Write(bytes, options);
  }

  grpc::ServerContext& context_;
  Stream& stream_;
};

// Every method is a stream of bytes both ways, which on the wire is no different. The generated
// service would take in and parse a request before we could look at its token.
class SlicerService final : public grpc::Service {
 public:
  explicit SlicerService(Front& front) : front_(front) {
    add("/shardex.v1.Slicer/Run", &Front::run);
    add("/shardex.v1.Slicer/Fetch", &Front::fetch);
    add("/shardex.v1.Slicer/Upload", &Front::upload);
    add("/shardex.v1.Slicer/Evaluate", &Front::evaluate);
    add("/shardex.v1.Slicer/List", &Front::list);
    add("/shardex.v1.Slicer/GetStatistics", &Front::statistics);
    add("/shardex.v1.Slicer/Stop", &Front::stop);
  }

 private:
  void add(const char* name, void (Front::*method)(Caller&)) {
    const auto answer = [method](Front* front, grpc::ServerContext* context, Stream* stream) {
      try {
        GrpcCaller caller(*context, *stream);
        (front->*method)(caller);
        return grpc::Status();
      } catch (const Failure& failure) {
        context->AddTrailingMetadata(error_kind_key, v1::Reply::Error::Kind_Name(failure.kind));
        return grpc::Status(static_cast<grpc::StatusCode>(failure.code), failure.what());
      }
    };
    using namespace grpc::internal;
    AddMethod(new RpcServiceMethod(
        name, RpcMethod::BIDI_STREAMING,
        new BidiStreamingHandler<Front, grpc::ByteBuffer, grpc::ByteBuffer>(answer, &front_)));
  }

  Front& front_;
};

// A stream of reflection holds a thread for as long as its client likes, so strangers get none.
class ReflectionGuard final : public grpc::AuthMetadataProcessor {
 public:
  explicit ReflectionGuard(const ServerSettings& settings) : settings_(settings) {}

  [[nodiscard]] bool IsBlocking() const override { return false; }
  grpc::Status Process(const InputMetadata& metadata, grpc::AuthContext* /*context*/,
                       OutputMetadata* /*consumed*/, OutputMetadata* /*response*/) override {
    if (!value_in(metadata, ":path").starts_with("/grpc.reflection.")) return {};
    try {
      check_token(settings_, value_in(metadata, "authorization"));
      return {};
    } catch (const Failure& failure) {
      return {grpc::StatusCode::UNAUTHENTICATED, failure.what()};
    }
  }

 private:
  const ServerSettings& settings_;
};

std::shared_ptr<grpc::ServerCredentials> credentials_of(const ServerSettings& settings) {
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({settings.key, settings.certificate});
  // Plain credentials take no processor. This wrapper does, and without xDS it does nothing else.
  std::shared_ptr<grpc::ServerCredentials> credentials =
      settings.certificate.empty() ? grpc::XdsServerCredentials(grpc::InsecureServerCredentials())
                                   : grpc::SslServerCredentials(options);
  credentials->SetAuthMetadataProcessor(std::make_shared<ReflectionGuard>(settings));
  return credentials;
}

// gRPC would go on without a word, and fail every handshake.
void check_key_pair(const ServerSettings& settings) {
  const auto read = [](const std::string& pem, auto parse, auto release) {
    const std::unique_ptr<BIO, decltype(&BIO_free)> text(
        BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free);
    std::array<char, 1> no_passphrase{};
    auto* const parsed = parse(text.get(), nullptr, nullptr, no_passphrase.data());
    return std::unique_ptr<std::remove_pointer_t<decltype(parsed)>, decltype(release)>(parsed,
                                                                                       release);
  };
  const auto certificate = read(settings.certificate, PEM_read_bio_X509_AUX, X509_free);
  const auto key = read(settings.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (certificate && key && X509_check_private_key(certificate.get(), key.get()) == 1) return;
  fail(ErrorKind::value, "serve",
       "expected a PEM certificate in --tls-cert, and its key, without a passphrase, in --tls-key");
}

}  // namespace

struct Listener::State {
  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<grpc::Server> server;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance;
  std::optional<Acceptor> acceptor;
  std::optional<TokenFile> token_file;

  // In this order, since the next server at the address writes the same file.
  void free_address() {
    token_file.reset();
    acceptor.reset();
  }
};

Listener::Listener(const ServerSettings& settings, Front& front)
    : state_(std::make_unique<State>()) {
  if (!settings.certificate.empty()) check_key_pair(settings);
  address_ = state_->acceptor.emplace(settings.address).address();
  if (settings.makes_token) state_->token_file.emplace(address_, settings.token);
  state_->service = std::make_unique<SlicerService>(front);
  // Never undone: after a large download, gRPC's own clean-up would delay the exit by up to 10 s.
  grpc_init();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  builder.RegisterService(state_->service.get());
  state_->entrance = builder.experimental().AddExternalConnectionAcceptor(
      grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
      credentials_of(settings));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 120'000);
  builder.SetMaxReceiveMessageSize(max_message_bytes);
  // So that no message grows after it has passed that limit.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(
      settings.max_queue + settings.max_transfers + spare_threads));
  // Threads beyond this number end after each call, and starting one takes as long as a call.
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, 64);
  state_->server = builder.BuildAndStart();
  if (!state_->server) {
    fail(ErrorKind::other, "serve", "gRPC cannot start; GRPC_VERBOSITY=info shows why");
  }
  set_serving(false);
  front.set_on_stopped([this] { state_->free_address(); });
  const auto take = [this](int descriptor) {
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection;
    connection.fd = descriptor;
    state_->entrance->HandleNewConnection(&connection);
  };
  state_->acceptor->start(take, [&front](const std::string& why) { front.note_turned_away(why); });
}

Listener::~Listener() { shut_down(); }

void Listener::set_serving(bool serving) {
  grpc::HealthCheckServiceInterface& health = *state_->server->GetHealthCheckService();
  health.SetServingStatus(v1::Slicer::service_full_name(), serving);
  health.SetServingStatus(serving);
}

void Listener::shut_down() {
  state_->free_address();
  // Long enough for the last answers to leave. An idle client would hold up a longer wait.
  state_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
}

}  // namespace shardex::detail
