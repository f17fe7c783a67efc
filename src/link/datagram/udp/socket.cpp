// Implements UdpSocket.
#include "link/datagram/udp/socket.hpp"

#include <linux/errqueue.h>
#include <netinet/udp.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "link/best_effort.hpp"

namespace weft::datagram {
namespace {

constexpr int buffer_size = 4 << 20;    // asked for; the kernel grants at most net.core.rmem_max and wmem_max
constexpr std::size_t safe_mtu = 1232;  // what every IPv6 path carries
constexpr std::size_t max_batch = 32;   // datagrams in one poll
constexpr std::size_t max_batch_bytes = 2 * PacketBatch::max_bytes;
constexpr Duration rewatch_interval = 10ms;
// Being in an epoll set slows each delivery, but leaving it costs a system call. So the socket leaves only after this
// many datagrams without a sleep.
constexpr unsigned reads_before_unwatching = 16;

template <class T>
using Control = std::array<cmsghdr, (CMSG_SPACE(sizeof(T)) + sizeof(cmsghdr) - 1) / sizeof(cmsghdr)>;

bool try_option(int socket, int level, int option, int value) {
  return setsockopt(socket, level, option, &value, sizeof value) == 0;
}

int option_value(int socket, int level, int option) {
  int value = 0;
  socklen_t size = sizeof value;
  return getsockopt(socket, level, option, &value, &size) == 0 ? value : 0;
}

}  // namespace

UdpSocket::UdpSocket(const LinkContext& context, const SocketAddress& local)
    : log_(context.log),
      fd_(open_socket(local.family(), SOCK_DGRAM)),
      watch_(context.reactor, fd_.get(), EPOLLIN,
             [this](std::uint32_t events) { has_errors_ = has_errors_ || (events & EPOLLERR) != 0; }),
      rewatch_(context.reactor,
               [this] {
                 if (armed_) arm();
               }),
      gso_(context.settings.flag("udp_offload") && try_option(fd_.get(), SOL_UDP, UDP_SEGMENT, 0)) {
  const int fd = fd_.get();
  const bool v4 = local.family() == AF_INET;
  const int level = v4 ? IPPROTO_IP : IPPROTO_IPV6;
  static_assert(IP_PMTUDISC_DO == IPV6_PMTUDISC_DO);
  set_option(fd, level, v4 ? IP_MTU_DISCOVER : IPV6_MTU_DISCOVER, IP_PMTUDISC_DO);
  set_option(fd, level, v4 ? IP_RECVERR : IPV6_RECVERR, 1);
  set_option(fd, SOL_SOCKET, SO_SNDBUF, buffer_size);
  set_option(fd, SOL_SOCKET, SO_RCVBUF, buffer_size);
  // The kernel doubles what it grants, and charges its own bookkeeping against that.
  capacity_ = static_cast<std::size_t>(option_value(fd, SOL_SOCKET, SO_RCVBUF)) / 2;
  if (context.settings.flag("udp_offload")) try_option(fd, SOL_UDP, UDP_GRO, 1);

  bind_port(local, context.settings);
  local_ = SocketAddress::local_end(fd);
}

void UdpSocket::bind_port(const SocketAddress& local, const Settings& settings) {
  const auto bind_to = [&](std::uint16_t port) {
    const SocketAddress where = local.with_port(port);
    return bind(fd_.get(), where.raw(), where.raw_size()) == 0;
  };
  if (local.port() != 0 && bind_to(local.port())) return;
  const std::vector<std::uint16_t> ports = settings.ports("ports");
  if (ports.empty() ? bind_to(0) : std::ranges::any_of(ports, bind_to)) return;
  fail_errno(ports.empty() ? "binding a UDP socket to " + local.str()
                           : "binding a UDP socket to any port of WEFT_PORTS=" + settings.text("ports"));
}

// The kernel reports the path MTU only for a connected socket, so this connects a temporary one.
std::size_t UdpSocket::path_mtu(const SocketAddress& remote) const try {
  const Fd probe([&] { return socket(remote.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  const SocketAddress from = local_.with_port(0);
  if (!probe || bind(probe.get(), from.raw(), from.raw_size()) != 0 ||
      connect(probe.get(), remote.raw(), remote.raw_size()) != 0) {
    return safe_mtu;
  }
  const bool v4 = remote.family() == AF_INET;
  const int mtu = option_value(probe.get(), v4 ? IPPROTO_IP : IPPROTO_IPV6, v4 ? IP_MTU : IPV6_MTU);
  const int payload = mtu - (v4 ? 20 : 40) - static_cast<int>(sizeof(udphdr));
  return payload >= static_cast<int>(Route::min_mtu) ? static_cast<std::size_t>(payload) : safe_mtu;
} catch (const std::bad_alloc&) {
  return safe_mtu;
}

// Returns 0 or the errno. As in the tcp link, syscall() avoids libc's cancellation points.
int UdpSocket::send_once(const SocketAddress& remote, const PacketBatch& packets) {
  const bool single = packets.bytes.size() <= packets.stride;
  if (single && packets.tail.empty()) {
    const long sent =
        syscall(SYS_sendto, fd_.get(), packets.bytes.data(), packets.bytes.size(), 0, remote.raw(), remote.raw_size());
    return sent < 0 ? errno : 0;
  }
  std::array<iovec, 2> pieces{{{const_cast<std::byte*>(packets.bytes.data()), packets.bytes.size()},
                               {const_cast<std::byte*>(packets.tail.data()), packets.tail.size()}}};
  msghdr message{.msg_name = const_cast<sockaddr*>(remote.raw()),
                 .msg_namelen = remote.raw_size(),
                 .msg_iov = pieces.data(),
                 .msg_iovlen = pieces.size()};
  Control<std::uint16_t> control{};
  if (!single) {
    control[0] = {.cmsg_len = CMSG_LEN(sizeof(std::uint16_t)), .cmsg_level = SOL_UDP, .cmsg_type = UDP_SEGMENT};
    store(reinterpret_cast<std::byte*>(&control[1]), static_cast<std::uint16_t>(packets.stride));
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(sizeof(std::uint16_t));
  }
  return syscall(SYS_sendmsg, fd_.get(), &message, 0) < 0 ? errno : 0;
}

int UdpSocket::send_with_fallback(const SocketAddress& remote, const PacketBatch& packets) {
  const bool single = packets.bytes.size() <= packets.stride;
  int error = 0;
  if (single || gso_) {
    error = send_once(remote, packets);
    // A send also fails, once, with a pending ICMP error about any peer, so retry. EPERM and ENOBUFS mean that this
    // host dropped the packet.
    if (error != 0 && error != EAGAIN && error != EPERM && error != ENOBUFS) {
      has_errors_ = true;
      error = send_once(remote, packets);
    }
    // A device or tunnel without GSO gives EIO. Some kernels give EINVAL in place of EMSGSIZE; sending the packets
    // singly reveals that.
    if (single || (error != EIO && error != EINVAL)) return error;
    if (error == EIO) {
      gso_ = false;
      best_effort(
          [&] { log_.info("udp: the route to {} has no segmentation offload; sending packets singly", remote.str()); });
    }
  }
  error = 0;
  packets.for_each([&](ConstSpan packet) {
    if (error != EAGAIN && error != EMSGSIZE) error = send_with_fallback(remote, {packet, packet.size(), {}});
  });
  return error;
}

int UdpSocket::send(const SocketAddress& remote, const PacketBatch& packets) {
  const int error = send_with_fallback(remote, packets);
  if (error == EAGAIN) {
    best_effort([&] { stalled_ = {remote, Writer().raw(packets.bytes).raw(packets.tail).take(), packets.stride}; });
    if (armed_) arm();
  }
  return error;
}

bool UdpSocket::send_stalled() {
  if (send_with_fallback(stalled_.remote, {stalled_.bytes, stalled_.stride, {}}) == EAGAIN) return false;
  stalled_ = {};
  watch(EPOLLIN);
  return true;
}

// If epoll has no room, a timer wakes the worker instead, and tries again.
void UdpSocket::watch(std::uint32_t events) try { watch_.set(events); } catch (const std::exception&) {
  rewatch_.set(after(rewatch_interval));
}

void UdpSocket::answer(ConstSpan packet) { send_with_fallback(origin(), {packet, packet.size(), {}}); }

void UdpSocket::arm() {
  armed_ = true;
  unarmed_reads_ = 0;
  watch(stalled_.bytes.empty() ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

ssize_t UdpSocket::receive(Span buffer, std::size_t& stride) {
  iovec piece{buffer.data(), buffer.size()};
  Control<int> control;
  msghdr message{.msg_name = &origin_,
                 .msg_namelen = sizeof origin_,
                 .msg_iov = &piece,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = sizeof control};
  const ssize_t size = syscall(SYS_recvmsg, fd_.get(), &message, 0);
  const bool merged = size > 0 && message.msg_controllen != 0 && control[0].cmsg_type == UDP_GRO;
  stride = merged ? load<unsigned>(reinterpret_cast<const std::byte*>(&control[1])) : buffer.size();
  return size;
}

std::size_t UdpSocket::collect_errors() {
  struct Report {
    sock_extended_err error;
    sockaddr_in6 offender;
  };
  std::size_t count = 0;
  for (; count < max_refused && has_errors_; ++count) {
    Header start;
    iovec piece{&start, sizeof start};
    Control<Report> control{};
    msghdr message{.msg_iov = &piece, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = sizeof control};
    const ssize_t size = syscall(SYS_recvmsg, fd_.get(), &message, MSG_ERRQUEUE);
    has_errors_ = size >= 0;
    const auto error = load<sock_extended_err>(reinterpret_cast<const std::byte*>(&control[1]));
    if (size == sizeof(Header) && error.ee_errno == ECONNREFUSED && refused_.size() < max_refused) {
      refused_.push_back(start);
    }
  }
  return count;
}

std::size_t UdpSocket::poll(PacketSink& sink, Span buffer) {
  std::size_t work = !stalled_.bytes.empty() && send_stalled() ? 1 : 0;
  if (has_errors_) work += collect_errors();
  // After an empty poll, read only one datagram: looking for a second would delay the reply to the first.
  const std::size_t most = std::exchange(read_limit_, max_batch);
  for (std::size_t count = 0, bytes = 0; count < most && bytes < max_batch_bytes; ++count) {
    std::size_t stride = 0;
    const ssize_t size = receive(buffer, stride);
    if (size < 0 && errno == EAGAIN) {
      read_limit_ = 1;
      // Report refusals only now, when everything that the peer sent before it went away has been read.
      for (const Header& start : refused_) sink.on_refused(bytes_of(start));
      work += refused_.size();
      refused_.clear();
      break;
    }
    ++work;
    if (size < 0) {
      has_errors_ = true;
      break;
    }
    if (!armed_ && ++unarmed_reads_ % reads_before_unwatching == 0) watch(0);
    bytes += static_cast<std::size_t>(size);
    if (!sink.on_packets(buffer.first(static_cast<std::size_t>(size)), stride)) break;
  }
  return work;
}

}  // namespace weft::datagram
