// A descriptor that the library keeps. The program cannot close it, and it lies out of the way of the program's own.
// Every use needs the process's lock, since the number may change.
#pragma once

#include "sockets/plain_fd.hpp"

namespace weft::sockets {

class HiddenFd {
 public:
  constexpr HiddenFd() = default;
  HiddenFd(const HiddenFd&) = delete;
  HiddenFd& operator=(const HiddenFd&) = delete;
  ~HiddenFd() { close(); }

  // Replaces what it had. Fails, and is then empty, if `fd` is an error or there is no room.
  bool keep(PlainFd fd);
  void close();
  // The program is about to take its number with dup2().
  void move_away();

  int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

}  // namespace weft::sockets
