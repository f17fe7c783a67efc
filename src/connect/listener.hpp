// A worker's listening sockets: one TCP port, and a Unix socket that is named after the worker.
#pragma once

#include <functional>
#include <list>

#include "base/reactor.hpp"
#include "connect/address.hpp"
#include "link/link.hpp"

namespace weft {

class Listener {
 public:
  // Listens as the settings say, and writes the port and the candidate addresses into `contact`. Throws Error.
  Listener(const LinkContext& context, Contact& contact, std::function<void(Fd socket, Path path)> on_connection);

  bool listens_everywhere() const { return everywhere_; }
  // Whether a dialler that knows only the port, and not the token, may come in.
  bool admits_by_port() const { return by_port_; }

 private:
  struct Socket {
    Fd fd;
    std::optional<Watch> watch;
  };

  std::vector<SocketAddress> listen_as_asked(const Contact& asked, const std::vector<Interface>& chosen);
  std::vector<SocketAddress> listen_on(std::vector<SocketAddress> addresses, std::uint16_t port);
  void listen_everywhere(std::uint16_t port, int family);
  void add(Fd fd, Path path);
  void accept_from(int listener, Path path);
  void set_watches(std::uint32_t events);

  LinkContext context_;
  std::function<void(Fd, Path)> on_connection_;
  std::list<Socket> sockets_;
  std::uint16_t port_ = 0;
  bool everywhere_ = false;
  bool by_port_ = false;
  Fd spare_;  // given up when descriptors run out, so that a connection can still be turned away
  bool warned_ = false;
  Timer resume_;
};

}  // namespace weft
