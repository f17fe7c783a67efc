// The calls that install signal handlers.
#include "base/scope_exit.hpp"
#include "sockets/calls/wrap.hpp"
#include "sockets/descriptors.hpp"

namespace weft::sockets::wrap {
namespace {

// Before the library's constructor, the process can be no vfork child.
bool may_wrap() { return process::owner == 0 || may_change_table(); }

// libc chooses the flags, so the handler is installed bare and wrapped afterwards. It must not run in between.
template <class Install>
sighandler_t install_and_wrap(int number, Install install) {
  sigset_t all{};
  sigfillset(&all);
  sigset_t mask{};
  pthread_sigmask(SIG_BLOCK, &all, &mask);
  const ScopeExit unblock([&] { pthread_sigmask(SIG_SETMASK, &mask, nullptr); });
  const process::Lock lock;
  const sighandler_t installed = install();
  if (installed == SIG_ERR) return installed;
  const sighandler_t before = program_handler(number, installed);
  struct ::sigaction action{};
  real::sigaction(number, nullptr, &action);
  if (action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) change_action(number, &action, nullptr, may_wrap());
  return before;
}

}  // namespace

WEFT_WRAPPER(int, sigaction, (int number, const struct ::sigaction* action, struct ::sigaction* before)) {
  const process::Lock lock;
  return change_action(number, action, before, action != nullptr && may_wrap());
}
WEFT_TWIN(__sigaction, sigaction);

WEFT_WRAPPER(sighandler_t, signal, (int number, sighandler_t handler)) {
  return install_and_wrap(number, [&] { return real::signal(number, handler); });
}
WEFT_TWIN(bsd_signal, signal);
WEFT_TWIN(ssignal, signal);

WEFT_WRAPPER(sighandler_t, sysv_signal, (int number, sighandler_t handler)) {
  return install_and_wrap(number, [&] { return real::sysv_signal(number, handler); });
}
WEFT_TWIN(__sysv_signal, sysv_signal);

}  // namespace weft::sockets::wrap
