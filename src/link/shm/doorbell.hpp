// A channel's Unix socket, left over from the handshake. It carries wake-ups and descriptors, and tells when the peer
// has gone. This owns the socket and the descriptors that came over it, and touches no shared memory.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "base/fd.hpp"
#include "base/reactor.hpp"

namespace weft::shm {

class Doorbell {
 public:
  explicit Doorbell(Reactor& reactor) : reactor_(reactor), retry_(reactor, [this] { ring(); }) {}

  // `on_readable` is called while there is something to drain().
  void start(Fd socket, std::function<void(std::uint32_t events)> on_readable);
  // Ends the callbacks, and hands the socket back.
  Fd release();
  // Ends the callbacks, and keeps the socket open.
  void stop();

  // Wakes the peer.
  void ring();
  // Takes wake-ups and descriptors, up to a bound. False if the peer has hung up.
  bool drain();

  bool send_file(int fd) { return send({&fd, 1}); }
  // The descriptor that the peer has sent; empty if there is none, or it could not be received.
  Fd take_file();

 private:
  bool send(std::span<const int> fds);
  ssize_t receive(Span bytes);

  Reactor& reactor_;
  Fd socket_;
  std::optional<Watch> watch_;
  Timer retry_;
  std::vector<Fd> files_;
};

}  // namespace weft::shm
