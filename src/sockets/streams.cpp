#include "sockets/streams.hpp"

#include <cstring>

#include "sockets/connection.hpp"

namespace weft::sockets {
namespace {

int fd_of(void* cookie) { return static_cast<int>(reinterpret_cast<std::intptr_t>(cookie)); }

// These calls are the wrappers.
constexpr cookie_io_functions_t through_library{
    .read = [](void* cookie, char* bytes, std::size_t size) { return read(fd_of(cookie), bytes, size); },
    .write = [](void* cookie, const char* bytes, std::size_t size) -> ssize_t {
      // stdio takes a short count for a failure.
      std::size_t done = 0;
      for (ssize_t last = 0; done < size && (last = write(fd_of(cookie), bytes + done, size - done)) > 0;) done += last;
      return static_cast<ssize_t>(done);
    },
    .seek = [](void* /*cookie*/, off64_t* /*offset*/, int /*whence*/) { return fail_with(ESPIPE); },
    .close = [](void* cookie) { return close(fd_of(cookie)); },
};

bool ring_has_bytes(int fd) {
  const Ref<Connection> connection = table.find<Connection>(fd);
  return connection && connection->rings() != nullptr && connection->rings()->in().unread().size != 0;
}

FILE* open_through_library(int fd, const char* mode) {
  FILE* const stream = fopencookie(reinterpret_cast<void*>(static_cast<std::intptr_t>(fd)), mode, through_library);
  if (stream != nullptr) stream->_fileno = fd;  // for fileno()
  return stream;
}

}  // namespace

FILE* open_stream(int fd, const char* mode) {
  const Ref<Connection> connection = table.find<Connection>(fd);
  if (!connection) return real::fdopen(fd, mode);
  connection->pin(both_ways, Reason::stdio);
  const bool reads = mode[0] == 'r' || std::strchr(mode, '+') != nullptr;
  return reads && ring_has_bytes(fd) ? open_through_library(fd, mode) : real::fdopen(fd, mode);
}

void give_stdin_the_ring() {
  const KeepErrno keep;
  if (!ring_has_bytes(STDIN_FILENO)) return;
  // std::cin would go on reading from the old stream, and so would miss those bytes.
  const bool is_replaceable = stdin->_IO_read_ptr == stdin->_IO_read_end && dlsym(RTLD_DEFAULT, "_ZSt3cin") == nullptr;
  if (FILE* const stream = is_replaceable ? open_through_library(STDIN_FILENO, "r") : nullptr) {
    stdin = stream;
  } else if (const Ref<Connection> connection = table.find<Connection>(STDIN_FILENO)) {
    connection->abandon(STDIN_FILENO, Reason::standard);
  }
}

}  // namespace weft::sockets
