// Reads and writes on a connection, across both of its carriers. Each returns, and sets errno, as the kernel would.
#pragma once

#include "sockets/connection.hpp"

namespace weft::sockets {

// The program's own call, unchanged, which is made whenever the ring has no part in it. It refers to a lambda of the
// caller's. std::function may allocate.
class OwnCall {
 public:
  template <class Call>
  OwnCall(const Call& call)
      : call_(&call), invoke_([](const void* erased) -> ssize_t { return (*static_cast<const Call*>(erased))(); }) {}
  ssize_t operator()() const { return invoke_(call_); }

 private:
  const void* call_;
  ssize_t (*invoke_)(const void*);
};

// `flags` are those of recv() and send().
ssize_t receive(Connection& connection, int fd, Cursor into, int flags, OwnCall own);
ssize_t transmit(Connection& connection, int fd, Cursor from, int flags, OwnCall own);

// Counts a write of at most `most` bytes that only the kernel can make.
ssize_t transmit_by_kernel(Connection& connection, std::size_t most, OwnCall own);

// splice() from a connection into a pipe.
ssize_t receive_into_pipe(Connection& connection, int fd, int pipe, std::size_t most, bool may_block, OwnCall own);

}  // namespace weft::sockets
