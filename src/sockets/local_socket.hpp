// Unix sockets with abstract names, over which the library hands out its pages. None ever blocks.
#pragma once

#include <optional>
#include <span>

#include "sockets/plain_fd.hpp"

namespace weft::sockets::local {

PlainFd listen(const char* name);
PlainFd dial(const char* name);
PlainFd accept(int listener);

// The effective user of the other end, when it dialled or began to listen.
std::optional<uid_t> peer_user(int socket);

// A message is one byte, or `bytes` if there are any, and perhaps one descriptor.
bool give(int socket, int fd, std::span<const std::byte> bytes = {});
struct Received {
  bool is_pending() const { return size == -EAGAIN; }

  long size;  // 0 if the other end has closed
  PlainFd fd;
};
Received take(int socket, std::span<std::byte> bytes = {});

}  // namespace weft::sockets::local
