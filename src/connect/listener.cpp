// Implements Listener.
#include "connect/listener.hpp"

#include <algorithm>

namespace weft {
namespace {

// A stranger gets `peer_timeout` to prove itself, but within these bounds.
constexpr Duration least_time_to_prove = 2s;
constexpr Duration most_time_to_prove = 10s;

}  // namespace

Listener::Listener(const Settings& settings, const Log& log, Reactor& reactor, std::atomic<std::uint64_t>& drops)
    : settings_(settings),
      log_(log),
      reactor_(reactor),
      drops_(drops),
      port_key_(Tls::derive_key(Token{}, settings.text("secret"))),
      sockets_(settings, log, reactor, drops,
               [this](Fd socket, std::uint64_t worker) { admit(std::move(socket), worker); }) {}

void Listener::add_worker(const Contact& contact, AcceptQueue& queue) {
  std::list<Route> added{
      {contact.worker, tls_identity(contact.worker), Tls::derive_key(contact.token, settings_.text("secret")), &queue}};
  sockets_.add_worker(contact.worker);
  routes_.splice(routes_.end(), added);
}

void Listener::remove_worker(std::uint64_t worker) {
  sockets_.remove_worker(worker);
  routes_.remove_if([worker](const Route& route) { return route.worker == worker; });
}

void Listener::admit(Fd socket, std::uint64_t worker) {
  if (strangers_.size() >= settings_.number("handshake_limit")) {
    refuse(strangers_.begin(), "too many at once (WEFT_HANDSHAKE_LIMIT)");
  }
  const auto stranger = strangers_.emplace(strangers_.end(), worker);
  try {
    ProvedDialler& dialler = stranger->dialler;
    dialler.origin = worker != 0 ? "this host" : SocketAddress::remote_end(socket.get()).str();
    auto tls =
        std::make_unique<Tls>([this, stranger](std::string_view identity) { return key_for(*stranger, identity); });
    dialler.handshake =
        std::make_unique<Handshake>(std::move(socket), worker != 0 ? Path::local : Path::network, std::move(tls));
    dialler.handshake->watch(reactor_, [this, stranger] { advance(stranger); });
    stranger->deadline.emplace(reactor_,
                               [this, stranger] { refuse(stranger, "it did not finish the handshake in time"); });
    stranger->deadline->set(
        after(std::clamp(settings_.duration("peer_timeout"), least_time_to_prove, most_time_to_prove)));
  } catch (const Error& error) {
    refuse(stranger, cause(error));
  }
}

// Notes which worker it names. One that came to a worker's Unix socket gets no other.
std::optional<Tls::Key> Listener::key_for(Stranger& stranger, std::string_view identity) const {
  if (identity == tls_identity(0)) return port().admits_by_port ? std::optional(port_key_) : std::nullopt;
  const auto route = std::ranges::find(routes_, identity, &Route::identity);
  if (route == routes_.end() || (stranger.worker != 0 && stranger.worker != route->worker)) return std::nullopt;
  stranger.worker = route->worker;
  return route->key;
}

void Listener::advance(Strangers::iterator stranger) {
  Handshake& handshake = *stranger->dialler.handshake;
  try {
    if (!handshake.prove()) return;
  } catch (const Error& error) {
    return refuse(stranger, cause(error));
  }
  AcceptQueue* const queue = choose(stranger->worker);
  if (queue == nullptr) return refuse(stranger, "no worker listens for it");
  handshake.unwatch();
  queue->push(std::move(stranger->dialler));
  strangers_.erase(stranger);
}

// Those who name no worker get the one with the fewest peers, and among equals the workers take turns.
AcceptQueue* Listener::choose(std::uint64_t worker) {
  if (worker != 0) {
    const auto route = std::ranges::find(routes_, worker, &Route::worker);
    return route != routes_.end() ? route->queue : nullptr;
  }
  if (routes_.empty()) return nullptr;
  const auto route = std::ranges::min_element(routes_, {}, [](const Route& each) { return each.queue->load(); });
  routes_.splice(routes_.end(), routes_, route);
  return route->queue;
}

void Listener::refuse(Strangers::iterator stranger, std::string_view why) {
  ++drops_;
  log_.info("refused a connection from {}: {}", stranger->dialler.origin, why);
  strangers_.erase(stranger);
}

}  // namespace weft
