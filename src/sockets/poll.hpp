// poll() and select() over descriptors of which some are connections. Each takes the program's own call as a function.
#pragma once

#include <span>

#include "sockets/wait.hpp"

namespace weft::sockets {

using PollCall = int (*)(std::span<pollfd> fds, Limit limit, const sigset_t* mask);
int poll_with_rings(std::span<pollfd> fds, Limit limit, const sigset_t* mask, PollCall call);

struct Selection {
  int count;
  fd_set* read;
  fd_set* write;
  fd_set* except;
};
using SelectCall = int (*)(const Selection& sets, Limit limit, const sigset_t* mask);
int select_with_rings(Selection sets, const Deadline& deadline, const sigset_t* mask, SelectCall call);

}  // namespace weft::sockets
