#include "relay/finder.hpp"

namespace weft::tool {

SocketAddress to_socket_address(const sockets::tcp::Address& address, std::uint32_t scope) {
  const sockaddr_in6 raw{
      .sin6_family = AF_INET6, .sin6_port = address.port, .sin6_addr = address.ip, .sin6_scope_id = scope};
  return SocketAddress(reinterpret_cast<const sockaddr*>(&raw));
}

Finder::Finder(Reactor& reactor, const sockets::Introduction& introduction, std::uint16_t worker_port,
               std::function<void(const SocketAddress&)> found)
    : peer_(to_socket_address(introduction.ends.peer, introduction.ends.scope)),
      beacon_{.port = worker_port},
      socket_(open_socket(peer_.family(), SOCK_DGRAM)),
      found_(std::move(found)),
      timer_(reactor, [this] { send_beacon(); }) {
  SocketAddress own = to_socket_address(introduction.ends.own, introduction.ends.scope);
  if (introduction.accepted != 0) own = own.with_port(0);
  if (bind(socket_.get(), own.raw(), own.raw_size()) != 0) fail_errno(fmt::format("binding UDP {}", own.str()));
  if (introduction.accepted != 0) {
    send_beacon();
  } else {
    watch_.emplace(reactor, socket_.get(), EPOLLIN, [this](std::uint32_t /*events*/) { receive_beacon(); });
  }
}

void Finder::send_beacon() {
  sendto(socket_.get(), &beacon_, sizeof beacon_, 0, peer_.raw(), peer_.raw_size());
  interval_ += interval_ / 2;
  timer_.set(after(interval_));
}

void Finder::receive_beacon() {
  Beacon beacon{};
  sockaddr_in6 from{};
  socklen_t size = sizeof from;
  auto* const raw = reinterpret_cast<sockaddr*>(&from);
  if (recvfrom(socket_.get(), &beacon, sizeof beacon, MSG_TRUNC, raw, &size) != sizeof beacon) return;
  if (beacon.mark != Beacon::expected_mark || SocketAddress(raw).with_port(peer_.port()) != peer_ || beacon.port == 0)
    return;
  const auto found = found_;
  found(peer_.with_port(beacon.port));
}

}  // namespace weft::tool
