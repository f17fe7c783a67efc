#include "sockets/descriptors.hpp"

#include "sockets/epoll_set.hpp"
#include "sockets/streams.hpp"

namespace weft::sockets {
namespace {

// Another thread may have been halfway through a change, so what can be is built anew from the table.
void take_over_table() {
  const process::Lock lock;
  process::owner = getpid();
  process::forks = process::forks_here;
  Ref<Connection>::forget_free_slots();
  Ref<EpollSet>::forget_free_slots();
  table.for_each<EpollSet>([](int /*fd*/, EpollSet& set) { set.in_forked_child(); });
  table.for_each<Connection>([](int /*fd*/, Connection& connection) {
    EpollSet::in_forked_child(connection);
    connection.in_forked_child();
  });
  table.for_each<Connection>([](int fd, Connection& connection) { connection.add_descriptor(fd); });
}

void add_epoll_set(int fd, Ref<EpollSet> set) {
  if (!set) return;
  if (!table.set(fd, {Kind::epoll_set, set.slot()})) return EpollSet::expose(set, fd);
  set.detach();
}

// The kernel has given out a number that the table still has, so that was closed unseen.
void forget_stale(int fd) {
  if (table.at(fd).kind() != Kind::other) forget_descriptor(fd);
}

void add_copy(int original, int copy) {
  if (copy < 0 || (table.at(original).kind() == Kind::other && table.at(copy).kind() == Kind::other)) return;
  const process::Lock lock;
  if (may_change_table()) {
    forget_stale(copy);
    add_descriptor(copy, table.find<Connection>(original));
    add_epoll_set(copy, table.find<EpollSet>(original));
  } else if (const Table::Entry entry = table.at(original); entry.kind() == Kind::connection) {
    entry.as<Slot<Connection>>()->object->note_escape(copy);
  }
}

}  // namespace

bool may_change_table() {
  if (process::owns_table()) return true;
  if (process::forks_here != 0) take_over_table();
  return process::forks_here != 0;
}

void add_descriptor(int fd, Ref<Connection> connection) {
  if (!connection) return;
  if (!table.set(fd, {Kind::connection, connection.slot()})) return connection->abandon(fd, Reason::resources);
  connection->add_descriptor(fd);
  connection.detach();
}

int track_connection(int fd, bool accepted) {
  if (fd < 0 || process::is_passive() || !may_change_table()) return fd;
  const process::Lock lock;
  forget_stale(fd);
  add_descriptor(fd, Ref<Connection>::make(accepted));
  return fd;
}

int track_epoll_set(int fd) {
  if (fd < 0 || !may_change_table()) return fd;
  const process::Lock lock;
  forget_stale(fd);
  add_epoll_set(fd, Ref<EpollSet>::make(false));
  return fd;
}

Ref<EpollSet> find_epoll_set(int fd) {
  if (table.at(fd).kind() == Kind::other && !process::is_passive() && sys(SYS_fcntl, fd, F_GETFD) >= 0 &&
      may_change_table()) {
    const process::Lock lock;
    if (table.at(fd).kind() == Kind::other) add_epoll_set(fd, Ref<EpollSet>::make(true));
  }
  return table.find<EpollSet>(fd);
}

int track_copy(int original, int copy) {
  add_copy(original, copy);
  if (copy == STDIN_FILENO && process::owns_table()) give_stdin_the_ring();
  return copy;
}

void forget_descriptor(int fd) {
  if (const Kind kind = table.at(fd).kind(); kind == Kind::other || kind == Kind::hidden) return;
  if (!may_change_table()) return Table::mark_outdated_here();
  const process::Lock lock;
  const Table::Entry entry = table.at(fd);
  if (entry.kind() == Kind::epoll_set) {
    const Ref<EpollSet> set = Ref<EpollSet>::adopt(entry.as<Slot<EpollSet>>());
    set->share();
    table.set(fd, {});
  } else if (entry.kind() == Kind::connection) {
    const Ref<Connection> connection = Ref<Connection>::adopt(entry.as<Slot<Connection>>());
    table.set(fd, {});
    connection->remove_descriptor(fd);
    EpollSet::tidy(*connection);
  }
}

int replace_descriptor(int original, int copy, int flags, int (*call)(int original, int copy, int flags)) {
  if (is_hidden(original)) return fail_with(EBADF);
  const bool is_known = table.at(original).kind() != Kind::other || table.at(copy).kind() != Kind::other;
  if (!is_known || original == copy || copy < 0 || (flags & ~O_CLOEXEC) != 0 || sys(SYS_fcntl, original, F_GETFD) < 0) {
    return call(original, copy, flags);
  }
  // The table goes first, so that no other thread can use the copy unseen.
  {
    const process::Lock lock;
    if (is_hidden(copy) && may_change_table()) table.at(copy).as<HiddenFd>()->move_away();
    forget_descriptor(copy);
    add_copy(original, copy);
  }
  const int result = call(original, copy, flags);
  if (result < 0) forget_descriptor(copy);
  if (result == STDIN_FILENO && process::owns_table()) give_stdin_the_ring();
  return result;
}

int close_descriptors(unsigned first, unsigned last, int flags, int (*call)(unsigned first, unsigned last, int flags)) {
  if (first > last || (flags & ~CLOSE_RANGE_UNSHARE) != 0) return call(first, last, flags);
  // Forgetting a connection closes its hidden descriptors, so that comes first.
  const auto end = static_cast<unsigned>(std::min<std::uint64_t>(table.end(), std::uint64_t{last} + 1));
  if (first < end && call(~0U, ~0U, 0) != 0) return -1;  // the kernel lacks the call
  for (unsigned fd = first; fd < end; ++fd) forget_descriptor(static_cast<int>(fd));
  for (unsigned fd = first; fd < end; ++fd) {
    if (!is_hidden(static_cast<int>(fd))) continue;
    if (first < fd && call(first, fd - 1, flags) != 0) return -1;
    first = fd + 1;
  }
  return first <= last ? call(first, last, flags) : 0;
}

void before_fork() {
  const KeepErrno keep;
  const process::Lock lock;
  if (!may_change_table()) return;
  ++process::forks;
  ++process::forks_here;
  table.for_each<Connection>([](int fd, Connection& connection) { connection.before_fork(fd); });
  table.for_each<EpollSet>([](int /*fd*/, EpollSet& set) { set.share(); });
}

void after_fork_in_child() {
  if (process::forks_here == 0) return;
  process::owner = -1;  // in a new namespace, the child may have its parent's number
  take_over_table();
  after_fork_in_parent();
}

void after_fork_in_parent() {
  if (process::forks_here == 0) return;
  --process::forks_here;
  --process::forks;
}

}  // namespace weft::sockets
