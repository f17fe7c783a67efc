#include "sockets/signals.hpp"

#include <ucontext.h>

#include <algorithm>
#include <array>
#include <bit>

#include "sockets/libc.hpp"

namespace weft::sockets {
namespace {

using InfoHandler = void (*)(int, siginfo_t*, void*);

struct ProgramAction {
  std::atomic<sighandler_t> handler = nullptr;
  std::atomic<int> flags = 0;
};
constinit std::array<ProgramAction, NSIG> program_actions;

void trampoline(int signal, siginfo_t* info, void* context);

bool is_trampoline(sighandler_t handler) { return std::bit_cast<InfoHandler>(handler) == trampoline; }

bool is_fault(int signal) {
  return std::ranges::count(std::array{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT}, signal) != 0;
}

// The first signal that a lock defers is queued again only at the lock's end. A runtime that calls handlers with a copy
// of the context, as ThreadSanitizer does, would not keep it blocked, and so would deliver it over and over.
constinit thread_local std::atomic<int> kept_signal = 0;
constinit thread_local siginfo_t kept_info{};

void queue_again(int signal, siginfo_t* info) { sys(SYS_rt_tgsigqueueinfo, getpid(), gettid(), signal, info); }

// Keeps the signal for later, and blocked, also after this handler has returned.
void defer(int signal, siginfo_t* info, ucontext_t* context) {
  const KeepErrno keep;
  sigset_t only{};
  sigaddset(&only, signal);
  pthread_sigmask(SIG_BLOCK, &only, nullptr);
  sigaddset(&context->uc_sigmask, signal);
  signal_marks.deferred |= std::uint64_t{1} << (signal - 1);
  if ((program_actions[signal].flags & SA_RESETHAND) != 0) {
    struct sigaction action{};
    real::sigaction(signal, nullptr, &action);
    action.sa_sigaction = trampoline;
    real::sigaction(signal, &action, nullptr);
  }
  int kept = 0;
  if (kept_signal.compare_exchange_strong(kept, signal)) {
    kept_info = *info;
  } else if (kept != signal || signal >= SIGRTMIN) {
    queue_again(signal, info);
  }
}

void trampoline(int signal, siginfo_t* info, void* context) {
  if (signal_marks.locks != 0 && !is_fault(signal)) return defer(signal, info, static_cast<ucontext_t*>(context));
  // This may have come between a lock's end and its unblocking of signals. A call of the handler's must not do that
  // instead, since the return from the handler would block them again, for good.
  const std::uint64_t deferred = signal_marks.deferred.exchange(0);
  signal_marks.last = signal;
  ++signal_marks.handled;
  const ProgramAction& action = program_actions[signal];
  const sighandler_t handler = action.handler;
  if ((action.flags & SA_SIGINFO) != 0) {
    std::bit_cast<InfoHandler>(handler)(signal, info, context);
  } else {
    handler(signal);
  }
  signal_marks.deferred |= deferred;
}

}  // namespace

bool Interruption::ends_transfer(int fd, int timeout) const {
  if (!happened()) return false;
  struct sigaction action{};
  real::sigaction(signal_marks.last.load(), nullptr, &action);
  timeval limit{};
  socklen_t size = sizeof limit;
  sys(SYS_getsockopt, fd, SOL_SOCKET, timeout, &limit, &size);
  return (action.sa_flags & SA_RESTART) == 0 || limit.tv_sec != 0 || limit.tv_usec != 0;
}

void unblock_deferred_signals() {
  const KeepErrno keep;
  // No handler may take the slot, or free it, between these steps.
  sigset_t signals{};
  sigfillset(&signals);
  sigset_t mask{};
  pthread_sigmask(SIG_BLOCK, &signals, &mask);
  if (const int kept = kept_signal.exchange(0)) queue_again(kept, &kept_info);
  for (std::uint64_t bits = signal_marks.deferred.exchange(0); bits != 0; bits &= bits - 1) {
    sigdelset(&mask, std::countr_zero(bits) + 1);
  }
  pthread_sigmask(SIG_SETMASK, &mask, nullptr);
}

int change_action(int signal, const struct sigaction* action, struct sigaction* before, bool wrap) {
  if (signal <= 0 || signal >= NSIG) return real::sigaction(signal, action, before);
  ProgramAction& kept = program_actions[signal];
  const sighandler_t handler_before = kept.handler;
  const int flags_before = kept.flags;
  struct sigaction wrapped{};
  if (wrap && action != nullptr && action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
      action->sa_handler != SIG_ERR && !is_trampoline(action->sa_handler)) {
    wrapped = *action;
    kept.handler = wrapped.sa_handler;
    kept.flags = wrapped.sa_flags;
    wrapped.sa_sigaction = trampoline;
    wrapped.sa_flags |= SA_SIGINFO;
    action = &wrapped;
  }
  const int result = real::sigaction(signal, action, before);
  if (result == 0 && before != nullptr && is_trampoline(before->sa_handler)) {
    before->sa_handler = handler_before;
    before->sa_flags = (before->sa_flags & ~SA_SIGINFO) | (flags_before & SA_SIGINFO);
  }
  return result;
}

sighandler_t program_handler(int signal, sighandler_t installed) {
  return is_trampoline(installed) ? program_actions[signal].handler.load() : installed;
}

}  // namespace weft::sockets
