#include "sockets/rendezvous.hpp"

#include "sockets/local_socket.hpp"
#include "sockets/options.hpp"
#include "sockets/owner.hpp"

namespace weft::sockets {
namespace {

// Two IPv6 addresses as text would not fit in a name.
std::array<char, 100> name_of(const tcp::Ends& ends) {
  std::array<char, 100> name{};
  const auto* const own = ends.own.ip.s6_addr32;
  const auto* const peer = ends.peer.ip.s6_addr32;
  std::snprintf(name.data(), name.size(), "weft-sockets-%u/%x.%x.%x.%x.%x/%x.%x.%x.%x.%x", layout_version, own[0],
                own[1], own[2], own[3], ends.own.port, peer[0], peer[1], peer[2], peer[3], ends.peer.port);
  return name;
}

}  // namespace

Reason Rendezvous::seek(const tcp::Ends& ends, bool given) {
  if (way_ != Way::relay && !peer_user_) {
    if (const Reason reason = locate(ends); reason != Reason::none) return reason;
  }
  return way_ == Way::local ? seek_peer(ends, given) : seek_relay(ends);
}

Reason Rendezvous::locate(const tcp::Ends& ends) {
  const Owner owner = options.shared_memory ? owner_of(ends.mirrored()) : Owner{Reason::remote};
  if (owner.unknown_because == Reason::none) peer_user_ = owner.user;
  if (owner.unknown_because == Reason::none || owner.unknown_because == Reason::unanswered) {
    way_ = Way::local;
  } else if (way_ == Way::local) {
    return Reason::unanswered;  // it has closed
  } else if (owner.unknown_because == Reason::remote && options.relay_name[0] != '\0') {
    way_ = Way::relay;
  } else {
    return owner.unknown_because;
  }
  return Reason::none;
}

Reason Rendezvous::keep_socket(PlainFd socket) {
  if (!socket_.keep(std::move(socket))) return Reason::resources;
  ++sockets_;
  return Reason::none;
}

Reason Rendezvous::seek_peer(const tcp::Ends& ends, bool given) {
  if (!socket_) {
    if (sockets_ >= options.limit) return Reason::unanswered;
    PlainFd listener = local::listen(name_of(ends).data());
    // Another holder of the socket is listening.
    if (listener.get() == -EADDRINUSE) return Reason::unanswered;
    if (const Reason reason = keep_socket(std::move(listener)); reason != Reason::none) return reason;
  }
  if (!peer_user_) return Reason::unanswered;
  if (given) return Reason::none;
  PlainFd dialled = local::dial(name_of(ends.mirrored()).data());
  if (!dialled) return Reason::unanswered;
  if (local::peer_user(dialled.get()) != peer_user_) return Reason::stranger;
  dialled_ = std::move(dialled);
  return Reason::none;
}

Reason Rendezvous::seek_relay(const tcp::Ends& ends) {
  if (!socket_) {
    if (sockets_ >= options.limit) return Reason::unanswered;
    PlainFd relay = dial_relay();
    const Introduction introduction{ends, accepted_ ? 1U : 0U};
    if (!local::give(relay.get(), -1, std::as_bytes(std::span(&introduction, 1)))) return Reason::no_relay;
    if (const Reason reason = keep_socket(std::move(relay)); reason != Reason::none) return reason;
  }
  Reason answer = Reason::no_relay;
  const local::Received received = local::take(socket_.get(), std::as_writable_bytes(std::span(&answer, 1)));
  return received.is_pending() ? Reason::unanswered : answer;
}

Reason Rendezvous::exchange(Rings& rings) {
  if (way_ == Way::relay) return rings.open_relay(socket_) ? Reason::none : Reason::no_relay;
  if (const PlainFd dialled = std::move(dialled_); dialled && !rings.give_page(dialled.get()))
    return Reason::unanswered;
  return take_page(rings);
}

Reason Rendezvous::take_page(Rings& rings) {
  // Anyone may dial, so a look takes only a few callers.
  for (int callers = 0; callers < 4; ++callers) {
    const bool is_kept = static_cast<bool>(caller_);
    PlainFd accepted = is_kept ? PlainFd() : local::accept(socket_.get());
    const int caller = is_kept ? caller_.get() : accepted.get();
    if (caller < 0) break;
    const bool is_peer = local::peer_user(caller) == peer_user_;
    const local::Received received = local::take(caller);
    if (is_peer && received.is_pending()) {
      if (!is_kept) caller_.keep(std::move(accepted));
      break;
    }
    caller_.close();
    if (is_peer && received.fd) return rings.take_peer_page(received.fd.get()) ? Reason::none : Reason::corrupt;
  }
  return Reason::unanswered;
}

void Rendezvous::give_again(const tcp::Ends& ends, const Rings& rings) const {
  const PlainFd dialled = local::dial(name_of(ends.mirrored()).data());
  if (dialled && peer_user_ && local::peer_user(dialled.get()) == peer_user_) rings.give_page(dialled.get());
}

void Rendezvous::close() {
  if (socket_) --sockets_;
  socket_.close();
  caller_.close();
  dialled_ = PlainFd();
}

}  // namespace weft::sockets
