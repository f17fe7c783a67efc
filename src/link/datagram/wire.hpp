// The interface under the datagram links. A wire only moves packets, and may lose, duplicate, delay or reorder them. As
// in link.hpp, only setup may throw.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "link/link.hpp"

namespace weft::datagram {

// Consecutive packets in one buffer, as for UDP GSO. Each is `stride` bytes long, except perhaps the last.
struct PacketBatch {
  static constexpr std::size_t max_bytes = 65'504;  // the largest UDP payload, rounded down to the alignment
  static constexpr std::size_t max_packets = 64;

  ConstSpan bytes;
  std::size_t stride;
  // The rest of a single packet, left in place to save a copy. Used only for packets over half of max_bytes.
  ConstSpan tail;

  template <class Call>
  void for_each(Call call) const {
    for (std::size_t at = 0; at < bytes.size(); at += stride) {
      call(bytes.subspan(at, std::min(stride, bytes.size() - at)));
    }
  }
};

// The path to one peer. Each end calls offer(), then accept() with what the other wrote.
class Route {
 public:
  static constexpr std::size_t min_mtu = 120;

  Route() = default;
  Route(const Route&) = delete;
  Route& operator=(const Route&) = delete;
  virtual ~Route() = default;

  virtual void offer(Writer& ours) = 0;
  virtual void accept(Reader& theirs) = 0;
  // How many bytes this end can buffer between polls.
  virtual std::size_t capacity() const = 0;

  // The longest packet, from accept() on. It may shrink, but not below min_mtu.
  virtual std::size_t mtu() const = 0;
  // How many packets the next send() may have. After a 0, an armed wire wakes the worker when there is room.
  virtual std::size_t room() = 0;
  // The packets should be sent even if the route is destroyed straight afterwards.
  virtual void send(const PacketBatch& packets) = 0;
  // Optional, during PacketSink::on_packets(): those packets are the peer's, so a translated address can be learnt.
  virtual void follow_source() {}
  // Whether the peer has dialled from behind NAT.
  virtual bool translated() const { return false; }
  // The errno with which this host refused the last send(), or 0. Congestion does not count.
  virtual int send_error() const { return 0; }
};

// Receives a wire's input, from inside Wire::poll(). It may send, but must not destroy a route.
class PacketSink {
 public:
  // `bytes` is laid out as in a PacketBatch, and may be overwritten. Returning false asks the wire to keep further
  // input for its next poll.
  virtual bool on_packets(Span bytes, std::size_t stride) = 0;
  // The packet that began with these bytes was refused (ICMP port unreachable). All earlier input has been delivered.
  virtual void on_refused(ConstSpan packet) = 0;

 protected:
  ~PacketSink() = default;
};

// One worker's packet transport. Its members work like those of Link. It outlives its routes.
class Wire {
 public:
  Wire() = default;
  Wire(const Wire&) = delete;
  Wire& operator=(const Wire&) = delete;
  virtual ~Wire() = default;

  virtual std::unique_ptr<Route> open(const HandshakeInfo& handshake) = 0;
  virtual std::size_t poll(PacketSink& sink) = 0;
  // Optional, during PacketSink::on_packets(): sends one packet back to the source of those packets.
  virtual void answer(ConstSpan /*packet*/) {}
  // Whether firewalls may forget an idle route, so that it must be probed.
  virtual bool needs_keepalive() const { return false; }
  virtual void arm() {}
  virtual void disarm() {}
  virtual std::string describe() const = 0;
};

}  // namespace weft::datagram
