// What an epoll set holds, by the kernel's account in /proc. It allocates nothing.
#pragma once

#include <sys/epoll.h>

#include <array>
#include <cstring>

#include "sockets/plain_fd.hpp"

namespace weft::sockets {

struct Registration {
  int fd;  // in the process that added it
  epoll_event event;
  ino_t inode;
};

// Calls `visit(registration)` for each, and returns false if there is no /proc.
template <class Visit>
bool for_each_registration(int set, Visit visit) {
  const KeepErrno keep;
  std::array<char, 512> text{};
  std::snprintf(text.data(), text.size(), "/proc/self/fdinfo/%d", set);
  const PlainFd file(sys(SYS_openat, AT_FDCWD, text.data(), O_RDONLY | O_CLOEXEC));
  for (long size = 0, more = 0; (more = sys(SYS_read, file.get(), &text[size], text.size() - 1 - size)) > 0;) {
    text[size += more] = '\0';
    char* line = text.data();
    for (char* end = nullptr; (end = std::strchr(line, '\n')) != nullptr; line = end + 1) {
      int fd = -1;
      unsigned events = 0;
      unsigned long data = 0;
      unsigned long inode = 0;
      if (std::sscanf(line, "tfd: %d events: %x data: %lx pos:%*d ino:%lx", &fd, &events, &data, &inode) == 4) {
        visit(Registration{fd, {events, {.u64 = data}}, inode});
      }
    }
    size -= line - text.data();
    std::memmove(text.data(), line, size);
  }
  return static_cast<bool>(file);
}

}  // namespace weft::sockets
