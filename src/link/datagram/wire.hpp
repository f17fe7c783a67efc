// The thinner seam under the datagram links. A wire moves packets, and may lose, repeat, delay or reorder them.
//
// As in link.hpp, only setting up may throw.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "link/link.hpp"

namespace weft::datagram {

// Packets that lie end to end, each `stride` bytes long except perhaps the last.
struct Train {
  static constexpr std::size_t max_bytes = 65'504;  // what one call of UDP takes, rounded down to the grain
  static constexpr std::size_t max_packets = 64;

  ConstSpan bytes;
  std::size_t stride;
  ConstSpan tail;  // the rest of a single packet, to save a copy; empty unless that is longer than half of max_bytes

  template <class Call>
  void for_each(Call call) const {
    for (std::size_t at = 0; at < bytes.size(); at += stride) {
      call(bytes.subspan(at, std::min(stride, bytes.size() - at)));
    }
  }
};

// The way to one peer. Each end calls offer(), then accept() with what the other wrote.
class Route {
 public:
  static constexpr std::size_t least_mtu = 120;

  Route() = default;
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;
  virtual ~Route() = default;

  virtual void offer(Writer& ours) = 0;
  virtual void accept(Reader& theirs) = 0;
  // How many bytes this end can take in while its worker is not looking.
  virtual std::size_t capacity() const = 0;

  // The longest packet, from accept() on. It may shrink, but not below least_mtu.
  virtual std::size_t mtu() const = 0;
  // How many packets the next send() may have. After 0, an armed wire wakes its sleeper when that changes.
  virtual std::size_t room() = 0;
  // What was taken should leave even if the route is destroyed straight afterwards.
  virtual void send(const Train& train) = 0;
};

// Where a wire delivers, from inside Wire::poll(). These calls may send, but destroy no route.
class Inbox {
 public:
  // The bytes are as in a Train, and may be overwritten. False asks the wire to leave the rest for its next poll.
  virtual bool on_packets(Span bytes, std::size_t stride) = 0;
  // A packet that began with these bytes found nobody at its address, and all that came before has been delivered.
  virtual void on_refused(ConstSpan packet) = 0;

 protected:
  ~Inbox() = default;
};

// The members mean what those of Link mean. It outlives its routes.
class Wire {
 public:
  Wire() = default;
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  virtual ~Wire() = default;

  virtual std::unique_ptr<Route> open(const HandshakeInfo& handshake) = 0;
  virtual std::size_t poll(Inbox& inbox) = 0;
  // Optional, during Inbox::on_packets(): sends one packet to where those came from.
  virtual void answer(ConstSpan /*packet*/) {}
  virtual void arm() {}
  virtual void disarm() {}
  virtual std::string describe() const = 0;
};

}  // namespace weft::datagram
