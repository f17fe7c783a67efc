// Owns a context's listening sockets: one shared TCP port, a Unix socket for each worker, named after it, and any ports
// that workers have of their own. It accepts connections and hands them on unread. It runs on the keeper's thread, and
// every call needs the keeper's lock.
#pragma once

#include <atomic>
#include <functional>
#include <list>

#include "base/reactor.hpp"
#include "connect/shared_port.hpp"
#include "link/link.hpp"

namespace weft {

class ListeningSockets {
 public:
  // `worker` is the one whose socket it came to, or 0 if it came to the shared port.
  using Callback = std::function<void(Fd socket, std::uint64_t worker, Path path)>;

  // Listens as the settings say. Throws Error. `drops` counts the connections that were lost for want of memory.
  ListeningSockets(const Settings& settings, const Log& log, Reactor& reactor, std::atomic<std::uint64_t>& drops,
                   Callback on_connection);

  const SharedPort& port() const { return port_; }
  // Throws Error.
  void add_worker(std::uint64_t worker);
  // With its own ports.
  void remove_worker(std::uint64_t worker);
  // Takes over the sockets of a port that leads to that worker alone, and returns an id for it, which is never 0.
  std::uint64_t add_port(std::uint64_t worker, std::vector<Fd> sockets);
  void remove_port(std::uint64_t id);
  bool has_port(std::uint64_t worker) const;
  // While it is paused, connections wait in the kernel's backlog. It may be called from the callback.
  void pause(bool paused);

 private:
  struct Socket {
    Socket(std::uint64_t whose, std::uint64_t of_port, Fd socket, Reactor& reactor, Reactor::Handler on_ready)
        : worker(whose),
          own_port(of_port),
          fd(std::move(socket)),
          watch(reactor, fd.get(), EPOLLIN, std::move(on_ready)) {}
    Path path() const { return worker != 0 && own_port == 0 ? Path::local : Path::network; }

    std::uint64_t worker;
    std::uint64_t own_port;  // its id, or 0
    Fd fd;
    Watch watch;
  };

  using Sockets = std::list<Socket>;

  bool accepting() const { return !paused_ && !resume_.pending(); }
  void add(Fd fd, std::uint64_t worker, std::uint64_t own_port = 0);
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
  std::uint64_t last_port_id_ = 0;
  unsigned retries_ = 0;  // since a connection was last accepted
  bool paused_ = false;
  bool resumed_ = false;  // and has accepted nothing since
  bool warned_ = false;
  Timer resume_;
};

}  // namespace weft
