// Admits those who dial a context. It has each prove itself by TLS, learns from that which worker it wants, and puts
// it in that worker's accept queue. It touches nothing else of a worker's.
//
// While too many handshakes are under way, or descriptors are short, it leaves newcomers in the kernel's backlog, and
// drops only those who have fallen silent.
//
// It runs on the keeper's reactor, and every call needs the keeper's lock.
#pragma once

#include <atomic>
#include <list>
#include <memory>
#include <optional>

#include "base/timeout.hpp"
#include "connect/accept_queue.hpp"
#include "connect/listening_sockets.hpp"

namespace weft {

class Listener {
 public:
  // Throws Error. `drops` counts the connections that it refuses.
  Listener(const Settings& settings, const Log& log, Reactor& reactor, std::atomic<std::uint64_t>& drops);

  const SharedPort& port() const { return sockets_.port(); }

  // Throws Error. `joining_token` is that of its Multipath.
  void add_worker(const Contact& contact, const Token& joining_token, AcceptQueue& queue);
  // From now on, only connections that join one of its sessions come through.
  void admit_only_joiners(std::uint64_t worker);
  // It may be repeated. On return the worker's queue is not touched again.
  void remove_worker(std::uint64_t worker);
  // As in ListeningSockets. While a worker has such a port, those who dial it need not know its token.
  std::uint64_t add_port(std::uint64_t worker, std::vector<Fd> sockets) {
    return sockets_.add_port(worker, std::move(sockets));
  }
  void remove_port(std::uint64_t id) { sockets_.remove_port(id); }
  bool has_workers() const { return !routes_.empty(); }

 private:
  struct Route {
    std::uint64_t worker;
    std::string identity;
    Tls::Key key;  // made beforehand, since OpenSSL asks for it in the middle of a call that holds off fork()
    std::string joining_identity;
    Tls::Key joining_key;
    AcceptQueue* queue;
    bool only_joiners = false;
  };
  // A connection that has yet to prove itself.
  struct Stranger {
    std::uint64_t worker;  // that it wants; 0 for any
    ProvedDialler dialler{};
    std::optional<Timeout> deadline{};
    Time gives_way_at{};  // to newcomers, if there is no room for them
  };
  using Strangers = std::list<Stranger>;

  void admit(Fd socket, std::uint64_t worker, Path path) noexcept;
  void greet(Strangers::iterator stranger, Fd socket, Path path);
  std::optional<Tls::Key> key_for(Stranger& stranger, std::string_view identity) const;
  bool advance(Strangers::iterator stranger) noexcept;
  AcceptQueue* choose(const Stranger& stranger);
  void refuse(Strangers::iterator stranger, std::string_view why) noexcept;
  bool has_room() const noexcept;
  void regulate() noexcept;

  const Settings& settings_;
  const Log& log_;
  Reactor& reactor_;
  std::atomic<std::uint64_t>& drops_;
  const Tls::Key port_key_;  // for those who know no token
  std::list<Route> routes_;  // the one that was last chosen for its load is last
  Strangers strangers_;      // oldest first
  const std::size_t handshake_limit_;
  const Duration time_to_prove_;
  bool paused_ = false;
  Duration look_interval_{};
  Timer next_look_;  // while it is paused, since workers do not tell it when their handshakes end
  ListeningSockets sockets_;
};

}  // namespace weft
