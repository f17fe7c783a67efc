// Owns one UDP socket, shared by all peers whose handshake used its local address. It handles GSO, GRO and ICMP errors.
#pragma once

#include <boost/container/static_vector.hpp>

#include "link/datagram/packet.hpp"
#include "link/datagram/wire.hpp"

namespace weft::datagram {

class UdpSocket {
 public:
  // Binds to `local`. If its port is 0 or taken, it takes one of the `ports` setting, or else any. Throws Error.
  UdpSocket(const LinkContext& context, const SocketAddress& local);

  const SocketAddress& local() const { return local_; }
  std::size_t capacity() const { return capacity_; }
  // The longest datagram that the kernel knows to reach `remote` in one piece.
  std::size_t path_mtu(const SocketAddress& remote) const;

  bool writable() { return stalled_.bytes.empty() || send_stalled(); }
  // Call it only when writable. Returns 0 or the errno; after EAGAIN the packets are sent later.
  int send(const SocketAddress& remote, const PacketBatch& packets);

  std::size_t poll(PacketSink& sink, Span buffer);
  // The source of the packets that poll() is delivering.
  SocketAddress origin() const { return SocketAddress(reinterpret_cast<const sockaddr*>(&origin_)); }
  void answer(ConstSpan packet);
  void arm();
  void disarm() { armed_ = false; }

 private:
  static constexpr std::size_t max_refused = 64;

  // A batch that got EAGAIN, kept until the socket is writable.
  struct Stalled {
    SocketAddress remote;
    Buffer bytes;
    std::size_t stride = 0;
  };

  void bind_port(const SocketAddress& local, const Settings& settings);
  int send_once(const SocketAddress& remote, const PacketBatch& packets);
  int send_with_fallback(const SocketAddress& remote, const PacketBatch& packets);
  bool send_stalled();
  void watch(std::uint32_t events);
  ssize_t receive(Span buffer, std::size_t& stride);
  std::size_t collect_errors();

  const Log& log_;
  Fd fd_;
  Watch watch_;
  Timer rewatch_;  // runs while epoll refuses the socket
  SocketAddress local_;
  std::size_t capacity_ = 0;
  bool gso_;  // the kernel splits a batch into packets (UDP_SEGMENT)
  bool armed_ = false;
  bool has_errors_ = false;
  unsigned unarmed_reads_ = 0;
  std::size_t read_limit_ = 1;
  sockaddr_in6 origin_{};  // of the latest datagram
  Stalled stalled_;
  boost::container::static_vector<Header, max_refused> refused_;  // of packets that drew "port unreachable"
};

}  // namespace weft::datagram
