// The service on loopback, with 4 ranks: see docs/service.md. It exits with 1 on a wrong answer.
//
//   service_bench [latency] [download] [soak]
#include <fmt/core.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <numeric>
#include <random>
#include <set>
#include <thread>

#include "shardex/v1/service.grpc.pb.h"

namespace {

namespace v1 = shardex::v1;
using Clock = std::chrono::steady_clock;
using Values = std::vector<std::int32_t>;

constexpr int side = 16384;  // Of a square of int32 that has 1 GiB.
constexpr std::size_t chunk = 1 << 20;
std::atomic<std::int64_t> wrong_answers = 0;

void expect(bool holds, std::string_view what) {
  if (!holds && ++wrong_answers < 10) fmt::print(stderr, "wrong: {}\n", what);
}

double seconds_of(const std::function<void()>& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double quantile(std::vector<double> values, double share) {
  std::sort(values.begin(), values.end());
  return values[static_cast<std::size_t>(share * static_cast<double>(values.size()))];
}

Values ramp(std::size_t count, std::int32_t first = 0) {
  Values values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

std::string_view bytes_of(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(values[0])};
}

// A process that prints its address.
class Child {
 public:
  explicit Child(const std::function<void()>& body) {
    std::array<int, 2> ends{};
    if (::pipe(ends.data()) != 0 || (pid_ = ::fork()) < 0) std::abort();
    if (pid_ == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGTERM);
      ::dup2(ends[1], STDOUT_FILENO);
      body();
      ::_exit(1);
    }
    ::close(ends[1]);
    for (char c = 0; ::read(ends[0], &c, 1) == 1 && c != '\n';) address += c;
  }
  Child(const Child&) = delete;
  ~Child() {
    ::kill(pid_, SIGTERM);
    ::waitpid(pid_, nullptr, 0);
  }

  std::string address;

 private:
  pid_t pid_ = 0;
};

// The same messages from one array of its own; for "again", its first message over and over.
class BareStream final : public v1::Slicer::Service {
  grpc::Status Fetch(grpc::ServerContext* /*context*/, const v1::FetchRequest* request,
                     grpc::ServerWriter<v1::FetchResponse>* writer) override {
    static const Values values = ramp(std::size_t{side} * side);
    v1::FetchResponse response;
    for (std::size_t at = 0; at < bytes_of(values).size(); at += chunk) {
      if (at == 0 || request->expr() != "again") {
        response.mutable_data()->assign(bytes_of(values).substr(at, chunk));
      }
      writer->Write(response);
    }
    return grpc::Status::OK;
  }
};

void serve_bare() {
  BareStream service;
  int port = 0;
  const auto server = grpc::ServerBuilder()
                          .AddListeningPort("127.0.0.1:0", grpc::InsecureServerCredentials(), &port)
                          .RegisterService(&service)
                          .BuildAndStart();
  fmt::print("127.0.0.1:{}\n", port);
  std::fflush(stdout);
  server->Wait();
}

// The log is written as usual, to a file that has no name.
void serve_shardex(const std::string& token_file) {
  ::dup2(::fileno(std::tmpfile()), STDERR_FILENO);
  ::execl(SHARDEX_PROGRAM, SHARDEX_PROGRAM, "serve", "--mesh", "2x2", "--token-file",
          token_file.c_str(), nullptr);
}

const std::string token =
    fmt::format("{:08x}{:08x}", std::random_device()(), std::random_device()());

struct Context : grpc::ClientContext {
  Context() { AddMetadata("authorization", "Bearer " + token); }
};

class Client {
 public:
  explicit Client(const std::string& address) {
    grpc::ChannelArguments arguments;
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    const auto channel =
        grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), arguments);
    // If the first attempt fails, calls fail too, without reaching the server, until the next.
    expect(channel->WaitForConnected(std::chrono::system_clock::now() + std::chrono::seconds(10)),
           "no connection");
    stub_ = v1::Slicer::NewStub(channel);
  }

  // It is cancelled once `take` returns false.
  grpc::StatusCode stream(const std::string& expr,
                          const std::function<bool(const std::string&)>& take) {
    Context context;
    v1::FetchRequest request;
    request.set_expr(expr);
    const auto reader = stub_->Fetch(&context, request);
    for (v1::FetchResponse response; reader->Read(&response);) {
      if (!take(response.data())) context.TryCancel();
    }
    return reader->Finish().error_code();
  }

  void expect_fetch(const std::string& expr, const Values& values) {
    std::string_view rest = bytes_of(values);
    const grpc::StatusCode code = stream(expr, [&](const std::string& data) {
      expect(rest.starts_with(data), expr);
      rest.remove_prefix(std::min(rest.size(), data.size()));
      return true;
    });
    expect(code == grpc::OK && rest.empty(), expr);
  }

  grpc::StatusCode set(const std::string& target, const std::string& value) {
    Context context;
    v1::Request request;
    request.mutable_set()->set_target(target);
    request.mutable_set()->set_value(value);
    v1::Reply reply;
    return stub_->Run(&context, request, &reply).error_code();
  }

  grpc::StatusCode upload(const std::string& name, int rows, int columns, const Values& values) {
    Context context;
    v1::Reply reply;
    const auto writer = stub_->Upload(&context, &reply);
    v1::UploadRequest request;
    v1::UploadRequest::Header& header = *request.mutable_header();
    header.set_name(name);
    header.set_dtype("int32");
    header.add_shape(rows);
    header.add_shape(columns);
    header.set_layout("S0,S1");
    for (std::size_t at = 0; at < bytes_of(values).size(); at += chunk, request.clear_header()) {
      request.mutable_data()->assign(bytes_of(values).substr(at, chunk));
      writer->Write(request);
    }
    writer->WritesDone();
    return writer->Finish().error_code();
  }

  v1::Statistics statistics() {
    Context context;
    v1::Statistics statistics;
    expect(stub_->GetStatistics(&context, {}, &statistics).ok(), "statistics");
    return statistics;
  }

 private:
  std::unique_ptr<v1::Slicer::Stub> stub_;
};

using Step = std::function<void(Client&, int number, std::mt19937&)>;

// Each repeats `step`, on a connection of its own, until the result is destroyed.
std::vector<std::jthread> crowd(const std::string& address, int count, const Step& step) {
  std::vector<std::jthread> threads;
  for (int number = 0; number < count; ++number) {
    threads.emplace_back([=](const std::stop_token& stop) {
      Client client(address);
      std::mt19937 random(number);
      while (!stop.stop_requested()) step(client, number, random);
    });
  }
  return threads;
}

// 1 KiB that lies on two ranks.
void small_fetch(Client& client, std::mt19937& random) {
  const int row = static_cast<int>(random() % side);
  client.expect_fetch(fmt::format("x[{}, 8064:8320]", row), ramp(256, row * side + 8064));
}

double download(Client& client, const std::string& expr) {
  std::size_t bytes = 0;
  const double seconds = seconds_of(
      [&] { client.stream(expr, [&](const auto& data) { return bytes += data.size(); }); });
  expect(bytes == std::size_t{1} << 30, "the size of a download");
  return 1 / seconds;
}

void latency(const std::string& address) {
  Client client(address);
  std::mt19937 random;
  client.upload("scratch", 64, 64, ramp(4096));
  const auto measure = [&](std::string_view label, int others, const Step& step) {
    const auto load = crowd(address, others, step);
    std::vector<double> times;
    for (const auto end = Clock::now() + std::chrono::seconds(3); Clock::now() < end;) {
      times.push_back(1e3 * seconds_of([&] { small_fetch(client, random); }));
    }
    fmt::print("small fetch, {:<34} median {:.3f} ms, p99 {:.3f} ms\n", label, quantile(times, 0.5),
               quantile(times, 0.99));
  };
  const Step read_and_write = [](Client& other, int /*number*/, std::mt19937& own) {
    small_fetch(other, own);
    expect(other.set("scratch[::2]", "1") == grpc::OK, "set");
  };
  measure("back to back:", 0, {});
  measure("1 other reading and writing:", 1, read_and_write);
  measure("3 others reading and writing:", 3, read_and_write);
  measure("beside a 1 GiB download:", 1, [](Client& other, auto&&...) { download(other, "x"); });
}

void downloads(const std::string& address, const std::string& bare_address) {
  Client ours(address);
  Client bare(bare_address);
  for (Client* client : {&ours, &bare}) client->expect_fetch("x", ramp(std::size_t{side} * side));
  std::vector<double> ratios;
  std::vector<double> cached_ratios;
  for (int round = 0; round < 7; ++round) {
    const std::array rates{download(ours, "x"), download(bare, "x"), download(bare, "again")};
    fmt::print("GiB/s: service {:.2f}, bare {:.2f}, bare with one message repeated {:.2f}\n",
               rates[0], rates[1], rates[2]);
    ratios.push_back(rates[0] / rates[1]);
    cached_ratios.push_back(rates[0] / rates[2]);
  }
  fmt::print(
      "1 GiB download, median: {:.0f}% of the bare stream, {:.0f}% of the repeated message\n",
      100 * quantile(ratios, 0.5), 100 * quantile(cached_ratios, 0.5));
}

// A client knows the values of its own tensor. Every write to "shared" fills all of it, so any
// download of that has a single value.
void mixed_step(Client& client, const std::string& own, Values& model, std::mt19937& random) {
  constexpr int length = 64;
  const int row = static_cast<int>(random() % length);
  const int value = static_cast<int>(random() % 1'000'000);
  const auto stop_early = [](const std::string& /*data*/) { return false; };
  const unsigned kind = model.empty() ? 0 : random() % 40;
  if (kind < 2) {
    model = ramp(std::size_t{length} * length, value);
    expect(client.upload(own, length, length, model) == grpc::OK, "upload");
  } else if (kind < 12) {
    std::fill_n(model.begin() + std::ptrdiff_t{row} * length, length, value);
    expect(client.set(fmt::format("{}[{}]", own, row), std::to_string(value)) == grpc::OK, "set");
  } else if (kind < 22) {
    client.expect_fetch(own + "[::-1, ::-1]", {model.rbegin(), model.rend()});
  } else if (kind < 28) {
    Values larger;
    std::ranges::copy_if(model, std::back_inserter(larger), [&](int v) { return v > value; });
    client.expect_fetch(fmt::format("{0}[{0} > {1}]", own, value), larger);
  } else if (kind < 30) {
    expect(client.set("shared[...]", std::to_string(value)) == grpc::OK, "shared set");
  } else if (kind < 32) {
    std::string all;
    client.stream("shared", [&](const std::string& data) { return !all.append(data).empty(); });
    expect(all.size() == 3 * chunk && std::equal(all.begin() + 4, all.end(), all.begin()),
           "a download mixes writes");
  } else if (kind < 33) {
    client.stream("shared", stop_early);
  } else if (kind < 34) {
    expect(client.upload(own, 768, 1024, Values(chunk / 3)) == grpc::INVALID_ARGUMENT, "cut off");
  } else if (kind < 36) {
    expect(client.set(own + "[[0, 64]]", "0") == grpc::OUT_OF_RANGE, "out of range");
  } else if (kind < 38) {
    expect(client.stream(own + "[1:", stop_early) == grpc::INVALID_ARGUMENT, "syntax");
  } else {
    expect(client.stream(fmt::format("none{}", value), stop_early) == grpc::NOT_FOUND, "name");
  }
}

void soak(const std::string& address) {
  Client client(address);
  client.upload("shared", 768, 1024, Values(3 * chunk / 4));
  std::vector<Values> models(32);
  const auto report = [&](std::string_view when) {
    const v1::Statistics statistics = client.statistics();
    std::int64_t calls = 0;
    for (const auto& kind : statistics.calls()) calls += kind.count();
    fmt::print("{:>6}: {:7} calls, {} wrong; MiB used/resident on each rank:", when, calls,
               wrong_answers.load());
    for (const auto& rank : statistics.ranks()) {
      fmt::print(" {:.2f}/{}", static_cast<double>(rank.used_bytes()) / chunk,
                 rank.resident_bytes() >> 20);
    }
    fmt::print("\n");
  };
  report("before");
  auto load = crowd(address, 32, [&](Client& one, int number, std::mt19937& random) {
    mixed_step(one, fmt::format("own{}", number), models[number], random);
  });
  for (int seconds = 10; seconds <= 60; seconds += 10) {
    std::this_thread::sleep_for(std::chrono::seconds(10));
    report(fmt::format("{} s", seconds));
  }
  load.clear();
  std::this_thread::sleep_for(std::chrono::seconds(2));
  report("after");
}

}  // namespace

int main(int argc, char** argv) {
  const std::set<std::string> parts(argv + 1, argv + argc);
  const auto wanted = [&](const char* part) { return parts.empty() || parts.contains(part); };
  // Before gRPC starts threads here.
  const Child bare(serve_bare);
  std::string token_file = std::filesystem::temp_directory_path() / "shardex-XXXXXX";
  const int file = ::mkstemp(token_file.data());
  if (::write(file, token.data(), token.size()) != std::ssize(token)) std::abort();
  ::close(file);
  const Child server([&] { serve_shardex(token_file); });
  ::unlink(token_file.c_str());
  if (wanted("latency") || wanted("download")) {
    const Values x = ramp(std::size_t{side} * side);
    const double seconds = seconds_of(
        [&] { expect(Client(server.address).upload("x", side, side, x) == grpc::OK, "upload"); });
    fmt::print("1 GiB upload: {:.2f} GiB/s\n", 1 / seconds);
  }
  if (wanted("latency")) latency(server.address);
  if (wanted("download")) downloads(server.address, bare.address);
  if (wanted("soak")) soak(server.address);
  return wrong_answers == 0 ? 0 : 1;
}
