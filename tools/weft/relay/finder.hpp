// How the relays at the two ends of a connection learn of each other. The connecting end listens on the UDP port that
// has its TCP port's number, and the accepting end sends beacons there, ever more rarely.
#pragma once

#include <optional>

#include "base/reactor.hpp"
#include "base/socket.hpp"
#include "relay/messages.hpp"

namespace weft::tool {

SocketAddress to_socket_address(const sockets::tcp::Address& address, std::uint32_t scope);

class Finder {
 public:
  // `found` gets the far worker's address, on the connecting end only. It may destroy this. Throws Error.
  Finder(Reactor& reactor, const sockets::Introduction& introduction, std::uint16_t worker_port,
         std::function<void(const SocketAddress&)> found);

 private:
  void send_beacon();
  void receive_beacon();

  SocketAddress peer_;
  Beacon beacon_;
  Fd socket_;
  std::function<void(const SocketAddress&)> found_;
  std::optional<Watch> watch_;
  Timer timer_;
  Duration interval_ = 2ms;
};

}  // namespace weft::tool
