#include "link/shm/doorbell.hpp"

#include <array>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/socket.hpp"

namespace weft::shm {

void Doorbell::start(Fd socket, std::function<void(std::uint32_t)> on_readable) {
  files_.reserve(2);  // so that drain() never allocates
  socket_ = std::move(socket);
  watch_.emplace(reactor_, socket_.get(), EPOLLIN, std::move(on_readable));
}

Fd Doorbell::release() {
  stop();
  return std::move(socket_);
}

void Doorbell::stop() {
  watch_.reset();
  retry_.set(never);
}

void Doorbell::ring() {
  // A full socket wakes the peer already, and a closed one has no peer. But if the kernel lacks memory, nothing else
  // would wake it, since it is rung only once for each sleep.
  if (!send({}) && (errno == ENOMEM || errno == ENOBUFS)) retry_.set(after(10ms));
}

bool Doorbell::send(std::span<const int> fds) { return send_with_fds(socket_.get(), bytes_of(std::byte{0}), fds) == 1; }

// A descriptor for which there is no memory counts as one that the kernel has dropped.
ssize_t Doorbell::receive(Span bytes) try {
  return receive_with_fds(socket_.get(), bytes, files_);
} catch (const std::bad_alloc&) {
  errno = EMFILE;
  return -1;
}

bool Doorbell::drain() {
  std::array<std::byte, 256> wake_ups;
  const ssize_t got = receive(wake_ups);
  // One descriptor is asked for at a time. The kernel dropped it if this process may open no more.
  if (got < 0 && errno == EMFILE && files_.empty()) files_.emplace_back();
  if (files_.size() > 1) files_.resize(1);
  return got > 0 || (got < 0 && (errno == EAGAIN || errno == EMFILE || errno == ENOMEM || errno == ENOBUFS));
}

Fd Doorbell::take_file() {
  // It was sent before the frame that tells of it, so at most a full socket of wake-ups lies ahead of it.
  for (int reads = 0; files_.empty() && reads < 16 && drain(); ++reads) {
  }
  Fd file = files_.empty() ? Fd() : std::move(files_.front());
  files_.clear();
  return file;
}

}  // namespace weft::shm
