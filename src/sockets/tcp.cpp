#include "sockets/tcp.hpp"

#include <arpa/inet.h>
#include <linux/sockios.h>
#include <linux/tcp.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "sockets/sys.hpp"

namespace weft::sockets::tcp {
namespace {

// <netinet/tcp.h> has these, but its tcp_info lacks the counts, and it clashes with <linux/tcp.h>.
enum State : std::uint8_t { established = 1, fin_wait1 = 4, fin_wait2 = 5, close_wait = 8 };

struct HarmlessValue {
  int level;
  int option;
  int value;
};
constexpr HarmlessValue harmless_values[] = {
    {SOL_SOCKET, SO_RCVLOWAT, 1},     {SOL_SOCKET, SO_PEEK_OFF, -1},
    {SOL_SOCKET, SO_TIMESTAMP, 0},    {SOL_SOCKET, SO_TIMESTAMPNS, 0},
    {SOL_SOCKET, SO_TIMESTAMPING, 0}, {SOL_SOCKET, SO_ZEROCOPY, 0},
    {IPPROTO_TCP, TCP_INQ, 0},        {IPPROTO_TCP, TCP_REPAIR, 0},
    {IPPROTO_TCP, TCP_ULP, 0},  // the start of its name
};

// `fallback` if the kernel lacks the option.
int option_value(int fd, int level, int option, int fallback) {
  socklen_t size = sizeof fallback;
  sys(SYS_getsockopt, fd, level, option, &fallback, &size);
  return fallback;
}

std::optional<Address> address_of(long call, int fd, std::uint32_t& scope) {
  sockaddr_in6 v6{};
  socklen_t size = sizeof v6;
  if (sys(call, fd, &v6, &size) != 0) return std::nullopt;
  Address address{.ip = v6.sin6_addr, .port = v6.sin6_port};
  scope = v6.sin6_scope_id;
  if (v6.sin6_family == AF_INET6) return address;
  sockaddr_in v4{};
  std::memcpy(&v4, &v6, sizeof v4);
  address.ip = {};
  address.ip.s6_addr32[2] = htonl(0xffff);
  address.ip.s6_addr32[3] = v4.sin_addr.s_addr;
  return address;
}

// Its state is 0 if the kernel is too old to have the counts.
tcp_info info_of(int fd) {
  tcp_info info{};
  socklen_t size = sizeof info;
  const bool known = sys(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0;
  return known && size >= offsetof(tcp_info, tcpi_dsack_dups) ? info : tcp_info{};
}

}  // namespace

Address::Text Address::text() const {
  std::array<char, INET6_ADDRSTRLEN> host{};
  inet_ntop(is_ipv4() ? AF_INET : AF_INET6, &ip.s6_addr[is_ipv4() ? 12 : 0], host.data(), host.size());
  Text text{};
  std::snprintf(text.data(), text.size(), is_ipv4() ? "%s:%u" : "[%s]:%u", host.data(), ntohs(port));
  return text;
}

bool Ends::look_local() const {
  return own.has_ip_of(peer) || (peer.is_ipv4() && peer.ip.s6_addr[12] == IN_LOOPBACKNET);
}

bool is_tcp(int fd) { return option_value(fd, SOL_SOCKET, SO_PROTOCOL, 0) == IPPROTO_TCP; }

bool is_nonblocking(int fd) { return (std::max(0L, sys(SYS_fcntl, fd, F_GETFL)) & O_NONBLOCK) != 0; }

bool is_at_urgent_mark(int fd) {
  int at_mark = 0;
  sys(SYS_ioctl, fd, SIOCATMARK, &at_mark);
  return at_mark != 0;
}

ino_t inode(int fd) {
  struct stat status{};
  sys(SYS_fstat, fd, &status);
  return status.st_ino;
}

std::optional<Ends> ends(int fd) {
  std::uint32_t scope = 0;
  const std::optional<Address> peer = address_of(SYS_getpeername, fd, scope);
  const std::optional<Address> own = peer ? address_of(SYS_getsockname, fd, scope) : std::nullopt;
  return own ? std::optional(Ends{*own, *peer, scope}) : std::nullopt;
}

int events(int fd, short wanted) {
  pollfd one{fd, wanted, 0};
  timespec at_once{};
  // A signal makes it fail only if there was nothing.
  sys(SYS_ppoll, &one, 1, &at_once, nullptr, 0);
  return one.revents;
}

std::optional<std::uint64_t> bytes_read(int fd) {
  const tcp_info before = info_of(fd);
  int waiting = 0;
  sys(SYS_ioctl, fd, SIOCINQ, &waiting);
  const tcp_info after = info_of(fd);
  // A FIN counts as a byte.
  const bool is_open =
      after.tcpi_state == established || after.tcpi_state == fin_wait1 || after.tcpi_state == fin_wait2;
  if (!is_open || before.tcpi_bytes_received != after.tcpi_bytes_received) return std::nullopt;
  return after.tcpi_bytes_received - waiting;
}

std::optional<std::uint64_t> bytes_written(int fd) {
  const tcp_info info = info_of(fd);
  if (info.tcpi_state != established && info.tcpi_state != close_wait) return std::nullopt;
  return info.tcpi_bytes_sent - info.tcpi_bytes_retrans + info.tcpi_notsent_bytes;
}

bool needs_kernel(int fd) {
  const auto differs = [&](const HarmlessValue& each) {
    return option_value(fd, each.level, each.option, each.value) != each.value;
  };
  return (sys(SYS_fcntl, fd, F_GETFL) & O_ASYNC) != 0 || std::ranges::any_of(harmless_values, differs);
}

bool may_need_kernel(int level, int option) {
  return std::ranges::any_of(harmless_values,
                             [&](const HarmlessValue& each) { return each.level == level && each.option == option; });
}

void acknowledge(int fd) {
  const int at_once = 1;
  sys(SYS_setsockopt, fd, IPPROTO_TCP, TCP_QUICKACK, &at_once, sizeof at_once);
}

void reset(int fd) {
  const sockaddr nowhere{.sa_family = AF_UNSPEC};
  if (sys(SYS_connect, fd, &nowhere, sizeof nowhere) == 0) return;
  // Some kernels refuse while a thread sleeps on the socket.
  reset_at_close(fd);
  sys(SYS_shutdown, fd, SHUT_RD);
}

void reset_at_close(int fd) {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  sys(SYS_setsockopt, fd, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

}  // namespace weft::sockets::tcp
