// TCP connections over loopback, made with nothing but libc.
#pragma once

#include <arpa/inet.h>
#include <linux/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace weft::test {

// Ends the process if a call that only sets the scene has failed.
template <class Result>
Result must(Result result, const char* call) {
  if (result >= 0) return result;
  std::perror(call);
  std::abort();
}

inline void set_option(int fd, int level, int option, int value) {
  must(setsockopt(fd, level, option, &value, sizeof value), "setsockopt");
}

// In `mixed`, an IPv4 socket is connected to an IPv6 one.
enum class Family : std::uint8_t { ipv4, ipv6, mixed };

// The connecting end, and the accepted one.
inline std::array<int, 2> connected_pair(Family family = Family::ipv4) {
  sockaddr_in v4{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_addr = in6addr_loopback};
  if (family == Family::mixed) inet_pton(AF_INET6, "::ffff:127.0.0.1", &v6.sin6_addr);
  const auto address = [&](bool is_v4) {
    return is_v4 ? reinterpret_cast<sockaddr*>(&v4) : reinterpret_cast<sockaddr*>(&v6);
  };
  const bool listens_on_v4 = family == Family::ipv4;
  const bool dials_v4 = family != Family::ipv6;
  socklen_t size = listens_on_v4 ? sizeof v4 : sizeof v6;
  const int listener = must(socket(listens_on_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  must(bind(listener, address(listens_on_v4), size), "bind");
  must(listen(listener, 1), "listen");
  must(getsockname(listener, address(listens_on_v4), &size), "getsockname");
  if (family == Family::mixed) v4.sin_port = v6.sin6_port;

  const int near = must(socket(dials_v4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  must(connect(near, address(dials_v4), dials_v4 ? sizeof v4 : sizeof v6), "connect");
  const int far = must(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC), "accept4");
  close(listener);
  return {near, far};
}

// The kernel's own account, which leaves out what a ring has carried.
inline tcp_info kernel_info(int fd) {
  tcp_info info{};
  socklen_t size = sizeof info;
  must(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size), "TCP_INFO");
  return info;
}

// Calls sendmsg() or recvmsg() with one byte and one descriptor, and returns the descriptor that is then in the
// message.
template <class Call>
int with_descriptor(int socket, int fd, Call call) {
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof fd)> control{};
  auto* const header = reinterpret_cast<cmsghdr*>(control.data());
  *header = {CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
  char byte = 0;
  iovec piece{&byte, 1};
  msghdr message{.msg_iov = &piece, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
  must(call(socket, &message, MSG_CMSG_CLOEXEC), "passing a descriptor");
  std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
  return fd;
}

// Sends `fd` to this same process in a message, and returns what arrives.
inline int pass_in_message(int fd) {
  std::array<int, 2> ends{};
  must(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "socketpair");
  with_descriptor(ends[0], fd, sendmsg);
  fd = with_descriptor(ends[1], -1, recvmsg);
  for (const int end : ends) close(end);
  return fd;
}

}  // namespace weft::test
