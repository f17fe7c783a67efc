// One registration of a connection in an epoll set. It lies in the connection, so that it needs no allocation, but it
// belongs to the set: all but `set` and `hold` is read only under the set's mutex.
#pragma once

#include <sys/epoll.h>

#include "base/list.hpp"
#include "sockets/clock.hpp"
#include "sockets/pool.hpp"

namespace weft::sockets {

class Connection;
class EpollSet;

// What keeps a gate shut: nothing, a count from before the connection had rings, or one in its ledger.
enum class Hold : std::uint8_t { none, early, ledger };

struct Watch : Hook<> {
  std::atomic<Slot<EpollSet>*> set = nullptr;  // null while it is free
  std::atomic<Hold> hold = Hold::none;
  Connection* connection = nullptr;
  int fd = -1;
  epoll_event event{};
  bool armed = false;          // false once EPOLLONESHOT has fired
  bool removed = false;        // by the program, but not yet in the kernel
  std::uint64_t reported = 0;  // the ring's tail when it was last reported, for EPOLLET
  std::uint64_t seen = 0;      // and when it was last seen to move
  Nanoseconds seen_at{};
};

}  // namespace weft::sockets
