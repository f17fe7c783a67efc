// Epoll sets that only gather several descriptors into one. make_epoll() and watch_input() throw Error.
#pragma once

#include <sys/epoll.h>

#include "base/error.hpp"
#include "base/fd.hpp"

namespace weft {

inline Fd make_epoll() {
  return {"epoll_create1", [] { return epoll_create1(EPOLL_CLOEXEC); }};
}

inline void watch_input(const Fd& epoll, int fd) {
  epoll_event event{.events = EPOLLIN, .data = {}};
  if (epoll_ctl(epoll.get(), EPOLL_CTL_ADD, fd, &event) != 0) fail_errno("epoll_ctl");
}

inline void unwatch_input(const Fd& epoll, int fd) { epoll_ctl(epoll.get(), EPOLL_CTL_DEL, fd, nullptr); }

}  // namespace weft
