// Implements Fd and Signal.
#include "base/fd.hpp"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/fork.hpp"

namespace weft {

Fd::Fd(const std::function<int()>& create) : generation_(fork_generation()) {
  const ForkLock no_fork;
  fd_ = create();
  try {
    if (fd_ >= 0) close_in_forked_child(fd_, true);
  } catch (const std::bad_alloc&) {
    close(fd_);
    throw;
  }
}

Fd::Fd(std::string_view call, const std::function<int()>& create) : Fd(create) {
  if (fd_ < 0) fail_errno(call);
}

Fd& Fd::operator=(Fd&& other) noexcept {
  Fd taken(std::move(other));
  std::swap(fd_, taken.fd_);
  std::swap(generation_, taken.generation_);
  return *this;
}

Fd::~Fd() {
  // A descriptor from before a fork() was closed by the fork handler, and its number may have been reused.
  if (fd_ < 0 || generation_ != fork_generation()) return;
  const ForkLock no_fork;
  close_in_forked_child(fd_, false);
  close(fd_);
}

Signal::Signal() : fd_("eventfd", [] { return eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); }) {}

void Signal::raise() const noexcept { eventfd_write(fd_.get(), 1); }

void Signal::clear() const noexcept {
  eventfd_t count = 0;
  eventfd_read(fd_.get(), &count);
}

}  // namespace weft
