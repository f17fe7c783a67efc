// The library's start and end, and the calls that make processes or start programs.
#include <alloca.h>

#include "sockets/calls/wrap.hpp"
#include "sockets/descriptors.hpp"
#include "sockets/handover.hpp"
#include "sockets/options.hpp"

namespace weft::sockets::wrap {
namespace {

using Heir = Connection::Heir;

// The relay runs for as long as any process holds one of these. It is never destroyed.
union Lifeline {
  constexpr Lifeline() : socket() {}
  ~Lifeline() {}  // NOLINT(modernize-use-equals-default): that would be deleted
  HiddenFd socket;
};
constinit Lifeline lifeline;

[[gnu::constructor]] void start_library() {
  const KeepErrno keep;
  real::find_all();
  read_options();
  process::owner = getpid();
  pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  adopt_inherited_connections();
  if (options.relay_name[0] == '\0') return;
  const process::Lock lock;
  lifeline.socket.keep(dial_relay());
}

// Other threads, and later destructors, may go on using the connections.
[[gnu::destructor]] void end_library() {
  if (!may_change_table()) return;
  const process::Lock lock;
  table.for_each<Connection>([](int fd, Connection& connection) {
    connection.report(fd);
    // That shuts the gate, so that the peer's next write learns of the end from TCP.
    connection.release(connection.hold());
  });
  Connection::report_short_ones();
}

// For execl() and its kin: calls `run(arguments, rest)`, where `rest` follows the null pointer.
template <class Run>
int with_listed(const char* first, va_list list, Run run) {
  std::size_t count = 1;
  va_list counted;
  va_copy(counted, list);
  for (const char* word = first; word != nullptr; word = va_arg(counted, const char*)) ++count;
  va_end(counted);
  auto** const arguments = static_cast<char**>(alloca(count * sizeof(char*)));
  arguments[0] = const_cast<char*>(first);
  for (std::size_t at = 1; at < count; ++at) arguments[at] = va_arg(list, char*);
  return run(arguments, list);
}

struct CloneStart {
  int (*function)(void*);
  void* argument;
};

}  // namespace

WEFT_WRAPPER(pid_t, _Fork, ()) {
  return fork_by([] { return real::_Fork(); });
}

WEFT_WRAPPER(int, clone, (int (*function)(void*), void* stack, int flags, void* argument, ...)) {
  va_list list;
  va_start(list, argument);
  auto* const parent_thread = va_arg(list, pid_t*);
  void* const storage = va_arg(list, void*);
  auto* const child_thread = va_arg(list, pid_t*);
  va_end(list);
  if ((flags & (CLONE_VM | CLONE_SETTLS)) != 0 || function == nullptr) {
    return real::clone(function, stack, flags, argument, parent_thread, storage, child_thread);
  }
  CloneStart start{function, argument};
  int (*const begin)(void*) = [](void* copy) {
    after_fork_in_child();
    return static_cast<CloneStart*>(copy)->function(static_cast<CloneStart*>(copy)->argument);
  };
  return fork_by([&] { return real::clone(begin, stack, flags, &start, parent_thread, storage, child_thread); });
}

WEFT_WRAPPER(int, execve, (const char* path, char* const* arguments, char* const* environment)) {
  const Handover handover(Heir::this_process, environment);
  return real::execve(path, arguments, environment);
}

WEFT_WRAPPER(int, execvpe, (const char* name, char* const* arguments, char* const* environment)) {
  const Handover handover(Heir::this_process, environment);
  return real::execvpe(name, arguments, environment);
}

WEFT_WRAPPER(int, fexecve, (int fd, char* const* arguments, char* const* environment)) {
  const Handover handover(Heir::this_process, environment);
  return real::fexecve(fd, arguments, environment);
}

WEFT_WRAPPER(int, execveat, (int fd, const char* path, char* const* arguments, char* const* environment, int flags)) {
  const Handover handover(Heir::this_process, environment);
  return real::execveat(fd, path, arguments, environment, flags);
}

WEFT_WRAPPER(int, execv, (const char* path, char* const* arguments)) { return execve(path, arguments, environ); }

WEFT_WRAPPER(int, execvp, (const char* name, char* const* arguments)) { return execvpe(name, arguments, environ); }

WEFT_WRAPPER(int, execl, (const char* path, const char* first, ...)) {
  va_list list;
  va_start(list, first);
  const int result =
      with_listed(first, list, [&](char** arguments, va_list /*rest*/) { return execv(path, arguments); });
  va_end(list);
  return result;
}

WEFT_WRAPPER(int, execlp, (const char* name, const char* first, ...)) {
  va_list list;
  va_start(list, first);
  const int result =
      with_listed(first, list, [&](char** arguments, va_list /*rest*/) { return execvp(name, arguments); });
  va_end(list);
  return result;
}

WEFT_WRAPPER(int, execle, (const char* path, const char* first, ...)) {
  va_list list;
  va_start(list, first);
  const int result = with_listed(
      first, list, [&](char** arguments, va_list rest) { return execve(path, arguments, va_arg(rest, char**)); });
  va_end(list);
  return result;
}

WEFT_WRAPPER(int, posix_spawn_file_actions_adddup2, (posix_spawn_file_actions_t * actions, int fd, int copy)) {
  if (const Ref<Connection> connection = table.find<Connection>(fd)) {
    const process::Lock lock;
    connection->note_escape(copy);
  }
  return real::posix_spawn_file_actions_adddup2(actions, fd, copy);
}

WEFT_WRAPPER(int, posix_spawn_file_actions_addclosefrom_np, (posix_spawn_file_actions_t * actions, int first)) {
  Handover::note_spawn_closes_all();
  return real::posix_spawn_file_actions_addclosefrom_np(actions, first);
}

WEFT_WRAPPER(int, posix_spawn,
             (pid_t * child, const char* path, const posix_spawn_file_actions_t* actions,
              const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment)) {
  const Handover handover(Heir::child, environment);
  return real::posix_spawn(child, path, actions, attributes, arguments, environment);
}

WEFT_WRAPPER(int, posix_spawnp,
             (pid_t * child, const char* name, const posix_spawn_file_actions_t* actions,
              const posix_spawnattr_t* attributes, char* const* arguments, char* const* environment)) {
  const Handover handover(Heir::child, environment);
  return real::posix_spawnp(child, name, actions, attributes, arguments, environment);
}

WEFT_WRAPPER(int, system, (const char* command)) {
  const Handover handover(Heir::child, environ);
  return real::system(command);
}

WEFT_WRAPPER(FILE*, popen, (const char* command, const char* mode)) {
  const Handover handover(Heir::child, environ);
  return real::popen(command, mode);
}

}  // namespace weft::sockets::wrap
