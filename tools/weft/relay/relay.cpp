#include "relay/relay.hpp"

#include <sched.h>

#include <ranges>

#include "sockets/clock.hpp"
#include "sockets/local_socket.hpp"

namespace weft::tool {
namespace {

// A program that is in exec has no socket to the relay.
constexpr Duration grace = 300ms;

// A yield that lasts this long has given the core to a thread that keeps it.
constexpr Duration long_yield = 500us;

// The secret's file is not read again: it may have been a pipe, or the command may have removed it.
Options relay_options(const Settings& settings) {
  return {.links = settings.text("links").empty() ? "rc" : "", .secret = std::string(settings.text("secret"))};
}

}  // namespace

Relay::Relay(const Settings& settings, const Selection& subnets, sockets::PlainFd listener, sockets::PlainFd command)
    : spin_(2 * settings.duration("sockets_spin")),
      worker_(relay_options(settings)),
      site_{reactor_, worker_, subnets, settings.log(), [this](std::uint64_t id) { erase(id); }},
      listener_(std::move(listener)),
      command_(std::move(command)),
      listener_watch_(reactor_, listener_.get(), EPOLLIN, [this](std::uint32_t /*events*/) { accept(); }),
      command_watch_(reactor_, command_.get(), EPOLLIN,
                     [this](std::uint32_t /*events*/) {
                       command_ended_ = true;
                       command_watch_.set(0);
                       consider_ending();
                     }),
      end_(reactor_, [this] { done_ = routes_.empty(); }) {
  worker_.on_message(relay_handler, [this](const Message& message) { dispatch(message); });
  worker_.on_peer([this](Peer peer, std::error_code error) {
    for (Route& route : routes_ | std::views::values) {
      if (error && route.leads_to(peer)) route.on_far_relay_gone();
    }
  });
}

void Relay::accept() {
  sockets::PlainFd socket = sockets::local::accept(listener_.get());
  // Without a descriptor, the caller waits until a route has ended.
  if (socket.get() == -EMFILE) listener_watch_.set(0);
  if (!socket) return;
  const std::uint64_t id = ++last_id_;
  try {
    routes_.try_emplace(id, site_, id, std::move(socket));
  } catch (const std::exception& error) {
    site_.log.warn("relay: {}", error.what());
  }
}

void Relay::erase(std::uint64_t id) {
  routes_.erase(id);
  listener_watch_.set(EPOLLIN);
  consider_ending();
}

void Relay::consider_ending() {
  if (command_ended_ && routes_.empty()) end_.set(after(grace));
}

bool Relay::is_in_subnets(Peer peer) const {
  const bool is_on_this_host = peer.ip().empty();
  return is_on_this_host || site_.is_in_subnets(resolve(peer.ip(), 0, true).front());
}

void Relay::dispatch(const Message& message) {
  if (message.header().size() != sizeof(RelayMessage)) return message.peer().abort();
  const auto header = load<RelayMessage>(message.header().data());
  const ConstSpan payload = message.payload();
  if (header.kind != RelayMessage::Kind::claim) {
    // A route that has ended has said so.
    const auto found = routes_.find(header.to);
    if (found != routes_.end() && found->second.leads_to(message.peer())) found->second.on_message(header, payload);
    return;
  }
  if (payload.size() != sizeof(sockets::tcp::Ends) || header.from == 0) return message.peer().abort();
  if (!is_in_subnets(message.peer())) return message.peer().abort();
  for (Route& route : routes_ | std::views::values) {
    if (route.awaits_claim(load<sockets::tcp::Ends>(payload.data()))) return route.welcome(message.peer(), header.from);
  }
}

bool Relay::poll() {
  bool worked = false;
  for (Route& route : routes_ | std::views::values) worked = route.poll() || worked;
  return worker_.progress() != 0 || worked;
}

// A program stores its offer and then looks at the flag, so the flags are set before the last poll.
bool Relay::sleep() {
  for (Route& route : routes_ | std::views::values) route.set_sleeping(true);
  const bool worked = poll();
  if (!worked && worker_.prepare_to_sleep()) {
    std::array<pollfd, 2> fds{{{reactor_.fd(), POLLIN, 0}, {worker_.fd(), POLLIN, 0}}};
    const Time due = reactor_.sleep().next_timer();
    const timespec left = sockets::to_timespec(std::max<Duration>(due - Clock::now(), 0ns));
    ppoll(fds.data(), fds.size(), due == never ? nullptr : &left, nullptr);
  }
  for (Route& route : routes_ | std::views::values) route.set_sleeping(false);
  return worked;
}

void Relay::run() {
  Time busy_until = Clock::now();
  while (!done_) {
    bool worked = false;
    for (int round = 0; round < 16; ++round) worked = poll() || worked;
    const Time time = Clock::now();
    if (worked) {
      busy_until = time + spin_;
    } else if (time > busy_until) {
      if (sleep()) busy_until = after(spin_);
    } else {
      // The program may be waiting for this very core. If others keep it, a sleeper gets it back sooner.
      sched_yield();
      if (Clock::now() - time > long_yield) busy_until = time;
    }
    reactor_.run();
  }
}

}  // namespace weft::tool
