// Owns a context's listening sockets: one TCP port, and a Unix socket for each worker, named after it. It accepts
// connections and hands them on unread. It runs on the keeper's thread, and every call needs the keeper's lock.
#pragma once

#include <atomic>
#include <functional>
#include <list>

#include "base/reactor.hpp"
#include "connect/shared_port.hpp"

namespace weft {

class ListeningSockets {
 public:
  // `worker` is the one whose Unix socket it came to, or 0 if it came to the port.
  using Callback = std::function<void(Fd socket, std::uint64_t worker)>;

  // Listens as the settings say. Throws Error. `drops` counts the connections that were lost for want of memory.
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

  using Sockets = std::list<Socket>;

  bool accepting() const { return !paused_ && !resume_.pending(); }
  void add(Fd fd, std::uint64_t worker);
  void on_ready(int listener);
  bool accept_from(Sockets::iterator listener);
  void retry_later(int error);
  void set_watches();

  const Log& log_;
  Reactor& reactor_;
  std::atomic<std::uint64_t>& drops_;
  Callback on_connection_;
  Sockets sockets_;  // the one that was served last comes last
  SharedPort port_;
  unsigned retries_ = 0;  // since a connection was last accepted
  bool paused_ = false;
  bool resumed_ = false;  // and has accepted nothing since
  bool warned_ = false;
  Timer resume_;
};

}  // namespace weft
