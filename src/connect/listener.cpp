// Implements Listener.
#include "connect/listener.hpp"

#include <netinet/tcp.h>

#include <algorithm>

#include "connect/headroom.hpp"
#include "connect/proposal.hpp"

namespace weft {
namespace {

// A stranger gets `peer_timeout` for each step of its proof, but within these bounds.
constexpr Duration least_time_to_prove = 2s;
constexpr Duration most_time_to_prove = 10s;
// When there is no room, it gets only this long. A dialler speaks as soon as it is connected.
constexpr Duration time_to_speak = 500ms;
constexpr Duration time_to_reply = 2s;
// Left to the program, and to the links of the handshakes that are under way.
constexpr std::size_t reserved_descriptors = 8;
constexpr Duration least_look_interval = 1ms;
constexpr Duration most_look_interval = 50ms;

// With its time in the backlog, so that thousands of silent connections are cleared as fast as a few. Zero for a Unix
// socket.
Duration silent_for(int socket) {
  tcp_info info{};
  socklen_t size = sizeof info;
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
  return std::chrono::milliseconds(info.tcpi_last_data_recv);
}

}  // namespace

Listener::Listener(const Settings& settings, const Log& log, Reactor& reactor, std::atomic<std::uint64_t>& drops)
    : settings_(settings),
      log_(log),
      reactor_(reactor),
      drops_(drops),
      port_key_(Tls::derive_key(Token{}, settings.text("secret"))),
      handshake_limit_(settings.number("handshake_limit")),
      time_to_prove_(std::clamp(settings.duration("peer_timeout"), least_time_to_prove, most_time_to_prove)),
      next_look_(reactor, [this] { regulate(); }),
      sockets_(settings, log, reactor, drops,
               [this](Fd socket, std::uint64_t worker, Path path) { admit(std::move(socket), worker, path); }) {}

void Listener::add_worker(const Contact& contact, const Token& joining_token, AcceptQueue& queue) {
  const std::string& secret = settings_.text("secret");
  std::list<Route> added{{contact.worker, tls_identity(contact.worker), Tls::derive_key(contact.token, secret),
                          joining_identity(contact.worker), Tls::derive_key(joining_token, secret), &queue}};
  sockets_.add_worker(contact.worker);
  routes_.splice(routes_.end(), added);
  queue.set_crowded(paused_);
}

void Listener::admit_only_joiners(std::uint64_t worker) {
  sockets_.remove_worker(worker);
  if (const auto route = std::ranges::find(routes_, worker, &Route::worker); route != routes_.end()) {
    route->only_joiners = true;
  }
}

void Listener::remove_worker(std::uint64_t worker) {
  sockets_.remove_worker(worker);
  routes_.remove_if([worker](const Route& route) { return route.worker == worker; });
}

void Listener::admit(Fd socket, std::uint64_t worker, Path path) noexcept {
  // Not an iterator that is assigned in the try block: g++ 12 drops its first value as dead if the call throws.
  try {
    strangers_.emplace_back(worker);
  } catch (const std::bad_alloc&) {
    ++drops_;
    return;
  }
  const auto stranger = std::prev(strangers_.end());
  try {
    greet(stranger, std::move(socket), path);
  } catch (const std::exception& error) {
    refuse(stranger, error.what());
  }
  regulate();
}

void Listener::greet(Strangers::iterator stranger, Fd socket, Path path) {
  stranger->gives_way_at = after(time_to_speak) - silent_for(socket.get());
  ProvedDialler& dialler = stranger->dialler;
  dialler.origin = path == Path::local ? "this host" : SocketAddress::remote_end(socket.get()).str();
  auto tls =
      std::make_unique<Tls>([this, stranger](std::string_view identity) { return key_for(*stranger, identity); });
  dialler.handshake = std::make_unique<Handshake>(std::move(socket), path, std::move(tls));
  dialler.handshake->watch(reactor_, [this, stranger](std::uint32_t) {
    if (!advance(stranger) && paused_) regulate();
  });
  stranger->deadline.emplace(reactor_,
                             [this, stranger] { refuse(stranger, "it did not finish the handshake in time"); });
  stranger->deadline->start(time_to_prove_);
}

// Notes which worker it names. One that came to a worker's own socket gets no other.
std::optional<Tls::Key> Listener::key_for(Stranger& stranger, std::string_view identity) const {
  stranger.dialler.joins = false;  // TLS may ask about several identities, and the last counts
  if (identity == tls_identity(0)) {
    return port().admits_by_port || sockets_.has_port(stranger.worker) ? std::optional(port_key_) : std::nullopt;
  }
  const auto route = std::ranges::find_if(routes_, [identity](const Route& each) {
    return identity == each.joining_identity || (identity == each.identity && !each.only_joiners);
  });
  if (route == routes_.end() || (stranger.worker != 0 && stranger.worker != route->worker)) return std::nullopt;
  stranger.worker = route->worker;
  stranger.dialler.joins = identity == route->joining_identity;
  return stranger.dialler.joins ? route->joining_key : route->key;
}

// False if it is a stranger no longer.
bool Listener::advance(Strangers::iterator stranger) noexcept {
  Handshake& handshake = *stranger->dialler.handshake;
  try {
    const bool had_spoken = handshake.has_heard();
    if (!handshake.prove()) {
      if (had_spoken || !handshake.has_heard()) return true;
      stranger->gives_way_at = after(time_to_reply);
      stranger->deadline->start(time_to_prove_);
      return true;
    }
    AcceptQueue* const queue = choose(*stranger);
    if (queue == nullptr) {
      const Decline decline{.reason = "no worker listens there"};
      handshake.send(Handshake::Type::decline, decline.encode());  // a dialler that is only hung up on comes back
      refuse(stranger, decline.reason);
      return false;
    }
    handshake.unwatch();
    queue->push(std::move(stranger->dialler));
    strangers_.erase(stranger);
  } catch (const std::exception& error) {
    refuse(stranger, error.what());
  }
  return false;
}

// Those who name no worker get the one with the fewest peers, and among equals the workers take turns.
AcceptQueue* Listener::choose(const Stranger& stranger) {
  if (stranger.worker != 0) {
    const auto route = std::ranges::find(routes_, stranger.worker, &Route::worker);
    return route != routes_.end() && (stranger.dialler.joins || !route->only_joiners) ? route->queue : nullptr;
  }
  const auto route = std::ranges::min_element(
      routes_, {}, [](const Route& each) { return std::pair(each.only_joiners, each.queue->load()); });
  if (route == routes_.end() || route->only_joiners) return nullptr;
  routes_.splice(routes_.end(), routes_, route);
  return route->queue;
}

void Listener::refuse(Strangers::iterator stranger, std::string_view why) noexcept {
  ++drops_;
  log_.info("refused a connection from {}: {}", stranger->dialler.origin, why);
  strangers_.erase(stranger);
}

// A few handshakes may eat into the reserve. One is always allowed, since waiting would free no descriptor.
bool Listener::has_room() const noexcept {
  std::size_t handshakes = strangers_.size();
  for (const Route& route : routes_) handshakes += route.queue->handshakes();
  const std::size_t reserve = std::min(handshakes + 2, reserved_descriptors);
  return handshakes == 0 || (handshakes < handshake_limit_ && has_spare_descriptors(reserve));
}

// Pauses or resumes accepting.
void Listener::regulate() noexcept {
  bool room = has_room();
  while (!room && !strangers_.empty()) {
    const auto stranger = std::ranges::min_element(strangers_, {}, &Stranger::gives_way_at);
    if (stranger->gives_way_at > Clock::now()) break;
    // What it has sent may be waiting unread.
    if (advance(stranger) && stranger->gives_way_at <= Clock::now()) {
      refuse(stranger, "it was silent while others waited (WEFT_HANDSHAKE_LIMIT, or too few descriptors)");
    }
    room = has_room();
  }
  look_interval_ = paused_ ? std::min(look_interval_ + (look_interval_ / 4), most_look_interval) : least_look_interval;
  next_look_.set(room ? never : after(look_interval_));
  if (std::exchange(paused_, !room) == !room) return;
  sockets_.pause(paused_);
  for (const Route& route : routes_) route.queue->set_crowded(paused_);
}

}  // namespace weft
