// The udp link: a Wire that owns one UdpSocket for each local address in use. Packets go between the two addresses of
// the handshake.
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <list>

#include "link/datagram/datagram.hpp"
#include "link/datagram/mux.hpp"
#include "link/datagram/udp/socket.hpp"

namespace weft::datagram {
namespace {

class UdpRoute final : public Route {
 public:
  // `reading` is the wire's pointer to the socket that it is polling.
  UdpRoute(UdpSocket& socket, UdpSocket* const& reading, const HandshakeInfo& handshake, std::size_t max_mtu)
      : socket_(socket),
        reading_(reading),
        remote_(handshake.remote),
        mtu_(std::min(max_mtu, socket.path_mtu(remote_))),
        dialled_(handshake.dialled) {}

  void offer(Writer& ours) override {
    ours.put(socket_.local().port()).put(static_cast<std::uint16_t>(mtu_));
    if (dialled_) ours.blob(socket_.local().ip());
  }

  void accept(Reader& theirs) override {
    remote_ = remote_.with_port(theirs.get<std::uint16_t>());
    mtu_ = std::min<std::size_t>(mtu_, theirs.get<std::uint16_t>());
    if (mtu_ < min_mtu) fail(Errc::peer_failed, "it offers an MTU of {} bytes", mtu_);
    // A NAT that keeps the port shows only in the address, which a dialler need not offer.
    if (!dialled_ && !theirs.rest().empty()) translated_ = !std::ranges::equal(theirs.blob(), remote_.ip());
  }

  std::size_t capacity() const override { return socket_.capacity(); }
  std::size_t mtu() const override { return mtu_; }
  std::size_t room() override { return socket_.writable() ? PacketBatch::max_packets : 0; }

  void send(const PacketBatch& packets) override {
    last_error_ = socket_.send(remote_, packets);
    if (last_error_ == EMSGSIZE) mtu_ = std::min(mtu_, socket_.path_mtu(remote_));
  }

  int send_error() const override {
    const bool passing = last_error_ == EAGAIN || last_error_ == ENOBUFS || last_error_ == ENOMEM;
    return passing ? 0 : last_error_;
  }

  // Only the port may change, so that packets never go to a host other than the handshake's.
  void follow_source() override {
    const SocketAddress source = reading_->origin();
    if (reading_ != &socket_ || source == remote_ || source.with_port(remote_.port()) != remote_) return;
    remote_ = remote_.with_port(source.port());
    translated_ = true;
  }
  bool translated() const override { return translated_; }

 private:
  UdpSocket& socket_;
  UdpSocket* const& reading_;
  SocketAddress remote_;
  std::size_t mtu_;
  int last_error_ = 0;
  bool dialled_;
  bool translated_ = false;
};

// The port of the `listen` setting, or 0. Using the same number for UDP keeps firewall rules simple.
std::uint16_t listening_port(std::string_view listen) {
  std::uint16_t port = 0;
  std::from_chars(listen.data() + (listen.rfind(':') + 1), listen.data() + listen.size(), port);
  return port;
}

class UdpWire final : public Wire {
 public:
  explicit UdpWire(const LinkContext& context) : context_(context) {}

  std::unique_ptr<Route> open(const HandshakeInfo& handshake) override {
    return std::make_unique<UdpRoute>(socket_at(handshake.local), reading_, handshake, max_mtu());
  }

  std::size_t poll(PacketSink& sink) override {
    std::size_t work = 0;
    for (UdpSocket& socket : sockets_) {
      reading_ = &socket;
      work += socket.poll(sink, buffer_);
    }
    return work;
  }

  void answer(ConstSpan packet) override { reading_->answer(packet); }
  bool needs_keepalive() const override { return true; }

  void arm() override {
    for (UdpSocket& socket : sockets_) socket.arm();
  }

  void disarm() override {
    for (UdpSocket& socket : sockets_) socket.disarm();
  }

  std::string describe() const override {
    return fmt::format("UDP over IPv4 or IPv6, one socket for all peers, offload {}",
                       context_.settings.flag("udp_offload") ? "where the kernel has it" : "off");
  }

 private:
  std::size_t max_mtu() const {
    return std::min<std::size_t>(context_.settings.number("udp_mtu"), PacketBatch::max_bytes);
  }

  UdpSocket& socket_at(const SocketAddress& local) {
    for (UdpSocket& socket : sockets_) {
      if (socket.local().with_port(local.port()) == local && socket.local().scope() == local.scope()) return socket;
    }
    return sockets_.emplace_back(context_, local.with_port(listening_port(context_.settings.text("listen"))));
  }

  LinkContext context_;
  std::list<UdpSocket> sockets_;  // one for each local address that a handshake has used
  UdpSocket* reading_ = nullptr;
  Buffer buffer_ = Buffer(1 << 16);
};

}  // namespace
}  // namespace weft::datagram

std::unique_ptr<weft::Link> weft::make_udp_link(const LinkContext& context) {
  return std::make_unique<datagram::Mux>(context, std::make_unique<datagram::UdpWire>(context));
}
