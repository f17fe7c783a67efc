// The calls that make, copy, change and close descriptors.
#include <linux/sockios.h>

#include "sockets/calls/wrap.hpp"
#include "sockets/descriptors.hpp"
#include "sockets/options.hpp"

namespace weft::sockets::wrap {
namespace {

void hurry(int fd) {
  if (options.upgrade_after != 0) return;
  if (const Ref<Connection> connection = table.find<Connection>(fd)) connection->hurry(fd);
}

int track_accepted(int fd) {
  if (fd < 0 || process::is_passive() || !tcp::is_tcp(fd)) return fd;
  hurry(track_connection(fd, true));
  return fd;
}

// Runs `act(rings)` if `fd` has rings. Otherwise, whatever has changed is seen when it gets them.
template <class Act>
void with_rings(int fd, Act act) {
  const Ref<Connection> connection = table.find<Connection>(fd);
  if (!connection) return;
  const process::Lock lock;
  if (Rings* const rings = connection->rings()) act(*rings);
}

void note_flags(int fd, bool nonblocking) {
  with_rings(fd, [&](Rings& rings) { rings.ledger().nonblocking = nonblocking; });
}

void leave_to_kernel(int fd) {
  with_rings(fd, [&](Rings& rings) { rings.pin(both_ways, Reason::option); });
}

std::size_t bytes_in_ring(int fd) {
  const Ref<Connection> connection = table.find<Connection>(fd);
  if (!connection || connection->rings() == nullptr) return 0;
  const Inbound ring = connection->rings()->in();
  const Inbound::Unread unread = ring.unread();
  ring.promise(unread);
  return unread.size;
}

}  // namespace

WEFT_WRAPPER(int, socket, (int family, int type, int protocol)) {
  const int fd = real::socket(family, type, protocol);
  const bool is_tcp = (family == AF_INET || family == AF_INET6) &&
                      (type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK)) == SOCK_STREAM &&
                      (protocol == 0 || protocol == IPPROTO_TCP);
  return is_tcp ? track_connection(fd, false) : fd;
}

WEFT_WRAPPER(int, connect, (int fd, const sockaddr* address, socklen_t length)) {
  const int result = real::connect(fd, address, length);
  if (table.at(fd).kind() != Kind::connection || (result != 0 && errno != EINPROGRESS)) return result;
  if (address->sa_family == AF_UNSPEC) {
    // That has dissolved the connection, and dropped its bytes.
    if (const Ref<Connection> connection = table.find<Connection>(fd)) connection->pin(both_ways, Reason::option);
    with_rings(fd, [](Rings& rings) { rings.discard(); });
  }
  hurry(fd);
  return result;
}

WEFT_WRAPPER(int, accept, (int fd, sockaddr* address, socklen_t* length)) {
  return track_accepted(real::accept(fd, address, length));
}

WEFT_WRAPPER(int, accept4, (int fd, sockaddr* address, socklen_t* length, int flags)) {
  return track_accepted(real::accept4(fd, address, length, flags));
}

WEFT_WRAPPER(int, shutdown, (int fd, int how)) {
  static_assert(SHUT_RD + 1 == incoming && SHUT_WR + 1 == outgoing && SHUT_RDWR + 1 == both_ways);
  if (const Ref<Connection> connection = table.find<Connection>(fd); connection && how >= SHUT_RD && how <= SHUT_RDWR) {
    connection->end(static_cast<Directions>(how + 1));
  }
  return real::shutdown(fd, how);
}

WEFT_WRAPPER(int, setsockopt, (int fd, int level, int option, const void* value, socklen_t length)) {
  const int result = real::setsockopt(fd, level, option, value, length);
  if (result == 0 && tcp::may_need_kernel(level, option)) {
    with_rings(fd, [&](Rings& rings) {
      if (process::is_passive() || tcp::needs_kernel(fd)) rings.pin(both_ways, Reason::option);
    });
  }
  return result;
}

WEFT_WRAPPER(int, sockatmark, (int fd)) { return bytes_in_ring(fd) != 0 ? 0 : real::sockatmark(fd); }

WEFT_WRAPPER(int, ioctl, (int fd, unsigned long request, ...)) {
  va_list arguments;
  va_start(arguments, request);
  int* const value = va_arg(arguments, int*);
  va_end(arguments);
  const int result = real::ioctl(fd, request, value);
  if (result != 0 || table.at(fd).kind() != Kind::connection) return result;
  if (request == SIOCINQ) *value += static_cast<int>(bytes_in_ring(fd));
  if (request == SIOCATMARK && bytes_in_ring(fd) != 0) *value = 0;
  if (request == FIONBIO) note_flags(fd, *value != 0);
  if (request == FIOASYNC && *value != 0) leave_to_kernel(fd);
  return result;
}

WEFT_WRAPPER(int, fcntl, (int fd, int command, ...)) {
  va_list arguments;
  va_start(arguments, command);
  const long value = va_arg(arguments, long);
  va_end(arguments);
  if (is_hidden(fd)) return fail_with(EBADF);
  const int result = real::fcntl(fd, command, value);
  if (command == F_DUPFD || command == F_DUPFD_CLOEXEC) return track_copy(fd, result);
  if (command != F_SETFL || result != 0) return result;
  note_flags(fd, (value & O_NONBLOCK) != 0);
  if ((value & O_ASYNC) != 0) leave_to_kernel(fd);
  return result;
}
WEFT_TWIN(fcntl64, fcntl);

WEFT_WRAPPER(int, close, (int fd)) {
  if (is_hidden(fd)) return fail_with(EBADF);
  if (table.at(fd).kind() != Kind::other) {
    // A cancellation would leave it open.
    pthread_testcancel();
    forget_descriptor(fd);
  }
  return real::close(fd);
}

WEFT_WRAPPER(int, close_range, (unsigned first, unsigned last, int flags)) {
  return close_descriptors(first, last, flags,
                           [](unsigned from, unsigned to, int with) { return real::close_range(from, to, with); });
}

WEFT_WRAPPER(void, closefrom, (int first)) {
  const KeepErrno keep;
  first = std::max(first, 0);
  if (close_range(first, ~0U, 0) == 0) return;
  for (; first < table.end(); ++first) close(first);
  real::closefrom(first);
}

WEFT_WRAPPER(int, dup, (int fd)) { return is_hidden(fd) ? fail_with(EBADF) : track_copy(fd, real::dup(fd)); }

WEFT_WRAPPER(int, dup2, (int fd, int copy)) {
  return replace_descriptor(fd, copy, 0, [](int from, int to, int /*flags*/) { return real::dup2(from, to); });
}

WEFT_WRAPPER(int, dup3, (int fd, int copy, int flags)) {
  return replace_descriptor(fd, copy, flags, [](int from, int to, int with) { return real::dup3(from, to, with); });
}

}  // namespace weft::sockets::wrap
