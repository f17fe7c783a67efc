// Implements rig.hpp.
#include "connecting/rig.hpp"

#include <deque>

#include "core/worker.hpp"

namespace weft::test {
namespace {

SocketAddress numeric(const std::string& place) { return Contact::parse(place).candidates.at(0); }

// One direction of a relayed connection.
struct Flow {
  // False once the source has ended, and all has been passed on.
  bool move(const Fd& from, const Fd& to, Duration delay) {
    Buffer bytes(16 * kib);
    const ssize_t got = recv(from.get(), bytes.data(), bytes.size(), 0);
    const bool ended = got == 0 || (got < 0 && errno != EAGAIN);
    bytes.resize(std::max<ssize_t>(got, 0));
    if (got > 0) held.emplace_back(after(delay), std::move(bytes));
    if (!held.empty() && held.front().first <= Clock::now()) {
      if (send_with_fds(to.get(), held.front().second, {}) >= 0 || errno != EAGAIN) held.pop_front();
    }
    return !ended || !held.empty();
  }

  std::deque<std::pair<Time, Buffer>> held;
};

}  // namespace

void with_connector(Worker& worker, const std::function<void(Connector&)>& use) {
  static_assert(std::is_standard_layout_v<Worker>, "so that it starts with its pointer to the core's worker");
  auto& inner = *static_cast<core::Worker*>(*reinterpret_cast<void**>(&worker));
  const core::Worker::Scope scope(inner);
  use(inner.connector());
}

Worker worker_on(const Host& host, Options options) {
  const Inside inside(host);
  return Worker(std::move(options));
}

Request greeting(const Peer& peer) { return peer.send(tag, {}, {.until = Until::delivered}); }

std::error_code greet(const Peer& peer) { return greeting(peer).wait().error; }

Relay::Relay(const std::string& from, const std::string& to, Habits habits)
    : listener_(listen_tcp(numeric(from), false)),
      thread_([this, target = numeric(to), habits](const std::stop_token& stop) { run(stop, target, habits); }) {}

void Relay::run(const std::stop_token& stop, const SocketAddress& to, Habits habits) {
  struct Pair {
    Fd dialler, listener;
    Flow forth{}, back{};
  };
  std::list<Pair> pairs;
  for (; !stop.stop_requested(); std::this_thread::sleep_for(1ms)) {
    Fd socket([this] { return accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (socket && ++connections_ > habits.hang_ups) pairs.push_back({std::move(socket), dial_tcp(to)});
    pairs.remove_if([&](Pair& pair) {
      return !pair.forth.move(pair.dialler, pair.listener, habits.delay) ||
             !pair.back.move(pair.listener, pair.dialler, habits.delay);
    });
  }
}

MockDialler::MockDialler(const Address& listener, std::uint64_t id) {
  const Contact contact = Contact::parse(listener.str());
  hello_.worker = id;
  hello_.process = "mock";
  hello_.links = {"tcp", "udp"};
  handshake_.emplace(dial_tcp(contact.candidates.at(0)), Path::network,
                     std::make_unique<Tls>(tls_identity(contact.worker), Tls::derive_key(contact.token, "")));
  handshake_->set_hello(hello_);
  handshake_->watch(reactor_, [](std::uint32_t) {});
  for (; handshake_->next(), !handshake_->theirs(); std::this_thread::sleep_for(1ms)) continue;
}

Handshake::Message MockDialler::propose(std::string_view link) {
  handshake_->send(Handshake::Type::propose, Writer().text(link).blob({}).take());
  for (;; std::this_thread::sleep_for(1ms)) {
    if (std::optional<Handshake::Message> reply = handshake_->next()) return std::move(*reply);
  }
}

Handshake::Message MockDialler::insist(std::string_view link) {
  for (const Time limit = after(stretched(8s));; std::this_thread::sleep_for(5ms)) {
    Handshake::Message reply = propose(link);
    if (reply.type != Handshake::Type::busy || Clock::now() > limit) return reply;
  }
}

}  // namespace weft::test
