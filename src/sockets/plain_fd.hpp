// A descriptor of the library's own that is closed before the wrapper that made it returns.
#pragma once

#include <utility>

#include "sockets/sys.hpp"

namespace weft::sockets {

class PlainFd {
 public:
  // Takes what sys() returned. If that is an error, get() gives it, and every call on it fails.
  explicit PlainFd(long fd = -EBADF) : fd_(static_cast<int>(fd)) {}
  PlainFd(PlainFd&& other) noexcept : fd_(std::exchange(other.fd_, -EBADF)) {}
  PlainFd& operator=(PlainFd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~PlainFd() {
    if (fd_ >= 0) sys(SYS_close, fd_);
  }

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_;
};

}  // namespace weft::sockets
