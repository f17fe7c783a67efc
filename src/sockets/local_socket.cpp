#include "sockets/local_socket.hpp"

#include <sys/un.h>

#include <array>
#include <cstring>

#include "sockets/tcp.hpp"

namespace weft::sockets::local {
namespace {

PlainFd named_socket(long call, const char* name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const std::size_t length = strnlen(name, sizeof address.sun_path - 1);
  std::memcpy(&address.sun_path[1], name, length);
  PlainFd socket(sys(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) return socket;
  const long result = sys(call, socket.get(), &address, offsetof(sockaddr_un, sun_path) + 1 + length);
  return result == 0 ? std::move(socket) : PlainFd(result);
}

class Envelope {
 public:
  explicit Envelope(std::span<const std::byte> bytes)
      : piece_(bytes.empty() ? iovec{&filler_, 1} : iovec{const_cast<std::byte*>(bytes.data()), bytes.size()}) {}
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;
  ~Envelope() = default;

  msghdr& message() { return message_; }
  cmsghdr& rights() { return *reinterpret_cast<cmsghdr*>(control_.data()); }

 private:
  char filler_ = 0;
  iovec piece_;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  // Without the padding there is no room for a second descriptor.
  msghdr message_{
      .msg_iov = &piece_, .msg_iovlen = 1, .msg_control = &control_, .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

PlainFd listen(const char* name) {
  PlainFd socket = named_socket(SYS_bind, name);
  if (socket) sys(SYS_listen, socket.get(), SOMAXCONN);
  return socket;
}

PlainFd dial(const char* name) { return named_socket(SYS_connect, name); }

PlainFd accept(int listener) {
  return PlainFd(sys(SYS_accept4, listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

std::optional<uid_t> peer_user(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (sys(SYS_getsockopt, socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer.uid;
}

bool give(int socket, int fd, std::span<const std::byte> bytes) {
  Envelope envelope(bytes);
  envelope.rights() = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(&envelope.rights()), &fd, sizeof fd);
  if (fd < 0) envelope.message().msg_controllen = 0;
  return sys(SYS_sendmsg, socket, &envelope.message(), MSG_NOSIGNAL) > 0;
}

Received take(int socket, std::span<std::byte> bytes) {
  Envelope envelope(bytes);
  const long size = sys(SYS_recvmsg, socket, &envelope.message(), MSG_CMSG_CLOEXEC);
  if (size < 0 || envelope.rights().cmsg_type != SCM_RIGHTS) return {size, PlainFd()};
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(&envelope.rights()), sizeof fd);
  // It may be a socket that lingers, whose closing would wait for as long as its sender likes.
  tcp::reset_at_close(fd);
  return {size, PlainFd(fd)};
}

}  // namespace weft::sockets::local
