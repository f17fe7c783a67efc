// The calls that write to a socket, or have the kernel move bytes to or from one.
#include <cstring>

#include "sockets/calls/wrap.hpp"
#include "sockets/descriptors.hpp"
#include "sockets/epoll_set.hpp"
#include "sockets/transfer.hpp"

namespace weft::sockets::wrap {
namespace {

// A flag that send() does not have, and that therefore keeps a write from the ring.
constexpr int kernel_only = MSG_WAITFORONE;

template <class Own>
ssize_t transmit_or(int fd, const iovec* pieces, std::size_t count, int flags, const Own& own) {
  if (table.at(fd).kind() != Kind::connection) return own();
  pthread_testcancel();
  const Ref<Connection> connection = table.find<Connection>(fd);
  return connection ? transmit(*connection, fd, Cursor(pieces, count), flags, own) : own();
}

void give_up_passed_descriptors(const msghdr& message) {
  if (message.msg_control == nullptr || table.end() == 0) return;
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(const_cast<msghdr*>(&message), header)) {
    const std::size_t room =
        message.msg_controllen - (reinterpret_cast<char*>(header) - static_cast<char*>(message.msg_control));
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS || header->cmsg_len > room) continue;
    for (std::size_t at = 0; CMSG_LEN(at + sizeof(int)) <= header->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(header) + at, sizeof fd);
      if (const Ref<Connection> connection = table.find<Connection>(fd)) connection->abandon(fd, Reason::passed);
      if (const Ref<EpollSet> set = table.find<EpollSet>(fd)) EpollSet::expose(set, fd);
    }
  }
}

template <class Own>
ssize_t move_by_kernel(int from, int to, std::size_t size, bool may_block, const Own& own) {
  if (const Ref<Connection> source = table.find<Connection>(from)) {
    return receive_into_pipe(*source, from, to, size, may_block, own);
  }
  const Ref<Connection> target = table.find<Connection>(to);
  if (!target) return own();
  target->count_call(to);
  return transmit_by_kernel(*target, size, own);
}

void give_up_for(const aiocb* request, bool reads) {
  const Ref<Connection> connection =
      request != nullptr ? table.find<Connection>(request->aio_fildes) : Ref<Connection>();
  if (connection && reads) connection->abandon(request->aio_fildes, Reason::kernel_io);
  if (connection) connection->pin(outgoing, Reason::kernel_io);
}

}  // namespace

WEFT_WRAPPER(ssize_t, write, (int fd, const void* bytes, std::size_t size)) {
  const iovec piece{const_cast<void*>(bytes), size};
  return transmit_or(fd, &piece, 1, 0, [&] { return real::write(fd, bytes, size); });
}

WEFT_WRAPPER(ssize_t, writev, (int fd, const iovec* pieces, int count)) {
  return transmit_or(fd, pieces, count, 0, [&] { return real::writev(fd, pieces, count); });
}

WEFT_WRAPPER(ssize_t, pwritev2, (int fd, const iovec* pieces, int count, off_t offset, int flags)) {
  const auto own = [&] { return real::pwritev2(fd, pieces, count, offset, flags); };
  const int as_send = flags == RWF_NOWAIT ? MSG_DONTWAIT : flags != 0 ? kernel_only : 0;
  return offset == -1 ? transmit_or(fd, pieces, count, as_send, own) : own();
}
WEFT_TWIN(pwritev64v2, pwritev2);

WEFT_WRAPPER(ssize_t, send, (int fd, const void* bytes, std::size_t size, int flags)) {
  const iovec piece{const_cast<void*>(bytes), size};
  return transmit_or(fd, &piece, 1, flags, [&] { return real::send(fd, bytes, size, flags); });
}

// A connected TCP socket ignores the address.
WEFT_WRAPPER(ssize_t, sendto,
             (int fd, const void* bytes, std::size_t size, int flags, const sockaddr* to, socklen_t length)) {
  const iovec piece{const_cast<void*>(bytes), size};
  return transmit_or(fd, &piece, 1, flags, [&] { return real::sendto(fd, bytes, size, flags, to, length); });
}

WEFT_WRAPPER(ssize_t, sendmsg, (int fd, const msghdr* message, int flags)) {
  const auto own = [&] { return real::sendmsg(fd, message, flags); };
  if (message == nullptr) return own();
  if (table.at(fd).kind() != Kind::connection) give_up_passed_descriptors(*message);
  return transmit_or(fd, message->msg_iov, message->msg_iovlen,
                     flags | (message->msg_controllen != 0 ? kernel_only : 0), own);
}

WEFT_WRAPPER(int, sendmmsg, (int fd, mmsghdr* messages, unsigned count, int flags)) {
  const std::span all(messages, messages != nullptr ? std::min<unsigned>(count, IOV_MAX) : 0);
  if (all.empty() || table.at(fd).kind() != Kind::connection) {
    for (const mmsghdr& message : all) give_up_passed_descriptors(message.msg_hdr);
    return real::sendmmsg(fd, messages, count, flags);
  }
  int done = 0;
  for (mmsghdr& message : all) {
    const ssize_t size = wrap::sendmsg(fd, &message.msg_hdr, flags);
    if (size < 0) return done != 0 ? done : -1;
    message.msg_len = static_cast<unsigned>(size);
    ++done;
    if (message.msg_len < Cursor(message.msg_hdr.msg_iov, message.msg_hdr.msg_iovlen).left()) break;
  }
  return done;
}

WEFT_WRAPPER(ssize_t, sendfile, (int to, int from, off_t* offset, std::size_t size)) {
  return move_by_kernel(from, to, size, true, [&] { return real::sendfile(to, from, offset, size); });
}
WEFT_TWIN(sendfile64, sendfile);

WEFT_WRAPPER(ssize_t, splice,
             (int from, off64_t* from_offset, int to, off64_t* to_offset, std::size_t size, unsigned flags)) {
  const auto own = [&] { return real::splice(from, from_offset, to, to_offset, size, flags); };
  return move_by_kernel(from, to, size, (flags & SPLICE_F_NONBLOCK) == 0, own);
}

WEFT_WRAPPER(int, aio_read, (aiocb * request)) {
  give_up_for(request, true);
  return real::aio_read(request);
}
WEFT_TWIN(aio_read64, aio_read);

WEFT_WRAPPER(int, aio_write, (aiocb * request)) {
  give_up_for(request, false);
  return real::aio_write(request);
}
WEFT_TWIN(aio_write64, aio_write);

WEFT_WRAPPER(int, lio_listio, (int mode, aiocb* const* requests, int count, sigevent* event)) {
  for (const aiocb* const request : std::span(requests, std::max(count, 0))) {
    give_up_for(request, request != nullptr && request->aio_lio_opcode == LIO_READ);
  }
  return real::lio_listio(mode, requests, count, event);
}
WEFT_TWIN(lio_listio64, lio_listio);

}  // namespace weft::sockets::wrap
