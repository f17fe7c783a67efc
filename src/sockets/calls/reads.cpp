// The calls that read from a socket.
#include "sockets/calls/wrap.hpp"
#include "sockets/descriptors.hpp"
#include "sockets/transfer.hpp"
#include "sockets/wait.hpp"

namespace weft::sockets::wrap {
namespace {

template <class Own>
ssize_t receive_or(int fd, const iovec* pieces, std::size_t count, int flags, const Own& own) {
  if (table.at(fd).kind() != Kind::connection) return own();
  pthread_testcancel();
  const Ref<Connection> connection = table.find<Connection>(fd);
  return connection ? receive(*connection, fd, Cursor(pieces, count), flags, own) : own();
}

// The same, for a call with further results. Unless the kernel has filled those in, `fill` does.
template <class Own, class Fill>
ssize_t receive_or(int fd, const iovec* pieces, std::size_t count, int flags, const Own& own, const Fill& fill) {
  bool is_filled = false;
  const ssize_t result = receive_or(fd, pieces, count, flags, [&] {
    is_filled = true;
    return own();
  });
  if (result >= 0 && !is_filled) fill();
  return result;
}

}  // namespace

WEFT_WRAPPER(ssize_t, read, (int fd, void* bytes, std::size_t size)) {
  const iovec piece{bytes, size};
  return receive_or(fd, &piece, 1, 0, [&] { return real::read(fd, bytes, size); });
}

WEFT_WRAPPER(ssize_t, readv, (int fd, const iovec* pieces, int count)) {
  return receive_or(fd, pieces, count, 0, [&] { return real::readv(fd, pieces, count); });
}

WEFT_WRAPPER(ssize_t, preadv2, (int fd, const iovec* pieces, int count, off_t offset, int flags)) {
  const auto own = [&] { return real::preadv2(fd, pieces, count, offset, flags); };
  return offset == -1 ? receive_or(fd, pieces, count, (flags & RWF_NOWAIT) != 0 ? MSG_DONTWAIT : 0, own) : own();
}
WEFT_TWIN(preadv64v2, preadv2);

WEFT_WRAPPER(ssize_t, recv, (int fd, void* bytes, std::size_t size, int flags)) {
  const iovec piece{bytes, size};
  return receive_or(fd, &piece, 1, flags, [&] { return real::recv(fd, bytes, size, flags); });
}

WEFT_WRAPPER(ssize_t, recvfrom, (int fd, void* bytes, std::size_t size, int flags, sockaddr* from, socklen_t* length)) {
  const iovec piece{bytes, size};
  const auto own = [&] { return real::recvfrom(fd, bytes, size, flags, from, length); };
  return receive_or(fd, &piece, 1, flags, own, [&] {
    if (from != nullptr && length != nullptr) *length = 0;
  });
}

WEFT_WRAPPER(ssize_t, recvmsg, (int fd, msghdr* message, int flags)) {
  const auto own = [&] { return real::recvmsg(fd, message, flags); };
  if (message == nullptr || table.at(fd).kind() != Kind::connection) return own();
  return receive_or(fd, message->msg_iov, message->msg_iovlen, flags, own, [&] {
    if (message->msg_name != nullptr) message->msg_namelen = 0;
    message->msg_controllen = 0;
    message->msg_flags = flags & MSG_CMSG_CLOEXEC;
  });
}

WEFT_WRAPPER(int, recvmmsg, (int fd, mmsghdr* messages, unsigned count, int flags, timespec* timeout)) {
  if (table.at(fd).kind() != Kind::connection || messages == nullptr || !is_valid(timeout)) {
    return real::recvmmsg(fd, messages, count, flags, timeout);
  }
  // Like the kernel, this looks at the time only after each message.
  const Deadline deadline(limit_of(timeout));
  unsigned done = 0;
  while (done < std::min<unsigned>(count, IOV_MAX)) {
    const int hurry = done != 0 && (flags & MSG_WAITFORONE) != 0 ? MSG_DONTWAIT : 0;
    const ssize_t size = wrap::recvmsg(fd, &messages[done].msg_hdr, (flags & ~MSG_WAITFORONE) | hurry);
    if (size < 0 && done == 0) return -1;
    if (size < 0) break;
    messages[done++].msg_len = static_cast<unsigned>(size);
    if (timeout != nullptr) *timeout = to_timespec(*deadline.left());
    if (deadline.has_passed()) break;
  }
  return static_cast<int>(done);
}

WEFT_WRAPPER(ssize_t, __read_chk, (int fd, void* bytes, std::size_t size, std::size_t room)) {
  check_room(size, room);
  return read(fd, bytes, size);
}

WEFT_WRAPPER(ssize_t, __recv_chk, (int fd, void* bytes, std::size_t size, std::size_t room, int flags)) {
  check_room(size, room);
  return recv(fd, bytes, size, flags);
}

WEFT_WRAPPER(ssize_t, __recvfrom_chk,
             (int fd, void* bytes, std::size_t size, std::size_t room, int flags, sockaddr* from, socklen_t* length)) {
  check_room(size, room);
  return wrap::recvfrom(fd, bytes, size, flags, from, length);
}

}  // namespace weft::sockets::wrap
