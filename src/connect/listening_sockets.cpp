// Implements ListeningSockets.
#include "connect/listening_sockets.hpp"

#include <sys/eventfd.h>

#include <algorithm>

namespace weft {
namespace {

// In one address. A dialler tries them all, and hosts with hundreds of container interfaces exist.
constexpr std::size_t max_candidates = 16;

Fd spare_descriptor() {
  return Fd([] { return eventfd(0, EFD_CLOEXEC); });
}

// Where a wildcard listener can be reached. Loopback is named only if nothing else is: a dialler on this host reaches
// any of the others, and one elsewhere would dial its own host.
std::vector<SocketAddress> reachable_at(const std::vector<Interface>& chosen, int only_family) {
  std::vector<SocketAddress> addresses;
  for (const Interface& each : chosen) {
    const bool better_known = std::ranges::any_of(
        addresses, [](const SocketAddress& known) { return !known.loopback() && !known.link_local(); });
    if (each.address.loopback() && better_known) continue;
    if (only_family == AF_UNSPEC || each.address.family() == only_family) addresses.push_back(each.address);
  }
  return addresses;
}

}  // namespace

ListeningSockets::ListeningSockets(const Settings& settings, const Log& log, Reactor& reactor,
                                   std::atomic<std::uint64_t>& drops, Callback on_connection)
    : log_(log),
      reactor_(reactor),
      drops_(drops),
      on_connection_(std::move(on_connection)),
      spare_(spare_descriptor()),
      resume_(reactor, [this] { set_watches(); }) {
  const std::string& listen = settings.text("listen");
  Contact asked;
  try {
    if (!listen.empty()) asked = Contact::parse(listen.starts_with(':') ? "[::]" + listen : listen);
    if (asked.worker != 0) fail(Errc::invalid_argument, "give host:port");
    if (!listen.empty() && asked.candidates.empty()) asked.candidates = resolve(asked.host, asked.port, false);
  } catch (const Error& error) {
    // A whole address, which has no colon, must not be shown.
    const std::string shown = listen.size() < 60 || listen.find(':') != std::string::npos ? printable(listen) : "...";
    fail(Errc::invalid_argument, "the setting listen (WEFT_LISTEN) is \"{}\": {}", shown, cause(error));
  }
  const bool protected_or_open = !settings.text("secret").empty() || settings.flag("open");
  if (!protected_or_open && !std::ranges::all_of(asked.candidates, &SocketAddress::loopback)) {
    fail(Errc::access_denied,
         "listening on {} would admit anyone who can reach it; give all peers one secret (WEFT_SECRET), or set "
         "WEFT_OPEN=1",
         asked.describe());
  }
  port_.admits_by_port = !settings.text("secret").empty() || !listen.empty();

  port_.candidates =
      listen_as_asked(asked, interfaces(settings.list("interfaces")), !settings.text("interfaces").empty());
  port_.bound = port_.number;
  port_.candidates.resize(std::min(port_.candidates.size(), max_candidates));
  for (SocketAddress& candidate : port_.candidates) candidate = candidate.with_port(port_.number);
}

void ListeningSockets::add_worker(std::uint64_t worker) {
  try {
    add(listen_unix(unix_name(worker)), worker);
  } catch (const Error& error) {
    if (error.code() == Errc::out_of_resources) throw;
    log_.info("peers on this host must use the network: {}", cause(error));
  }
}

void ListeningSockets::remove_worker(std::uint64_t worker) {
  sockets_.remove_if([worker](const Socket& socket) { return socket.worker == worker; });
}

void ListeningSockets::pause(bool paused) {
  if (std::exchange(paused_, paused) != paused) set_watches();
}

// Returns the addresses that peers should try.
std::vector<SocketAddress> ListeningSockets::listen_as_asked(const Contact& asked, const std::vector<Interface>& chosen,
                                                             bool only_those) {
  if (!asked.candidates.empty() && !asked.candidates[0].wildcard()) return listen_on(asked.candidates, asked.port);
  const int only_family = !asked.candidates.empty() && asked.candidates[0].family() == AF_INET ? AF_INET : AF_UNSPEC;
  if (!only_those) {
    listen_everywhere(asked.port, only_family);
    return reachable_at(chosen, only_family);
  }
  std::vector<SocketAddress> addresses;
  for (const Interface& each : chosen) {
    if (only_family == AF_UNSPEC || each.address.family() == only_family) addresses.push_back(each.address);
  }
  if (addresses.empty()) fail(Errc::invalid_argument, "WEFT_INTERFACES: none of them has an IPv4 address to listen on");
  return listen_on(std::move(addresses), asked.port);
}

// One port on several addresses. Returns those that this host has.
std::vector<SocketAddress> ListeningSockets::listen_on(std::vector<SocketAddress> addresses, std::uint16_t port) {
  // A port that the kernel chose for the first address may be taken on another.
  for (int tries = 1;; ++tries) {
    std::vector<SocketAddress> bound;
    port_.number = port;
    try {
      for (const SocketAddress& address : addresses) {
        try {
          add(listen_tcp(address.with_port(port_.number), false));
          bound.push_back(address);
        } catch (const Error& error) {
          // "localhost" may name ::1 where IPv6 is off, and a new IPv6 address cannot be bound for a second.
          const bool absent = error.code() == Errc::invalid_argument || error.code() == Errc::unsupported;
          if (!absent || (bound.empty() && &address == &addresses.back())) throw;
        }
      }
      return bound;
    } catch (const Error&) {
      if (port != 0 || bound.empty() || tries == 16) throw;
      sockets_.clear();
    }
  }
}

void ListeningSockets::listen_everywhere(std::uint16_t port, int family) {
  constexpr std::array<std::byte, 16> any{};
  port_.everywhere = true;
  try {
    if (family != AF_INET) return add(listen_tcp(SocketAddress(any, port), true));
  } catch (const Error& error) {
    if (error.code() != Errc::unsupported) throw;  // else the kernel has no IPv6
  }
  add(listen_tcp(SocketAddress(std::span(any).first(4), port), false));
}

void ListeningSockets::add(Fd fd, std::uint64_t worker) {
  if (worker == 0) port_.number = SocketAddress::local_end(fd.get()).port();
  const int listener = fd.get();
  sockets_.emplace_back(worker, std::move(fd), reactor_,
                        [this, listener, worker](std::uint32_t) { accept_from(listener, worker); });
  if (paused_ || resume_.pending()) set_watches();
}

void ListeningSockets::accept_from(int listener, std::uint64_t worker) {
  if (paused_) return;  // it was in the batch that the reactor had already fetched
  const auto take = [listener] { return accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); };
  if (Fd socket(take); socket) {
    warned_ = false;
    return on_connection_(std::move(socket), worker);
  }
  const int error = errno;
  if (error != EMFILE && error != ENFILE && error != ENOBUFS && error != ENOMEM) return;
  if (!std::exchange(warned_, true)) log_.warn("turning connections away: {}", errno_text(error));
  spare_ = {};
  const bool turned_away = static_cast<bool>(Fd(take));
  spare_ = spare_descriptor();
  if (turned_away) {
    ++drops_;
    return;
  }
  // The listener stays readable, so it is left alone for a while.
  resume_.set(after(50ms));
  set_watches();
}

void ListeningSockets::set_watches() {
  // EPOLLHUP keeps a socket registered, so that resuming needs no kernel memory.
  const std::uint32_t events = paused_ || resume_.pending() ? EPOLLHUP : EPOLLIN;
  for (Socket& socket : sockets_) socket.watch.set(events);
}

}  // namespace weft
