// Owns one UDP socket, shared by all peers whose handshake used its local address. It handles GSO, GRO and ICMP errors.
#pragma once

#include <vector>

#include "link/datagram/wire.hpp"

namespace weft::datagram {

class UdpSocket {
 public:
  // Binds to `local`, or to any port of its address if that one is taken. Throws Error.
  UdpSocket(const LinkContext& context, const SocketAddress& local);

  const SocketAddress& local() const { return local_; }
  std::size_t capacity() const { return capacity_; }
  // The longest datagram that the kernel knows to reach `remote` in one piece.
  std::size_t path_mtu(const SocketAddress& remote) const;

  bool writable() { return stalled_.bytes.empty() || send_stalled(); }
  // Call it only when writable. False if the packets were too long for the path.
  bool send(const SocketAddress& remote, const PacketBatch& packets);

  std::size_t poll(PacketSink& sink, Span buffer);
  void answer(ConstSpan packet);
  void arm();
  void disarm() { armed_ = false; }

 private:
  // A batch that got EAGAIN, kept until the socket is writable.
  struct Stalled {
    SocketAddress remote;
    Buffer bytes;
    std::size_t stride = 0;
  };

  int send_once(const SocketAddress& remote, const PacketBatch& packets);
  int send_with_fallback(const SocketAddress& remote, const PacketBatch& packets);
  bool send_stalled();
  ssize_t receive(Span buffer, std::size_t& stride);
  std::size_t collect_errors();

  const Log& log_;
  Fd fd_;
  Watch watch_;
  SocketAddress local_;
  std::size_t capacity_ = 0;
  bool gso_;  // the kernel splits a batch into packets (UDP_SEGMENT)
  bool armed_ = false;
  bool has_errors_ = false;
  unsigned unarmed_reads_ = 0;
  std::size_t read_limit_ = 1;
  sockaddr_in6 origin_{};  // of the latest datagram
  Stalled stalled_;
  std::vector<Buffer> refused_;  // headers of packets that drew "port unreachable"
};

}  // namespace weft::datagram
