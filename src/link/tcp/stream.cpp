// Implements tcp::Stream.
#include "link/tcp/stream.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "link/best_effort.hpp"
#include "link/idle_probes.hpp"

namespace weft::tcp {
namespace {

// What is encrypted, or read for decryption, at a time. It stays in the second-level cache.
constexpr std::size_t tls_batch = 256 * 1024;

msghdr message_of(std::span<const iovec> pieces) {
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(pieces.data());
  message.msg_iovlen = pieces.size();
  return message;
}

}  // namespace

// send_plain() and receive_plain() use syscall() because libc's wrappers are cancellation points. Those cost two locked
// instructions per call in a threaded process, and a thread must not be cancelled while it holds the guard.
std::size_t Stream::send_plain(std::span<const iovec> pieces) {
  const msghdr message = message_of(pieces);
  const long sent = pieces.size() == 1
                        ? syscall(SYS_sendto, fd(), pieces[0].iov_base, pieces[0].iov_len, MSG_NOSIGNAL, nullptr, 0)
                        : syscall(SYS_sendmsg, fd(), &message, MSG_NOSIGNAL);
  const auto size = static_cast<std::size_t>(sent);
  return size <= path_.largest_write() ? size : after_unusual_send(sent);
}

// The write has failed, or is the largest so far.
std::size_t Stream::after_unusual_send(long sent) {
  if (sent >= 0) {
    path_.on_large_write(fd(), static_cast<std::size_t>(sent));
    return static_cast<std::size_t>(sent);
  }
  if (errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM && send_error_ == 0) {
    send_error_ = errno;
    shutdown(fd(), SHUT_RD);  // makes receive() report the end, even if the error was local
  }
  return 0;
}

std::size_t Stream::receive_plain(std::span<const iovec> pieces) {
  msghdr message = message_of(pieces);
  const long got = pieces.size() == 1
                       ? syscall(SYS_recvfrom, fd(), pieces[0].iov_base, pieces[0].iov_len, 0, nullptr, nullptr)
                       : syscall(SYS_recvmsg, fd(), &message, 0);
  if (got > 0) return static_cast<std::size_t>(got);
  if (got < 0 && errno == EAGAIN) return 0;
  end(got < 0 ? errno : send_error_);
  return 0;
}

void Stream::end(int error) {
  if (!why_aborted_.empty()) {
    why_ended_ = why_aborted_;
  } else if (error == 0 || error == ECONNRESET || error == EPIPE) {
    why_ended_ = "its process ended, or it aborted the connection";
  } else if (TcpProbes::gave_up(error)) {
    why_ended_ = TcpProbes::unanswered;
  } else {
    why_ended_ = "the connection broke";
    best_effort([&] { details_ = fmt::format("{}: {}", why_ended_, errno_text(error)); });
  }
  // The peer may be the first to give up on a black hole, and its hang-up is small enough to pass.
  if (path_.loses_large_packets(fd())) details_ = try_format("{}; {}", why_ended(), black_hole_text);
}

void Stream::abort(std::string_view why) {
  if (why_aborted_.empty()) why_aborted_ = why;
  shutdown(fd(), SHUT_RDWR);
}

Headway Stream::headway() const {
  Headway headway = PathMonitor::headway(fd());
  if (tls_) headway.written += tls_->output().size();
  return headway;
}

std::size_t Stream::send(std::span<const iovec> pieces) {
  if (!tls_) return send_plain(pieces);
  if (!why_aborted_.empty() || !drain_tls()) return 0;
  std::size_t taken = 0;
  try {
    for (const iovec& piece : pieces) {
      const std::size_t size = std::min(piece.iov_len, tls_batch - taken);
      tls_->write({static_cast<const std::byte*>(piece.iov_base), size});
      taken += size;
    }
  } catch (const std::bad_alloc&) {
    abort(no_memory);
    return 0;
  } catch (const Error&) {
    abort("OpenSSL failed to encrypt");
    return 0;
  }
  drain_tls();
  return taken;
}

bool Stream::drain_tls() {
  const ConstSpan output = tls_->output();
  if (output.empty()) return true;
  const iovec piece{const_cast<std::byte*>(output.data()), output.size()};
  tls_->sent(send_plain({&piece, 1}));
  return tls_->output().empty();
}

std::size_t Stream::receive(std::span<const iovec> pieces) {
  return tls_ ? receive_tls(pieces) : receive_plain(pieces);
}

std::size_t Stream::receive_tls(std::span<const iovec> pieces) {
  Cursor room(pieces);
  const std::size_t wanted = room.left();
  try {
    while (room.left() != 0) {
      const std::size_t got = tls_->read(room.run());
      room.advance(got);
      if (got != 0) continue;
      if (room.left() != wanted) break;  // the end of the stream must wait until these bytes have been delivered
      const Span ciphertext = tls_->input_room(tls_batch / 2);
      const iovec piece{ciphertext.data(), ciphertext.size()};
      const std::size_t size = receive_plain({&piece, 1});
      if (size == 0) break;
      tls_->fed(size);
    }
  } catch (const std::bad_alloc&) {
    why_ended_ = no_memory;
    return 0;
  } catch (const Error& error) {
    why_ended_ = "what came from it could not be decrypted, so it was altered on the way";
    best_effort([&] { details_ = fmt::format("{}: {}", why_ended_, cause(error)); });
    return 0;
  }
  return wanted - room.left();
}

}  // namespace weft::tcp
