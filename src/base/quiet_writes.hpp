// Writing without the signals by which the kernel ends a process whose write has failed.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <csignal>

namespace weft {

// Runs `call`, a system call that writes to or grows a file, and returns its result. It fails with EPIPE or EFBIG in
// place of raising SIGPIPE or SIGXFSZ. Both go to the calling thread, so the program's dispositions are left alone.
template <class Call>
auto write_quietly(const Call& call) noexcept {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  sigaddset(&signals, SIGXFSZ);
  sigset_t mask;
  pthread_sigmask(SIG_BLOCK, &signals, &mask);
  sigset_t pending{};
  sigpending(&pending);

  const auto result = call();
  const int error = errno;

  // One that was pending before is the program's own.
  const int raised = error == EPIPE ? SIGPIPE : SIGXFSZ;
  if (result < 0 && (error == EPIPE || error == EFBIG) && sigismember(&pending, raised) == 0) {
    sigemptyset(&signals);
    sigaddset(&signals, raised);
    const timespec at_once{};
    sigtimedwait(&signals, nullptr, &at_once);
  }
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
  errno = error;
  return result;
}

}  // namespace weft
