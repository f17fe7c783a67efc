// Implements socket.hpp with system calls and the resolver. No state.
#include "base/socket.hpp"

#include <fmt/format.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include "base/error.hpp"

namespace weft {
namespace {

constexpr std::size_t max_fds = 4;  // in one message
using Control = std::array<cmsghdr, 1 + (CMSG_SPACE(max_fds * sizeof(int)) / sizeof(cmsghdr))>;

std::optional<SocketAddress> query_address(int socket, int (*query)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  if (query(socket, reinterpret_cast<sockaddr*>(&address), &size) != 0) return std::nullopt;
  return SocketAddress(reinterpret_cast<sockaddr*>(&address));
}

int with_unix_name(int socket, std::string_view name, int (*call)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  const std::size_t length = name.copy(address.sun_path + 1, sizeof address.sun_path - 1);
  return call(socket, reinterpret_cast<sockaddr*>(&address),
              static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + length));
}

bool lacks_source_for(const SocketAddress& remote) {
  const auto can_reach = [&](const Interface& each) {
    const SocketAddress& own = each.address;
    return own.family() == remote.family() && own.loopback() == remote.loopback() &&
           own.link_local() == remote.link_local();
  };
  try {
    return std::ranges::none_of(interfaces(), can_reach);
  } catch (const Error&) {
    return false;  // it would only have explained another failure
  }
}

[[noreturn]] void fail_to_listen(const SocketAddress& local) {
  constexpr std::uint16_t first_unprivileged_port = 1024;
  const int error = errno;
  std::string_view remedy;
  if (error == EADDRINUSE && local.port() != 0) {
    remedy = "; another socket has that port, and workers that share their settings need a range (WEFT_PORTS)";
  } else if (error == EADDRNOTAVAIL) {
    remedy = "; no interface here has that address; behind NAT, listen on 0.0.0.0 and name it in WEFT_ADVERTISE";
  } else if (error == EACCES && local.port() != 0 && local.port() < first_unprivileged_port) {
    remedy = "; a port below 1024 is privileged, and needs CAP_NET_BIND_SERVICE";
  } else if (error == EINVAL && local.link_local() && local.scope() == 0) {
    remedy = "; a link-local address needs its interface, as in [fe80::1%eth0]";
  }
  fail(code_of_errno(error), "listening on {}: {}{}", local.str(), errno_text(error), remedy);
}

}  // namespace

SocketAddress::SocketAddress(const sockaddr* address) {
  if (address->sa_family == AF_INET) std::memcpy(&v6_, address, sizeof(sockaddr_in));
  if (address->sa_family != AF_INET6) return;
  std::memcpy(&v6_, address, sizeof v6_);
  if (IN6_IS_ADDR_V4MAPPED(&v6_.sin6_addr)) *this = SocketAddress(ip().last(4), port());
}

SocketAddress::SocketAddress(ConstSpan ip, std::uint16_t port) {
  v6_.sin6_family = ip.size() == 4 ? AF_INET : AF_INET6;
  v6_.sin6_port = htons(port);
  std::ranges::copy(ip, const_cast<std::byte*>(this->ip().data()));
}

SocketAddress SocketAddress::local_end(int socket) {
  const std::optional<SocketAddress> address = query_address(socket, getsockname);
  if (!address) fail_errno("getsockname");
  return *address;
}

SocketAddress SocketAddress::remote_end(int socket) {
  return query_address(socket, getpeername).value_or(SocketAddress());
}

ConstSpan SocketAddress::ip() const {
  return family() == AF_INET ? bytes_of(v6_).subspan(offsetof(sockaddr_in, sin_addr), 4) : bytes_of(v6_.sin6_addr);
}

SocketAddress SocketAddress::with_port(std::uint16_t port) const {
  SocketAddress changed = *this;
  changed.v6_.sin6_port = htons(port);
  return changed;
}

SocketAddress SocketAddress::with_scope(std::uint32_t interface_index) const {
  SocketAddress changed = *this;
  changed.v6_.sin6_scope_id = interface_index;
  return changed;
}

bool SocketAddress::loopback() const {
  return family() == AF_INET ? ip()[0] == std::byte{IN_LOOPBACKNET} : IN6_IS_ADDR_LOOPBACK(&v6_.sin6_addr);
}

bool SocketAddress::link_local() const { return family() == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&v6_.sin6_addr); }

bool SocketAddress::shares_prefix(const SocketAddress& other, std::size_t bits) const {
  if (family() != other.family()) return false;
  for (std::size_t bit = 0; bit < bits; ++bit) {
    if (((ip()[bit / 8] ^ other.ip()[bit / 8]) & (std::byte{0x80} >> (bit % 8))) != std::byte{0}) return false;
  }
  return true;
}

bool SocketAddress::wildcard() const {
  return std::ranges::all_of(ip(), [](std::byte part) { return part == std::byte{0}; });
}

std::string SocketAddress::host() const {
  std::array<char, NI_MAXHOST> text{};
  if (getnameinfo(raw(), raw_size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) return "nowhere";
  return text.data();
}

std::string SocketAddress::str() const {
  if (family() == AF_UNSPEC) return "nowhere";
  return family() == AF_INET ? fmt::format("{}:{}", host(), port()) : fmt::format("[{}]:{}", host(), port());
}

bool SocketAddress::operator==(const SocketAddress& other) const {
  return port() == other.port() && std::ranges::equal(ip(), other.ip());
}

std::vector<SocketAddress> resolve(const std::string& host, std::uint16_t port, bool numeric_only) {
  addrinfo hints{};
  hints.ai_flags = numeric_only ? AI_NUMERICHOST : 0;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    const int number = errno;
    const bool starved =
        error == EAI_MEMORY || (error == EAI_SYSTEM && code_of_errno(number) == Errc::out_of_resources);
    fail(starved ? Errc::out_of_resources : Errc::unreachable, "looking up \"{}\": {}", printable(host),
         error == EAI_SYSTEM ? errno_text(number) : gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(first, freeaddrinfo);
  std::vector<SocketAddress> found;
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    const SocketAddress endpoint = SocketAddress(each->ai_addr).with_port(port);
    if (std::ranges::find(found, endpoint) == found.end()) found.push_back(endpoint);
  }
  return found;
}

Fd open_socket(int family, int type) {
  Fd opened([&] { return socket(family, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  if (opened) return opened;
  if (!is_denial(errno)) fail_errno("socket");
  const std::string why = errno_text(errno);
  const char* const ip = family == AF_INET ? "AF_INET" : "AF_INET6";
  fail(Errc::unsupported, "this process cannot open {} sockets: {}", family == AF_UNIX ? "AF_UNIX" : ip, why);
}

void set_option(int socket, int level, int option, int value) {
  if (setsockopt(socket, level, option, &value, sizeof value) != 0) fail_errno("setsockopt");
}

SocketAddress source_for(const SocketAddress& remote) try {
  const Fd socket = open_socket(remote.family(), SOCK_DGRAM);
  if (connect(socket.get(), remote.raw(), remote.raw_size()) != 0) return {};
  return SocketAddress::local_end(socket.get()).with_port(0);
} catch (const Error&) {
  return {};
}

Fd dial_tcp(const SocketAddress& remote, const SocketAddress& source) {
  Fd socket = open_socket(remote.family(), SOCK_STREAM);
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  if (source.family() != AF_UNSPEC) {
    set_option(socket.get(), IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);  // or each dial would use a port up for all peers
    if (bind(socket.get(), source.raw(), source.raw_size()) != 0) fail(Errc::unreachable, "{}", errno_text(errno));
  }
  if (connect(socket.get(), remote.raw(), remote.raw_size()) != 0 && errno != EINPROGRESS) {
    const int error = errno;
    if ((error == ENETUNREACH || error == EADDRNOTAVAIL) && lacks_source_for(remote)) {
      fail(Errc::unreachable, "this host has no IPv{} address to reach it from", remote.family() == AF_INET ? 4 : 6);
    }
    std::string_view hint;
    if (error == EADDRNOTAVAIL) hint = " (no local address is ready, or every local port is in use)";
    if (error == EPERM || error == EACCES) hint = " (a rule of this host forbids it)";
    fail(Errc::unreachable, "{}{}", errno_text(error), hint);
  }
  return socket;
}

Fd dial_unix(std::string_view name) {
  Fd socket = open_socket(AF_UNIX, SOCK_STREAM);
  if (with_unix_name(socket.get(), name, connect) != 0) {
    fail(errno == EAGAIN ? Errc::would_block : Errc::unreachable, "{}",
         errno == ECONNREFUSED ? "it does not listen on this host, in this network namespace" : errno_text(errno));
  }
  return socket;
}

Fd bind_tcp(const SocketAddress& local, bool also_ipv4) {
  Fd socket = open_socket(local.family(), SOCK_STREAM);
  set_option(socket.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1);  // accepted sockets inherit it
  if (local.family() == AF_INET6) set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, also_ipv4 ? 0 : 1);
  if (bind(socket.get(), local.raw(), local.raw_size()) != 0) fail_to_listen(local);
  return socket;
}

Fd listen_tcp(const SocketAddress& local, bool also_ipv4) {
  Fd socket = bind_tcp(local, also_ipv4);
  if (listen(socket.get(), SOMAXCONN) != 0) fail_to_listen(local);
  return socket;
}

Fd claim_unix_name(std::string_view name) {
  Fd socket([] { return ::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); });
  return socket && with_unix_name(socket.get(), name, bind) == 0 ? std::move(socket) : Fd();
}

Fd listen_unix(std::string_view name) {
  Fd socket = open_socket(AF_UNIX, SOCK_STREAM);
  if (with_unix_name(socket.get(), name, bind) != 0 || listen(socket.get(), SOMAXCONN) != 0) {
    fail_errno("listening on a Unix socket");
  }
  return socket;
}

bool same_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

ssize_t send_with_fds(int socket, ConstSpan bytes, std::span<const int> fds) {
  iovec piece{const_cast<std::byte*>(bytes.data()), bytes.size()};
  Control control{};
  msghdr message{};
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  if (fds.size() > max_fds) fail(Errc::too_large, "{} descriptors in one message", fds.size());
  if (!fds.empty()) {
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    control[0] = {.cmsg_len = CMSG_LEN(fds.size_bytes()), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(&control[1], fds.data(), fds.size_bytes());
  }
  return sendmsg(socket, &message, MSG_NOSIGNAL);
}

ssize_t receive_with_fds(int socket, Span bytes, std::vector<Fd>& fds) {
  iovec piece{bytes.data(), bytes.size()};
  Control control{};
  msghdr message{};
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = CMSG_SPACE(max_fds * sizeof(int));
  const ssize_t got = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
  if (got <= 0) return got;
  if (message.msg_controllen != 0 && control[0].cmsg_level == SOL_SOCKET && control[0].cmsg_type == SCM_RIGHTS) {
    const auto* const numbers = reinterpret_cast<const std::byte*>(&control[1]);
    // All have an owner before `fds` grows, which may fail.
    std::array<Fd, max_fds> received;
    const std::size_t count = (control[0].cmsg_len - CMSG_LEN(0)) / sizeof(int);
    const auto number = [numbers](std::size_t i) { return load<int>(numbers + (i * sizeof(int))); };
    for (std::size_t i = 0; i < count; ++i) {
      try {
        received[i] = Fd([&] { return number(i); });
      } catch (const std::bad_alloc&) {
        for (std::size_t rest = i + 1; rest < count; ++rest) close(number(rest));
        throw;
      }
    }
    std::ranges::move(std::span(received).first(count), std::back_inserter(fds));
  }
  if ((message.msg_flags & MSG_CTRUNC) == 0) return got;
  errno = EMFILE;
  return -1;
}

}  // namespace weft
