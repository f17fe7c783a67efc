// Each system call that Weft makes is denied in turn, as a container's or a service's seccomp filter would. Those
// without which glibc itself cannot run are left out: read, write, close, futex, and those for memory, signals and
// time.
#include <sys/syscall.h>

#include "limits/trial.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

struct Call {
  std::string name;
  long number;
  std::string needed_by;  // the links that cannot work without it
};

std::ostream& operator<<(std::ostream& out, const Call& call) { return out << call.name; }

std::vector<Call> calls() {
  const std::string none;
  const std::string all = "shm tcp udp";
#define CALL(name, needed_by) \
  Call { #name, SYS_##name, needed_by }
  // clang-format off
  return {
      CALL(accept4, all), CALL(bind, all), CALL(clone3, all), CALL(connect, all), CALL(epoll_create1, all),
      CALL(epoll_ctl, all), CALL(eventfd2, all), CALL(fcntl, "shm"), CALL(ftruncate, "shm"), CALL(geteuid, "shm"),
      CALL(getpeername, all), CALL(getrandom, all), CALL(getsockname, all), CALL(getsockopt, all), CALL(ioctl, none),
      CALL(listen, all), CALL(madvise, none), CALL(membarrier, none), CALL(memfd_create, "shm"),
      CALL(newfstatat, "shm"), CALL(openat, none), CALL(ppoll, none), CALL(prctl, none), CALL(prlimit64, none),
      CALL(recvfrom, all), CALL(recvmsg, all), CALL(sched_yield, none), CALL(sendmsg, all), CALL(sendto, all),
      CALL(setsockopt, all), CALL(shutdown, none), CALL(socket, all), CALL(socketpair, "shm"), CALL(uname, none),
#ifdef SYS_epoll_wait
      CALL(epoll_wait, all),
#else
      CALL(epoll_pwait, all),
#endif
  };
  // clang-format on
#undef CALL
}

using Denied = testing::TestWithParam<Call>;
INSTANTIATE_TEST_SUITE_P(, Denied, testing::ValuesIn(calls()), testing::PrintToStringParamName());

TEST_P(Denied, AWorkerWorksOrNamesTheCause) {
  if (sanitized) GTEST_SKIP() << "a sanitizer needs these calls itself";
  const Call& call = GetParam();
  // With tcp to fall back on, only what tcp needs is needed.
  for (const auto& [links, error] :
       {std::pair{"shm,tcp"s, EPERM}, std::pair{"tcp"s, ENOSYS}, std::pair{"udp"s, EPERM}}) {
    const Verdict verdict =
        run_trial({.links = links, .hinder = [&, code = error] { deny_system_call(call.number, code); }});
    if (mentions(call.needed_by, links.substr(links.size() - 3))) {
      EXPECT_TRUE(verdict.worked_or_named({call.name, std::strerror(error)})) << links;
    } else {
      EXPECT_TRUE(verdict.worked()) << links;
    }
  }
}

}  // namespace
}  // namespace weft::test
