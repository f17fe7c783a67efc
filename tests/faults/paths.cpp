// Odd networks, containers and limits.
#include <fcntl.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <sstream>

#include "support/system.hpp"
#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {
namespace {

Worker worker_on(const Host& host, Options options = {}) {
  const Inside inside(host);
  return Worker(std::move(options));
}

std::error_code greet(const Peer& peer) { return peer.send(tag, {}, {.until = Until::delivered}).wait().error; }

// This process is on the near host. A worker on the far one is only ever driven by its keeper, which stays there.
class Paths : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_HOSTS();
    if (!has_ipv6()) GTEST_SKIP() << "this machine has no IPv6";
    inside_.emplace(near_host.emplace());
    far_host.emplace();
  }

  void join(const std::vector<std::string>& near_addresses, const std::vector<std::string>& far_addresses) {
    const bool link_local = near_addresses.empty();
    for (const Host* host : {&*near_host, &*far_host})
      host->set("ipv6/conf/default/addr_gen_mode", link_local ? "0" : "1");
    near_host->plug(*far_host, "eth0");
    for (const std::string& address : near_addresses) near_host->ip("address add " + address + " dev eth0");
    for (const std::string& address : far_addresses) far_host->ip("address add " + address + " dev eth0");
  }

  // The default peer_timeout is 30 s, so this shows that no dead path was waited for.
  void expect_to_connect() const {
    const Worker far = worker_on(*far_host);
    Worker near;
    const Peer peer = near.connect(far.address());
    const auto start = Clock::now();
    EXPECT_EQ(greet(peer), no_error) << peer.explain();
    RecordProperty("milliseconds", static_cast<int>((Clock::now() - start) / 1ms));
    EXPECT_LT(Clock::now() - start, stretched(3s));
    EXPECT_EQ(peer.link(), "tcp");
    EXPECT_TRUE(mentions(peer.explain(), "shm"));
    EXPECT_EQ(far.counters().messages_received, 1U);
  }

  // Each of `parts` must be in the text of the failure.
  void expect_failure(Options far_options, Options near_options, Errc code,
                      const std::vector<std::string>& parts) const {
    far_options.settings["log"] = "off";
    const Worker far = worker_on(*far_host, far_options);
    near_options.peer_timeout = short_timeout();
    Worker near(near_options);
    const Thrown error = thrown([&] { near.connect(far.address()).send(tag, {}).get(); });
    EXPECT_EQ(error.code, code) << error.text;
    for (const std::string& part : parts) EXPECT_TRUE(mentions(error.text, part));
  }

  std::optional<Host> near_host, far_host;

 private:
  std::optional<Inside> inside_;
};

TEST_F(Paths, NoRouteIsNamed) {
  join({"10.77.0.1/24"}, {"10.88.0.2/24"});
  expect_failure({}, {}, Errc::unreachable, {"10.88.0.2", "network is unreachable"});
}

TEST_F(Paths, ARefusedPortIsNamed) {
  join({"10.77.0.1/24"}, {"10.77.0.2/24"});
  Worker near;
  const Thrown error = thrown([&] { near.connect("10.77.0.2:7400").send(tag, {}).get(); });
  EXPECT_EQ(error.code, Errc::unreachable);
  EXPECT_TRUE(mentions(error.text, "10.77.0.2:7400"));
  EXPECT_TRUE(mentions(error.text, "refused"));
}

TEST_F(Paths, DroppedPacketsAreNamedForEveryAddress) {
  join({"10.77.0.1/24", "fd77::1/64"}, {"10.77.0.2/24", "fd77::2/64"});
  for (const char* address : {"10.77.0.2", "fd77::2"}) near_host->drop_packets_to(address, "eth0");
  expect_failure({}, {}, Errc::unreachable, {"10.77.0.2", "fd77::2", "no answer"});
}

TEST_F(Paths, NoLinkInCommonIsNamed) {
  join({"10.77.0.1/24"}, {"10.77.0.2/24"});
  expect_failure({.links = "shm"}, {.links = "tcp"}, Errc::unreachable, {"tcp", "WEFT_LINKS"});
}

TEST_F(Paths, OnlyIpv4AgainstOnlyIpv6IsNamed) {
  join({"10.77.0.1/24"}, {"fd77::2/64"});
  expect_failure({}, {}, Errc::unreachable, {"fd77::2", "IPv6"});
}

TEST_F(Paths, AWrongSecretIsNamed) {
  join({"10.77.0.1/24"}, {"10.77.0.2/24"});
  expect_failure({.secret = "one"}, {.secret = "another"}, Errc::access_denied, {"10.77.0.2", "secret"});
}

TEST_F(Paths, AContainerBridgeThatBothHostsOwnNeverLeadsToTheWrongWorker) {
  const Host containers[2];
  for (const int i : {0, 1}) {
    const Host& host = i == 0 ? *near_host : *far_host;
    host.plug(containers[i], "aaa0");
    host.ip("address add 172.17.0.1/16 dev aaa0");
  }
  join({"192.168.77.1/24"}, {"192.168.77.2/24"});
  far_host->set("ipv4/ip_local_port_range", "20000 20000");
  const Worker wrong({.listen = "0.0.0.0:20000", .settings = {{"open", "yes"}, {"log", "off"}}});
  expect_to_connect();
  EXPECT_EQ(wrong.counters().messages_received, 0U);
}

TEST_F(Paths, OnlyIpv6Connects) {
  join({"fd77::1/64"}, {"fd77::2/64"});
  expect_to_connect();
}

TEST_F(Paths, OnlyLinkLocalAddressesConnect) {
  const Host elsewhere;
  near_host->plug(elsewhere, "aaa0");
  join({}, {});
  expect_to_connect();
}

TEST_F(Paths, DualStackWithIpv6DroppedConnects) {
  join({"10.77.0.1/24", "fd77::1/64"}, {"10.77.0.2/24", "fd77::2/64"});
  near_host->drop_packets_to("fd77::2", "eth0");
  expect_to_connect();
}

TEST_F(Paths, DualStackWithIpv4DroppedConnects) {
  join({"10.77.0.1/24", "fd77::1/64"}, {"10.77.0.2/24", "fd77::2/64"});
  near_host->drop_packets_to("10.77.0.2", "eth0");
  expect_to_connect();
}

TEST_F(Paths, AWorkerNeverListensWiderThanAsked) {
  join({"10.77.0.1/24", "fd77::1/64"}, {"10.77.0.2/24", "fd77::2/64"});
  far_host->set("ipv4/ip_local_port_range", "20000 20000");
  const std::pair<Options, const char*> cases[] = {{{.listen = "127.0.0.1:20000"}, "10.77.0.2:20000"},
                                                   {{.listen = "[fd77::2]:20000", .secret = "s"}, "10.77.0.2:20000"},
                                                   {{.listen = "0.0.0.0:20000", .secret = "s"}, "[fd77::2]:20000"},
                                                   {{.settings = {{"interfaces", "lo"}}}, "10.77.0.2:20000"}};
  for (const auto& [options, elsewhere] : cases) {
    const Worker far = worker_on(*far_host, options);
    Worker near({.secret = "s"});
    const Peer peer = near.connect(elsewhere);
    EXPECT_EQ(greet(peer), Errc::unreachable) << options.listen;
    EXPECT_TRUE(mentions(peer.explain(), "connection refused"));
  }
}

TEST_F(Paths, TwoHundredInterfacesDoNotSlowTheStart) {
  join({"10.77.0.1/24"}, {"10.77.0.2/24"});
  std::ostringstream commands;
  for (int i = 0; i < 200; ++i) {
    // They are younger than eth0, as those of containers are.
    if (i % 2 == 0) {
      commands << "link add name v" << i << " index " << 5100 + i << " type veth peer name v" << i + 1 << " index "
               << 5101 + i << "\n";
    }
    commands << "address add 172.20." << i << ".1/24 dev v" << i << "\nlink set v" << i << " up\n";
  }
  far_host->ip(commands.str());
  Duration least = forever;
  for (int attempt = 0; attempt < 5; ++attempt) {
    const auto before = cpu_time();
    const Worker worker = worker_on(*far_host);
    least = std::min(least, cpu_time() - before);
  }
  EXPECT_TRUE(sanitized || least < stretched(20ms)) << least / 1us << " us of CPU";
  expect_to_connect();
}

using Confinement = std::function<void(const std::function<void()>& body)>;

// Two processes, each confined in its own way, move a message and reach each other's memory. Returns the explanation.
std::string exchange(const Confinement& first, const Confinement& second, const std::string& expected_link) {
  const auto play = [&](const Confinement& confine, Pipe& pipe, bool dials) {
    confine([&] {
      Worker worker;
      const Target target(worker, Kind::exposed, large);
      pipe.write(worker.address().str());
      const std::string address = pipe.read();
      const RemoteKey own = target.key();
      RemoteKey key{};
      Peer peer = dials ? worker.connect(address) : Peer();
      if (dials) peer.send(tag, bytes_of(own)).get();
      peer = worker.receive(tag, bytes_of(key)).get().peer;
      if (!dials) peer.send(tag, bytes_of(own)).get();
      const Data source = pattern(large, 1);
      peer.put(key, 0, source, {.notify = tag}).get();
      worker.receive(tag, {}).get();
      EXPECT_TRUE(has_pattern(target.bytes(), 1));
      EXPECT_EQ(peer.link(), expected_link) << peer.explain();
      pipe.write(peer.explain());
      pipe.read();
    });
  };
  const Process dialler([&](Pipe& pipe) { play(first, pipe, true); });
  const Process listener([&](Pipe& pipe) { play(second, pipe, false); });
  std::string explanation;
  for (int round = 0; round < 2; ++round) {
    explanation = dialler.pipe.read();
    dialler.pipe.write(listener.pipe.read());
    listener.pipe.write(explanation);
  }
  return explanation;
}

void unconfined(const std::function<void()>& body) { body(); }

Confinement without(long system_call) {
  return [=](const std::function<void()>& body) {
    deny_system_call(system_call);
    body();
  };
}

TEST(Containers, WithoutMembarrierSharedMemoryStillWorks) {
  exchange(without(SYS_membarrier), unconfined, "shm");
  exchange(unconfined, without(SYS_membarrier), "shm");
  exchange(without(SYS_membarrier), without(SYS_membarrier), "shm");
}

TEST(Containers, WithoutMemfdTheNextLinkIsTakenAndTheReasonGiven) {
  EXPECT_TRUE(mentions(exchange(without(SYS_memfd_create), unconfined, "tcp"), "memfd_create"));
  EXPECT_TRUE(mentions(exchange(unconfined, without(SYS_memfd_create), "tcp"), "memfd_create"));
}

TEST(Containers, AnotherUserGetsTheNextLinkAndTheReason) {
  if (getuid() != 0) GTEST_SKIP() << "only root can become another user";
  const auto as_nobody = [](const std::function<void()>& body) {
    checked(setuid(65534), "setuid");
    // The change of user has cleared both.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 1);
    body();
  };
  EXPECT_TRUE(mentions(exchange(unconfined, as_nobody, "tcp"), "user"));
}

TEST(Containers, TwoThatAreBothProcessOneInTheirOwnPidIpcAndMountNamespacesShareMemory) {
  SKIP_WITHOUT_HOSTS();
  if (sanitized) GTEST_SKIP() << "the sanitizers need a /proc of their own PID namespace";
  const auto contained = [](const std::function<void()>& body) {
    checked(unshare(CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWNS), "unshare");
    const pid_t first = checked(fork(), "fork");
    if (first == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      EXPECT_EQ(getpid(), 1);
      return body();
    }
    int status = 0;
    checked(waitpid(first, &status, 0), "waitpid");
    EXPECT_EQ(status, 0);
  };
  exchange(contained, contained, "shm");
}

// Takes every descriptor that the process may still open.
class NoDescriptors {
 public:
  NoDescriptors() {
    checked(getrlimit(RLIMIT_NOFILE, &before_), "getrlimit");
    const rlimit low{.rlim_cur = 128, .rlim_max = before_.rlim_max};
    checked(setrlimit(RLIMIT_NOFILE, &low), "setrlimit");
    for (int fd = 0; (fd = open("/dev/null", O_RDONLY | O_CLOEXEC)) >= 0;) taken_.push_back(fd);
  }
  NoDescriptors(const NoDescriptors&) = delete;
  NoDescriptors& operator=(const NoDescriptors&) = delete;
  ~NoDescriptors() {
    for (const int fd : taken_) close(fd);
    setrlimit(RLIMIT_NOFILE, &before_);
  }

 private:
  rlimit before_{};
  std::vector<int> taken_;
};

class OutOfDescriptors : public LinkTest {
  void SetUp() override {
#ifdef WEFT_SANITIZED
    GTEST_SKIP() << "UndefinedBehaviorSanitizer needs a pipe to check a virtual call";
#endif
    LinkTest::SetUp();
  }
};
ON_LINKS(OutOfDescriptors, main_links);

TEST_P(OutOfDescriptors, DiallingFailsWithTheLimitsNameAndRecovers) {
  run(
      [](Side& near) {
        {
          const NoDescriptors none;
          EXPECT_TRUE(mentions(thrown([&] { near.peer.send(tag, {}).get(); }).text, "RLIMIT_NOFILE"));
        }
        EXPECT_EQ(greet(near.worker->connect(near.other_address)), no_error);
      },
      [](Side&) {}, {.cold = true});
}

TEST_P(OutOfDescriptors, AcceptingNamesTheLimitDoesNotSpinAndRecovers) {
  run(
      [](Side& near) {
        near.sync();
        EXPECT_EQ(greet(near.peer), Errc::unreachable);
        near.sync();
        near.sync();
        EXPECT_EQ(greet(near.worker->connect(near.other_address)), no_error);
      },
      [](Side& far) {
        testing::internal::CaptureStderr();
        {
          const NoDescriptors none;
          const auto before = cpu_time();
          far.sync();
          while (!far.pipe.readable()) far.worker->wait(100ms);
          far.sync();
          EXPECT_LT(cpu_time() - before, short_timeout() / 4);
        }
        EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(), "RLIMIT_NOFILE"));
        far.sync();
      },
      {.timeout = short_timeout(), .cold = true});
}

}  // namespace
}  // namespace weft::test
