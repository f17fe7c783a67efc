// Owns a context's listening sockets: one TCP port, and a Unix socket for each worker, named after it. It accepts
// connections and hands them on unread. It runs on the keeper's thread, and every call needs the keeper's lock.
#pragma once

#include <atomic>
#include <functional>
#include <list>

#include "base/reactor.hpp"
#include "base/settings.hpp"
#include "connect/address.hpp"

namespace weft {

// What a context's workers tell their peers of its port.
struct SharedPort {
  std::uint16_t number = 0;
  std::uint16_t bound = 0;                // the port on this host; `number` differs if `advertise` names another
  std::vector<SocketAddress> candidates;  // best first
  bool everywhere = false;                // it is bound to the wildcard address
  bool admits_by_port = false;            // a dialler need not know a worker's token
};

class ListeningSockets {
 public:
  // `worker` is the one whose Unix socket it came to, or 0 if it came to the port.
  using Callback = std::function<void(Fd socket, std::uint64_t worker)>;

  // Listens as the settings say. Throws Error. `drops` counts the connections that had to be turned away.
  ListeningSockets(const Settings& settings, const Log& log, Reactor& reactor, std::atomic<std::uint64_t>& drops,
                   Callback on_connection);

  const SharedPort& port() const { return port_; }
  // Throws Error.
  void add_worker(std::uint64_t worker);
  void remove_worker(std::uint64_t worker);
  // While it is paused, connections wait in the kernel's backlog. It may be called from the callback.
  void pause(bool paused);

 private:
  struct Socket {
    Socket(std::uint64_t whose, Fd socket, Reactor& reactor, Reactor::Handler on_ready)
        : worker(whose), fd(std::move(socket)), watch(reactor, fd.get(), EPOLLIN, std::move(on_ready)) {}
    std::uint64_t worker;
    Fd fd;
    Watch watch;
  };

  std::vector<SocketAddress> listen_as_asked(const Contact& asked, const std::vector<Interface>& chosen,
                                             bool only_those);
  std::vector<SocketAddress> listen_on(std::vector<SocketAddress> addresses, std::uint16_t port);
  void listen_everywhere(std::uint16_t port, int family);
  void add(Fd fd, std::uint64_t worker = 0);
  void accept_from(int listener, std::uint64_t worker);
  void set_watches();

  const Log& log_;
  Reactor& reactor_;
  std::atomic<std::uint64_t>& drops_;
  Callback on_connection_;
  std::list<Socket> sockets_;
  SharedPort port_;
  Fd spare_;  // given up when descriptors run out, so that a connection can still be turned away
  bool paused_ = false;
  bool warned_ = false;
  Timer resume_;
};

}  // namespace weft
