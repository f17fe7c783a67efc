#include "sockets/transfer.hpp"

#include <sys/stat.h>

#include "sockets/epoll_set.hpp"
#include "sockets/spin.hpp"

namespace weft::sockets {
namespace {

std::size_t bytes_of(ssize_t result) { return static_cast<std::size_t>(std::max<ssize_t>(result, 0)); }

// Lets the kernel go on from where the ring has stopped. Returns what its last call did.
template <class Call>
ssize_t continue_in_kernel(Cursor& rest, int flags, Call call) {
  for (;;) {
    std::array<iovec, 64> room;
    const std::span<iovec> pieces = rest.describe(room);
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    const std::size_t asked = Cursor(pieces.data(), pieces.size()).left();
    const ssize_t result = call(&message, flags);
    rest.skip(bytes_of(result));
    if (bytes_of(result) < asked || rest.left() == 0 || (flags & MSG_PEEK) != 0) return result;
  }
}

// One read on a connection that has rings.
class Reading {
 public:
  Reading(Connection& connection, int fd, Cursor into, int flags)
      : connection_(connection), rings_(connection.its_rings()), fd_(fd), flags_(flags), start_(into), into_(into) {}

  ssize_t run(OwnCall own, const Interruption& interruption) {
    Spin spin(Spin::For::input, interruption);
    for (;;) {
      take();
      if (is_full()) return done();
      if (rings_.expects_tcp(fd_)) break;
      if (is_content()) return done();
      if (into_.left() == 0 || process::is_passive() || !connection_.invite(fd_)) break;
      if (!may_block()) {
        // Only the kernel knows of the stream's end.
        if (tcp::events(fd_, POLLIN) != 0) break;
        return fail_with(EAGAIN);
      }
      if (!spin.again()) break;
    }
    const Hold hold = connection_.hold();
    take();
    const std::size_t by_ring = into_.done();
    const ssize_t result = finish(own, interruption);
    connection_.release(hold, peeks() || result < 0 ? 0 : result - by_ring);
    return result;
  }

 private:
  bool peeks() const { return (flags_ & MSG_PEEK) != 0; }
  bool may_block() const { return (flags_ & MSG_DONTWAIT) == 0 && !rings_.ledger().nonblocking; }
  bool wants_all() const { return (flags_ & MSG_WAITALL) != 0 && may_block(); }
  bool is_content() const { return into_.done() != 0 && !wants_all(); }
  bool is_full() const { return into_.left() == 0 && (into_.done() != 0 || rings_.in().unread().size != 0); }
  ssize_t done() const { return static_cast<ssize_t>(into_.done()); }

  void take() {
    if (peeks()) into_ = start_;
    using Take = Inbound::Take;
    rings_.in().take(into_, peeks() ? Take::peek : (flags_ & MSG_TRUNC) != 0 ? Take::discard : Take::read);
  }

  // The gate is shut, and the ring is empty unless the buffers are full or this is a peek.
  ssize_t finish(OwnCall own, const Interruption& interruption) {
    if (rings_.in().health() == Inbound::Health::corrupt) rings_.reset(fd_, Reason::corrupt);
    if (is_full()) return done();
    // The descriptor may be another file's by now.
    if (connection_.is_closed()) return done() != 0 ? done() : fail_with(EBADF);
    const bool is_interrupted = may_block() && interruption.happened() && !rings_.expects_tcp(fd_);
    if (done() != 0) return is_interrupted ? done() : go_on();
    if (is_interrupted && interruption.ends_transfer(fd_, SO_RCVTIMEO)) return fail_with(EINTR);

    const ssize_t result = own();
    if (result < 0) rings_.note_failure(errno);
    if (result != 0 || into_.left() == 0) return result;
    const int error = rings_.explain_end();
    return error != 0 ? fail_with(error) : 0;
  }

  // Programs take a short read to mean that nothing is left, so it must go on into TCP, but never past an urgent mark.
  ssize_t go_on() {
    const KeepErrno keep;
    // A sandbox may allow no other call than the program's own.
    const bool is_plain_read = process::is_passive() && flags_ == 0;
    if (is_plain_read ? may_block() : tcp::is_at_urgent_mark(fd_)) return done();
    const auto call = [&](msghdr* message, int flags) {
      return is_plain_read ? real::read(fd_, message->msg_iov->iov_base, message->msg_iov->iov_len)
                           : real::recvmsg(fd_, message, flags);
    };
    if (continue_in_kernel(into_, flags_ | (wants_all() ? 0 : MSG_DONTWAIT), call) < 0) rings_.keep_failure(errno);
    return done();
  }

  Connection& connection_;
  Rings& rings_;
  int fd_;
  int flags_;
  Cursor start_;
  Cursor into_;
};

// The rest of a write, after the ring has taken some or a signal has cut a spin short.
ssize_t finish_write(Rings& rings, int fd, Cursor& from, int flags) {
  const KeepErrno keep;
  const std::size_t size = from.left();
  rings.count_written(size);
  // A write that has moved bytes raises no SIGPIPE.
  const ssize_t last = continue_in_kernel(from, flags | MSG_NOSIGNAL,
                                          [&](msghdr* message, int with) { return real::sendmsg(fd, message, with); });
  rings.uncount_written(from.left());
  if (last < 0) rings.keep_failure(errno);
  return static_cast<ssize_t>(from.done());
}

void after_read(Connection& connection, int fd, bool used_ring) {
  const Rings& rings = connection.its_rings();
  if (!used_ring) connection.mind_requests();
  // On a crowded host, watches stay cold. But a read from the ring may have to silence a bell.
  if (!used_ring && !process::is_passive() && is_crowded()) return;
  EpollSet::notice_read(connection);
  if (!rings.in().gate().is_open() && !connection.is_closed() && !rings.expects_tcp(fd)) connection.invite(fd);
}

}  // namespace

ssize_t receive(Connection& connection, int fd, Cursor into, int flags, OwnCall own) {
  const Interruption interruption;
  connection.count_call(fd);
  if (connection.is_dormant() || into.is_refused() || (flags & (MSG_OOB | MSG_ERRQUEUE)) != 0) return own();
  if (into.has_null() && (flags & MSG_TRUNC) == 0) {
    connection.pin(incoming, Reason::option);
    if (connection.rings() != nullptr && connection.its_rings().in().has_input()) return fail_with(EFAULT);
  }
  if (connection.rings() == nullptr) {
    const Hold hold = connection.hold();
    if (hold == Hold::early) {
      const ssize_t result = own();
      connection.release(hold, (flags & MSG_PEEK) != 0 ? 0 : bytes_of(result));
      return result;
    }
    connection.release(hold);
  }
  const std::atomic<std::uint64_t>& head = connection.its_rings().ledger().in.head;
  const std::uint64_t head_before = head;
  const ssize_t result = Reading(connection, fd, into, flags).run(own, interruption);
  connection.note_read(result < 0 && errno == EAGAIN);
  after_read(connection, fd, head != head_before);
  return result;
}

ssize_t transmit(Connection& connection, int fd, Cursor from, int flags, OwnCall own) {
  constexpr int ring_flags = MSG_DONTWAIT | MSG_NOSIGNAL | MSG_MORE;
  const Interruption interruption;
  connection.count_call(fd, from.left());
  if ((flags & MSG_OOB) != 0) connection.pin(outgoing, Reason::urgent);
  Rings* const rings = connection.rings();
  if (rings != nullptr && (flags & ~ring_flags) == 0 && from.left() != 0 && !from.has_null()) {
    rings->write(fd, from, interruption);
    // If another thread has closed the socket meanwhile, the descriptor may be another file's.
    if (from.left() == 0 || connection.is_closed())
      return from.done() != 0 ? static_cast<ssize_t>(from.done()) : fail_with(EBADF);
    // Nobody knows whether the last piece has arrived, so it must not go again, even if the kernel refused the reset.
    if (rings->in().health() == Inbound::Health::discarded && rings->is_relayed()) {
      return from.done() != 0 ? static_cast<ssize_t>(from.done()) : fail_with(ECONNRESET);
    }
    // A handler that has run ends the write where the kernel would have slept.
    const bool is_interrupted = interruption.happened() && !process::is_passive();
    if (from.done() != 0 || is_interrupted) {
      const ssize_t done = finish_write(*rings, fd, from, flags | (is_interrupted ? MSG_DONTWAIT : 0));
      if (done != 0) return done;
      const bool may_block = (flags & MSG_DONTWAIT) == 0 && !rings->ledger().nonblocking;
      if (may_block && tcp::events(fd, POLLOUT) == 0 && interruption.ends_transfer(fd, SO_SNDTIMEO))
        return fail_with(EINTR);
    }
  }
  return transmit_by_kernel(connection, from.left(), own);
}

ssize_t transmit_by_kernel(Connection& connection, std::size_t most, OwnCall own) {
  if (connection.is_dormant()) return own();
  if (connection.enter_early_write()) {
    const ssize_t result = own();
    connection.leave_early_write(bytes_of(result));
    return result;
  }
  connection.mind_requests();
  const Rings& rings = connection.its_rings();
  if (const int kept = rings.take_kept_failure()) return fail_with(kept);
  most = std::min(most, Cursor::longest_call);
  rings.count_written(most);
  const ssize_t result = own();
  if (bytes_of(result) != most) rings.uncount_written(most - bytes_of(result));
  if (result < 0) rings.note_failure(errno);
  return result;
}

ssize_t receive_into_pipe(Connection& connection, int fd, int pipe, std::size_t most, bool may_block, OwnCall own) {
  connection.count_call(fd);
  connection.pin(incoming, Reason::kernel_io);
  Rings* const rings = connection.rings();
  struct stat status{};
  if (rings == nullptr || most == 0 || rings->in().unread().size == 0 || sys(SYS_fstat, pipe, &status) != 0 ||
      !S_ISFIFO(status.st_mode)) {
    return own();
  }
  // A pipe with any room takes this much whole.
  std::array<std::byte, PIPE_BUF> bytes{};
  const iovec piece{bytes.data(), std::min(most, bytes.size())};
  if (!may_block && tcp::events(pipe, POLLOUT) == 0) return fail_with(EAGAIN);
  Cursor peeked(&piece, 1);
  rings->in().take(peeked, Inbound::Take::peek);
  if (peeked.done() == 0) return own();
  const ssize_t result = real::write(pipe, bytes.data(), peeked.done());
  const iovec written{bytes.data(), bytes_of(result)};
  Cursor taken(&written, 1);
  rings->in().take(taken, Inbound::Take::discard);
  after_read(connection, fd, true);
  return result;
}

}  // namespace weft::sockets
