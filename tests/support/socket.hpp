// A plain blocking socket, for playing a stranger at the test's own listener.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include "support/pair.hpp"

namespace weft::test {

class Socket {
 public:
  explicit Socket(int fd) : fd_(checked(fd, "socket")) {}
  // Connects to that port of loopback.
  explicit Socket(std::uint16_t port, int type = SOCK_STREAM) : Socket(socket(AF_INET, type | SOCK_CLOEXEC, 0)) {
    const sockaddr_in address = loopback(port);
    checked(connect(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address), "connect");
    const int on = 1;
    if (type == SOCK_STREAM) setsockopt(fd_, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(fd_); }

  static sockaddr_in loopback(std::uint16_t port) { return {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}}; }
  int fd() const { return fd_; }
  void write(Bytes bytes) const { send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL); }
  // Empty at the end.
  std::string read(int flags = 0) const {
    std::string bytes(128 * kib, 0);
    bytes.resize(std::max<ssize_t>(0, recv(fd_, bytes.data(), bytes.size(), flags)));
    return bytes;
  }
  void wait_to_be_dropped() const {
    while (!read().empty()) continue;
  }

 private:
  int fd_;
};

}  // namespace weft::test
