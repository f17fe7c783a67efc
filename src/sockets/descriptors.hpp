// Keeps the table true as the program makes, copies and closes descriptors. errno is kept.
#pragma once

#include "sockets/connection.hpp"

namespace weft::sockets {

// Whether the caller may change the table. In a forked child whose handler has not run yet, this runs it.
bool may_change_table();

// Each of these takes what the program's call has returned, which may be -1, and returns it.
int track_connection(int fd, bool accepted);
int track_epoll_set(int fd);
int track_copy(int original, int copy);

// For a descriptor that the program uses as an epoll set. One that the table lacks is entered as foreign.
Ref<EpollSet> find_epoll_set(int fd);

// Just before `fd` is closed.
void forget_descriptor(int fd);

// dup2() or dup3(), which `call` makes.
int replace_descriptor(int original, int copy, int flags, int (*call)(int original, int copy, int flags));

// Closes all of the program's descriptors in a range. `call` closes a range that has no hidden one.
int close_descriptors(unsigned first, unsigned last, int flags, int (*call)(unsigned first, unsigned last, int flags));

// Gives the table a further descriptor of `connection`. The caller holds the process's lock.
void add_descriptor(int fd, Ref<Connection> connection);

inline bool is_hidden(int fd) { return table.at(fd).kind() == Kind::hidden; }

// These bracket every fork.
void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

// For a `call` that forks without running the handlers of pthread_atfork().
template <class Call>
auto fork_by(Call call) {
  before_fork();
  const auto child = call();
  const KeepErrno keep;
  child == 0 ? after_fork_in_child() : after_fork_in_parent();
  return child;
}

}  // namespace weft::sockets
