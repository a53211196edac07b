// *Neighbours* are ranks that can share memory: see places.h. UCX reports no failures there, so
// they check in /proc that the others are alive. Other ranks are connected on first use, and UCX
// reports when such a connection ends. A rank that leaves normally sends a goodbye, so that it is
// not taken for dead.
//
// UCX makes progress only while it is called. But a peer may need this rank to accept a connection,
// or to send the rest of a message, long after its last call. So a thread calls UCX every 25 ms.

#include "dist/src/comm/ucx/fabric.h"

#include <pthread.h>
#include <sched.h>

#include <condition_variable>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <set>
#include <thread>

#include "dist/src/comm/ucx/worker.h"
#include "mesh/src/fail.h"

namespace shardex::detail {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto progress_interval = 25ms;
constexpr int intervals_between_looks = 10;
/// How long to go on waiting for a rank that is gone, since its last messages may be unread.
constexpr auto time_to_drain = 250ms;
/// How long a call may go on after any other rank has died. It may need nothing more of that one,
/// as when it simply exited first.
constexpr auto time_to_finish = 2s;
constexpr auto time_to_close = 2s;
/// After so many polls in vain, ranks that share a core take turns.
constexpr int polls_before_yielding = 32;

// A tag of UCX has ours in its upper half, and the sender in its lower.
constexpr int goodbye_tag = tag_count;
constexpr ucp_tag_t any_sender = ~ucp_tag_t{UINT32_MAX};
ucp_tag_t tag_from(int sender, int tag) { return ucp_tag_t(tag) << 32 | unsigned(sender); }

class UcxFabric;

/// Programs often exit with a World alive, and UCX's destructors must not run beside our threads.
class OpenFabrics {
 public:
  static void add(UcxFabric* fabric) {
    locked([&](auto& all) { all.insert(fabric); });
  }
  static void remove(UcxFabric* fabric) {
    locked([&](auto& all) { all.erase(fabric); });
  }

 private:
  static void close_all();

  template <class Work>
  static void locked(Work work) {
    static OpenFabrics* current = [] {
      std::atexit(close_all);
      // A child's fabrics are its parent's to close, and the lock may be held for good.
      pthread_atfork(nullptr, nullptr, [] { is_inherited = true; });
      return new OpenFabrics;
    }();
    if (is_inherited.exchange(false)) current = new OpenFabrics;
    const std::lock_guard held(current->mutex_);
    work(current->all_);
  }

  static inline std::atomic<bool> is_inherited = false;
  std::mutex mutex_;
  std::set<UcxFabric*> all_;
};

class UcxFabric final : public Fabric {
 public:
  UcxFabric(int rank, int size, Rendezvous rendezvous, std::function<void()> on_broken)
      : Fabric(rank, size),
        rendezvous_(std::move(rendezvous)),
        on_broken_(std::move(on_broken)),
        peers_(size) {}

  ~UcxFabric() override {
    if (ucx_ == nullptr) return;
    OpenFabrics::remove(this);
    close();
  }

  [[nodiscard]] std::string_view name() const override { return "UCX"; }
  [[nodiscard]] std::string describe() const override { return worker_->describe(); }

  void connect(double timeout_seconds) override {
    const Rendezvous rendezvous = std::exchange(rendezvous_, nullptr);
    swap_places(rendezvous, timeout_seconds);
    swap_addresses(rendezvous, timeout_seconds);
    ucx_ = &ucx();
    for (int peer = 0; peer < size(); ++peer) {
      peers_[peer].is_neighbour = peer != rank() && are_neighbours(places_[peer], places_[rank()]);
      if (peers_[peer].is_neighbour) (void)endpoint_of(peer);
    }
    OpenFabrics::add(this);
    sigset_t all;
    sigset_t usual;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &usual);
    const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
        &usual, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
    thread_ = std::jthread([this](const std::stop_token& stop) { keep_moving(stop); });
  }

  void start(Request& request) override {
    const auto held = lock();
    // A receive needs the connection too, to learn of its end.
    ucp_ep_h endpoint = endpoint_of(request.peer);
    const auto tag = static_cast<int>(request.tag);
    if (request.kind == Request::Kind::receive) {
      request.handle = receive(request.peer, tag, request.data, request.bytes);
      if (UCS_PTR_IS_ERR(request.handle)) throw_status(UCS_PTR_STATUS(request.handle));
    } else {
      request.handle =
          endpoint != nullptr ? send(endpoint, tag, request.data, request.bytes) : never;
      if (UCS_PTR_IS_ERR(request.handle)) lose(request);
    }
  }

  bool test(Request& request) override {
    if (request.handle == nullptr) return true;
    auto held = lock();
    if (has_ended(request)) return true;
    if (ucx_->worker_progress(worker_->get()) != 0) {
      idle_polls_ = 0;
      return has_ended(request);
    }
    rest(held);
    return false;
  }

  std::optional<int> probe(Tag tag) override {
    auto held = lock();
    ucx_->worker_progress(worker_->get());
    const std::optional<int> sender = sender_of(static_cast<int>(tag));
    rest(held);
    return sender;
  }

  void withdraw(Request& request) noexcept override {
    const std::lock_guard held(mutex_);
    if (closed_ || request.handle == nullptr || request.handle == never) return;
    if (request.kind == Request::Kind::receive)
      ucx_->request_cancel(worker_->get(), request.handle);
    ucx_->request_free(request.handle);
  }

  std::optional<int> lost(std::optional<int> awaited) override {
    if (!any_gone_) return {};
    const std::lock_guard held(mutex_);
    const auto gone_for = [now = Clock::now()](const Peer& peer, auto time) {
      return peer.gone_since && now - *peer.gone_since > time;
    };
    if (awaited && gone_for(peers_[*awaited], time_to_drain)) return awaited;
    for (int peer = 0; peer < size(); ++peer) {
      if (!peers_[peer].said_goodbye && gone_for(peers_[peer], time_to_finish)) return peer;
    }
    return {};
  }

  void mark_broken() noexcept override {
    broken_ = true;
    if (on_broken_) on_broken_();
  }

  [[nodiscard]] std::string_view refusal() const override {
    return closed_ ? "the process is exiting; expected every call to come before" : "";
  }

  void close() noexcept {
    thread_ = {};
    const std::lock_guard held(mutex_);
    if (closed_.exchange(true)) return;
    const auto end = Clock::now() + time_to_close;
    bool tidy = !broken_;
    const auto finish = [&](Peer& peer) {
      if (peer.closing == nullptr || UCS_PTR_IS_ERR(peer.closing)) return;
      const auto pending = [&] {
        return ucx_->request_check_status(peer.closing) == UCS_INPROGRESS;
      };
      while (pending() && Clock::now() < end) {
        if (ucx_->worker_progress(worker_->get()) == 0) std::this_thread::sleep_for(100us);
      }
      tidy = tidy && !pending();
      ucx_->request_free(std::exchange(peer.closing, nullptr));
    };
    take_goodbyes();
    for (Peer& peer : peers_) {
      if (peer.is_reachable()) peer.closing = send(peer.endpoint, goodbye_tag, nullptr, 0);
    }
    for (Peer& peer : peers_) finish(peer);
    // Closing a connection waits until the peer has all that was sent, so one to a dead peer is
    // closed by force. UCX allows that only with UCP_ERR_HANDLING_MODE_PEER, which neighbours lack.
    for (Peer& peer : peers_) {
      if (peer.endpoint == nullptr || peer.is_neighbour) continue;
      ucp_request_param_t parameters{};
      parameters.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
      parameters.flags = peer.is_reachable() ? 0 : UCP_EP_CLOSE_FLAG_FORCE;
      peer.closing = ucx_->ep_close_nbx(peer.endpoint, &parameters);
    }
    for (Peer& peer : peers_) finish(peer);
    take_goodbyes();
    tidy ? worker_.reset() : leave_to_fabric(worker_);
  }

 private:
  struct Peer {
    UcxFabric* fabric = nullptr;
    std::string address;
    bool is_neighbour = false;
    ucp_ep_h endpoint = nullptr;
    std::optional<Clock::time_point> gone_since;
    bool said_goodbye = false;
    void* closing = nullptr;

    [[nodiscard]] bool is_reachable() const { return endpoint != nullptr && !gone_since; }
    void mark_gone() {
      if (!gone_since) gone_since = Clock::now();
      fabric->any_gone_ = true;
    }
  };

  /// The handle of a request whose peer is gone. `lost` then ends the wait for it.
  static inline void* const never = const_cast<int*>(&goodbye_tag);

  void swap_places(const Rendezvous& rendezvous, double timeout) {
    const Place own = Place::own(size());
    const std::string bytes(reinterpret_cast<const char*>(&own), sizeof own);
    for (const std::string& other : rendezvous("places", bytes, timeout)) {
      if (other.size() != sizeof own) {
        fail(ErrorKind::mismatch, "world", "the ranks run different builds of Shardex");
      }
      std::memcpy(&places_.emplace_back(), other.data(), sizeof own);
      if (places_.back().world_size == places_[0].world_size) continue;
      fail(ErrorKind::mismatch, "world",
           "got the size {} on rank 0, and {} on rank {}; expected the same on every rank",
           places_[0].world_size, places_.back().world_size, places_.size() - 1);
    }
  }

  // A rank that cannot start UCX gives the reason in place of an address.
  void swap_addresses(const Rendezvous& rendezvous, double timeout) {
    std::string own;
    try {
      worker_ = std::make_unique<UcxWorker>(places_, rank());
      own = '+' + worker_->address();
    } catch (const Error& error) {
      own = fmt::format("-{}", error.message());
    }
    const std::vector<std::string> all = rendezvous("addresses", own, timeout);
    for (int peer = 0; peer < size(); ++peer) {
      peers_[peer] = {this, all.at(peer).substr(1)};
      if (all[peer].starts_with('+')) continue;
      fail(ErrorKind::other, "world", "{} (on rank {})", peers_[peer].address, peer);
    }
  }

  std::unique_lock<std::mutex> lock() {
    std::unique_lock held(mutex_);
    if (closed_) throw Error(ErrorKind::other, "world", refusal());
    return held;
  }

  void rest(std::unique_lock<std::mutex>& held) {
    const bool yields = idle_polls_ == polls_before_yielding;
    if (!yields) ++idle_polls_;
    held.unlock();
    if (yields) sched_yield();
  }

  void keep_moving(const std::stop_token& stop) {
    std::mutex of_timer;
    std::unique_lock sleeping(of_timer);
    std::condition_variable_any timer;
    for (std::int64_t turn = 0; !stop.stop_requested(); ++turn) {
      timer.wait_for(sleeping, stop, progress_interval, [] { return false; });
      for (int peer = 0; peer < size() && turn % intervals_between_looks == 0; ++peer) {
        if (!peers_[peer].is_neighbour || is_alive(places_[peer])) continue;
        const std::lock_guard held(mutex_);
        peers_[peer].mark_gone();
      }
      const std::lock_guard held(mutex_);
      take_goodbyes();
    }
  }

  // The rest needs the lock.

  /// Null once the peer is gone.
  ucp_ep_h endpoint_of(int number) {
    Peer& peer = peers_[number];
    if (peer.gone_since) return nullptr;
    if (peer.endpoint != nullptr) return peer.endpoint;
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
    parameters.address = reinterpret_cast<const ucp_address_t*>(peer.address.data());
    if (!peer.is_neighbour) {
      parameters.field_mask |=
          UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
      parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
      parameters.err_handler = {
          [](void* failed, ucp_ep_h, ucs_status_t) { static_cast<Peer*>(failed)->mark_gone(); },
          &peer};
    }
    if (ucx_->ep_create(worker_->get(), &parameters, &peer.endpoint) != UCS_OK) {
      peer.endpoint = nullptr;
      peer.mark_gone();
    }
    return peer.endpoint;
  }

  static ucp_request_param_t of_host_memory(std::uint32_t flags) {
    ucp_request_param_t parameters{};
    parameters.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE | flags;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    return parameters;
  }

  void* send(ucp_ep_h endpoint, int tag, const void* data, std::size_t bytes) {
    const ucp_request_param_t parameters = of_host_memory(0);
    return ucx_->tag_send_nbx(endpoint, data, bytes, tag_from(rank(), tag), &parameters);
  }

  // There is always a request, which tells the length of the message.
  void* receive(int sender, int tag, void* data, std::size_t bytes) {
    const ucp_request_param_t parameters = of_host_memory(UCP_OP_ATTR_FLAG_NO_IMM_CMPL);
    return ucx_->tag_recv_nbx(worker_->get(), data, bytes, tag_from(sender, tag), ~ucp_tag_t{0},
                              &parameters);
  }

  std::optional<int> sender_of(int tag) {
    ucp_tag_recv_info_t info{};
    const bool found =
        ucx_->tag_probe_nb(worker_->get(), tag_from(0, tag), any_sender, 0, &info) != nullptr;
    const auto sender = static_cast<std::uint32_t>(info.sender_tag);
    return found && sender < peers_.size() ? std::optional<int>(sender) : std::nullopt;
  }

  bool has_ended(Request& request) {
    if (request.handle == never) return false;
    ucp_tag_recv_info_t info{};
    const ucs_status_t status = request.kind == Request::Kind::receive
                                    ? ucx_->tag_recv_request_test(request.handle, &info)
                                    : ucx_->request_check_status(request.handle);
    if (status == UCS_INPROGRESS) return false;
    ucx_->request_free(std::exchange(request.handle, nullptr));
    request.arrived = info.length;
    idle_polls_ = 0;
    if (status == UCS_ERR_MESSAGE_TRUNCATED) throw_status(status);
    if (status != UCS_OK) lose(request);
    return status == UCS_OK;
  }

  void lose(Request& request) {
    request.handle = never;
    peers_[request.peer].mark_gone();
  }

  void take_goodbyes() {
    while (ucx_->worker_progress(worker_->get()) != 0) continue;
    while (const std::optional<int> sender = sender_of(goodbye_tag)) {
      void* const request = receive(*sender, goodbye_tag, nullptr, 0);
      if (UCS_PTR_IS_ERR(request)) return;
      ucx_->request_free(request);
      peers_[*sender].said_goodbye = true;
      peers_[*sender].mark_gone();
    }
  }

  [[noreturn]] void throw_status(ucs_status_t status) const {
    throw Error(ErrorKind::other, "world", ucx_->status_string(status));
  }

  Rendezvous rendezvous_;
  std::function<void()> on_broken_;
  std::vector<Place> places_;
  std::vector<Peer> peers_;
  std::unique_ptr<UcxWorker> worker_;
  const Ucx* ucx_ = nullptr;  // Once all ranks have their workers.
  std::mutex mutex_;
  int idle_polls_ = 0;
  std::atomic<bool> any_gone_ = false;
  std::atomic<bool> broken_ = false;
  std::atomic<bool> closed_ = false;
  std::jthread thread_;
};

void OpenFabrics::close_all() {
  locked([](auto& all) {
    for (UcxFabric* fabric : all) fabric->close();
  });
}

}  // namespace

std::unique_ptr<Fabric> make_ucx_fabric(int rank, int size, Rendezvous rendezvous,
                                        std::function<void()> on_broken) {
  return std::make_unique<UcxFabric>(rank, size, std::move(rendezvous), std::move(on_broken));
}

}  // namespace shardex::detail
