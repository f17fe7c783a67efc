// libc's functions, past this library's wrappers, for the calls that the program has made.
#pragma once

#include <aio.h>
#include <sched.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/select.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#include <csignal>
#include <cstdarg>

#include "sockets/sys.hpp"

extern "C" int __vdprintf_chk(int fd, int flag, const char* format, va_list arguments);

namespace weft::sockets {

// clang-format off
#define WEFT_LIBC_FUNCTIONS(X) \
  X(read) X(readv) X(preadv2) X(recv) X(recvfrom) X(recvmsg) X(recvmmsg) \
  X(write) X(writev) X(pwritev2) X(send) X(sendto) X(sendmsg) X(sendmmsg) X(sendfile) X(splice) \
  X(aio_read) X(aio_write) X(lio_listio) \
  X(socket) X(connect) X(accept) X(accept4) X(shutdown) X(setsockopt) X(sockatmark) X(ioctl) X(fcntl) \
  X(close) X(close_range) X(closefrom) X(dup) X(dup2) X(dup3) \
  X(poll) X(ppoll) X(select) X(pselect) \
  X(epoll_create) X(epoll_create1) X(epoll_ctl) X(epoll_wait) X(epoll_pwait) X(epoll_pwait2) \
  X(fdopen) X(fclose) X(freopen) X(freopen64) X(vdprintf) X(__vdprintf_chk) \
  X(_Fork) X(clone) X(execve) X(execvpe) X(fexecve) X(execveat) \
  X(posix_spawn) X(posix_spawnp) X(posix_spawn_file_actions_adddup2) \
  X(posix_spawn_file_actions_addclosefrom_np) X(system) X(popen) \
  X(sigaction) X(signal) X(sysv_signal) X(prctl)
// clang-format on

namespace real {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declarator
#define WEFT_DECLARE(name) inline constinit Next<decltype(::name)> name{#name};
WEFT_LIBC_FUNCTIONS(WEFT_DECLARE)
#undef WEFT_DECLARE

// dlsym() is not safe in a signal handler or a vfork child, so the library's constructor calls this.
inline void find_all() {
#define WEFT_FIND(name) name.find();
  WEFT_LIBC_FUNCTIONS(WEFT_FIND)
#undef WEFT_FIND
  syscall.find();
}
}  // namespace real

}  // namespace weft::sockets
