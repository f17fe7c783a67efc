// Implements Line.
#include "adapter/verbs/line.hpp"

#include <sys/prctl.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "adapter/devices.hpp"

namespace weft::test::adapter {
namespace {

[[noreturn]] void lost_fabric() {
  std::perror("adapter model: the fabric cannot be reached");
  std::abort();
}

}  // namespace

bool Line::open() {
  socket_ = Descriptor(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
  if (!socket_) return false;
  const sockaddr_un address = fabric_socket(model::fabric_directory());
  const auto* const name = reinterpret_cast<const sockaddr*>(&address);
  if (TEMP_FAILURE_RETRY(connect(socket_.get(), name, sizeof address)) != 0) lost_fabric();
  // Under Yama, the fabric needs leave to reach this process's memory.
  ucred fabric{};
  socklen_t size = sizeof fabric;
  getsockopt(socket_.get(), SOL_SOCKET, SO_PEERCRED, &fabric, &size);
  prctl(PR_SET_PTRACER, fabric.pid);
  return true;
}

void Line::write(Kind kind, std::span<const std::byte> records, int passed) const {
  std::array<iovec, 2> parts{{{&kind, sizeof kind}, {const_cast<std::byte*>(records.data()), records.size()}}};
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof passed)> control{};
  if (passed >= 0) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    cmsghdr* const header = CMSG_FIRSTHDR(&message);
    *header = {.cmsg_len = CMSG_LEN(sizeof passed), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(CMSG_DATA(header), &passed, sizeof passed);
  }
  if (TEMP_FAILURE_RETRY(sendmsg(socket_.get(), &message, MSG_NOSIGNAL)) < 0) lost_fabric();
}

int Line::answer() const {
  int value = 0;
  if (TEMP_FAILURE_RETRY(recv(socket_.get(), &value, sizeof value, 0)) != sizeof value) lost_fabric();
  return value;
}

}  // namespace weft::test::adapter
