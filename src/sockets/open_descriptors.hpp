// Lists the process's descriptors from /proc, without allocating.
#pragma once

#include <dirent.h>

#include <array>

#include "sockets/plain_fd.hpp"

namespace weft::sockets {

// Calls `visit(fd)` for each, and returns false if there is no /proc. `visit` may open and close descriptors.
template <class Visit>
bool for_each_open_descriptor(Visit visit) {
  const PlainFd directory(sys(SYS_openat, AT_FDCWD, "/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  alignas(dirent64) std::array<char, 2048> entries{};
  for (long size = 0; (size = sys(SYS_getdents64, directory.get(), entries.data(), entries.size())) > 0;) {
    for (long at = 0; at < size; at += reinterpret_cast<const dirent64*>(&entries[at])->d_reclen) {
      const char* const name = &entries[at + offsetof(dirent64, d_name)];
      const int fd = std::atoi(name);
      if (name[0] != '.' && fd != directory.get()) visit(fd);
    }
  }
  return static_cast<bool>(directory);
}

}  // namespace weft::sockets
