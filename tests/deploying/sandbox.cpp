// Workers in a service that may open only some families of sockets.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "deploying/support.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

using Sandbox = OwnHost;

// For this thread, and those that it starts.
void deny_family(unsigned family, unsigned error) {
  sock_filter steps[] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_socket, 0, 2),
                         BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, args)),
                         BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, family, 1, 0),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
                         BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error)};
  const sock_fprog program{std::size(steps), steps};
  checked(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "prctl");
  checked(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "prctl");
}

// Runs `body` in a process for each of the errors with which sandboxes refuse.
void without(std::initializer_list<unsigned> families, const std::function<void()>& body) {
  for (const unsigned error : {EAFNOSUPPORT, EPERM, EACCES}) {
    const Process process([&](Pipe&) {
      for (const unsigned family : families) deny_family(family, error);
      body();
    });
  }
}

TEST_F(Sandbox, WithoutNetlinkTheAddressIsTheSame) {
  add_interface("eth0", {"10.77.0.1/24", "fd77::1/64", "fe80::1/64"});
  without({AF_NETLINK}, [] {
    for (const char* list : {"", "eth0"}) {
      const Worker worker({.settings = {{"interfaces", list}}});
      EXPECT_EQ(hosts_of(worker), (Strings{"10.77.0.1", "fd77::1", "fe80::1"}));
      EXPECT_EQ(link_to(worker.address(), {.links = "tcp"}), "tcp");
    }
  });
}

TEST_F(Sandbox, WithNoListOfInterfacesOnlyAWorkerThatNeedsOneFails) {
  without({AF_NETLINK}, [] {
    deny_system_call(SYS_ioctl);
    EXPECT_EQ(
        logged_by([] { EXPECT_EQ(link_to(Worker({.listen = "127.0.0.1:0"}).address(), {.links = "shm"}), "shm"); }),
        "");
    EXPECT_TRUE(mentions(logged_by([] { Worker(); }), "AF_NETLINK"));
    EXPECT_TRUE(mentions(failure_to_start({{"interfaces", "lo"}}).text, "AF_NETLINK"));
  });
}

TEST_F(Sandbox, APortThatCannotBeLearntIsNotNamed) {
  const Process process([](Pipe&) {
    deny_system_call(SYS_getsockname);
    EXPECT_TRUE(mentions(failure_to_start({{"listen", "127.0.0.1:0"}}).text, "getsockname"));
    const Worker worker({.settings = {{"log", "off"}}});
    EXPECT_EQ(hosts_of(worker), Strings{});
    EXPECT_EQ(link_to(worker.address(), {.links = "shm"}), "shm");
  });
}

TEST_F(Sandbox, WithoutIpv6TheAddressNamesNone) {
  add_interface("eth0", {"10.77.0.1/24", "fd77::1/64"});
  without({AF_INET6}, [] {
    for (const char* list : {"", "eth0"}) {
      const Worker worker({.settings = {{"interfaces", list}}});
      EXPECT_EQ(hosts_of(worker), Strings{"10.77.0.1"});
      EXPECT_EQ(link_to(worker.address(), {.links = "tcp"}), "tcp");
    }
  });
}

TEST_F(Sandbox, WithOnlyUnixSocketsSharedMemoryWorks) {
  without({AF_NETLINK, AF_INET, AF_INET6}, [] {
    EXPECT_EQ(logged_by([] { EXPECT_EQ(link_to(Worker({.links = "shm"}).address(), {.links = "shm"}), "shm"); }), "");
    EXPECT_TRUE(mentions(logged_by([] { Worker(); }), "other hosts cannot dial"));
    const Thrown error = failure_to_start({{"listen", "127.0.0.1:0"}});
    EXPECT_EQ(error.code, Errc::unsupported);
    EXPECT_TRUE(mentions(error.text, "AF_INET"));
  });
}

TEST_F(Sandbox, WithoutUnixSocketsTcpWorks) {
  without({AF_NETLINK, AF_UNIX}, [] { EXPECT_EQ(link_to(Worker().address()), "tcp"); });
}

TEST_F(Sandbox, AClientThatMayNotListenStillDials) {
  Process client([](Pipe& pipe) {
    deny_system_call(SYS_listen);
    EXPECT_EQ(link_to(Address(pipe.read()), {.links = "tcp", .settings = {{"log", "off"}}}), "tcp");
  });
  const Worker server;
  client.pipe.write(server.address().str());
  client.join();
}

}  // namespace
}  // namespace weft::test
