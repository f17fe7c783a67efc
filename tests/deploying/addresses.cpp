// What an address names, and what is said of that which it leaves out.
#include <fmt/format.h>
#include <sched.h>
#include <sys/mount.h>

#include <fstream>

#include "deploying/support.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

using Candidates = OwnHost;

// Gives the calling process, which must have one thread, an /etc/hosts of its own.
void set_hosts_file(const std::string& text) {
  checked(unshare(CLONE_NEWNS), "unshare");
  checked(mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr), "mount");
  checked(mount("none", "/etc", "tmpfs", 0, nullptr), "mount");
  std::ofstream("/etc/hosts") << text;
  std::ofstream("/etc/host.conf") << "multi on\n";
  std::ofstream("/etc/nsswitch.conf") << "hosts: files\n";
}

TEST_F(Candidates, AdvertisedHostsAndPortsReplaceItsOwn) {
  const auto advertised = [](const std::string& text) {
    const Worker worker({.listen = "127.0.0.1:7400", .settings = {{"advertise", text}}});
    EXPECT_EQ(listening_ports(), std::set<std::uint16_t>{7400});
    Strings places;
    for (const SocketAddress& candidate : contact_of(worker).candidates) places.push_back(candidate.str());
    return places;
  };
  EXPECT_EQ(advertised("10.1.0.1:9400"), Strings{"10.1.0.1:9400"});
  EXPECT_EQ(advertised("10.1.0.1"), Strings{"10.1.0.1:7400"});
  EXPECT_EQ(advertised(":9400"), Strings{"127.0.0.1:9400"});
  EXPECT_EQ(advertised("fd00::1"), Strings{"[fd00::1]:7400"});
  EXPECT_EQ(advertised("'[fd00::1]:9400, 10.1.0.1'"), (Strings{"[fd00::1]:9400", "10.1.0.1:9400"}));
  EXPECT_EQ(advertised("none"), Strings{"127.0.0.1:7400"});
}

TEST_F(Candidates, AnAdvertisedAddressIsTheOneThatIsDialled) {
  const Worker worker({.settings = {{"advertise", "127.0.0.9"}}});
  Worker client({.links = "tcp"});
  const Peer peer = client.connect(worker.address());
  peer.send(Tag{1}, {}, {.until = Until::delivered}).get();
  EXPECT_TRUE(mentions(peer.explain(), "127.0.0.9"));
}

TEST_F(Candidates, AnAdvertisedRangeFollowsThePortThatWasTaken) {
  const Options options{.settings = {{"ports", "7400-7402"}, {"advertise", "10.1.0.1:9400-9402"}}};
  const Worker first(options), second(options);
  EXPECT_EQ(contact_of(first).port, 9400);
  EXPECT_EQ(contact_of(second).port, 9401);
  EXPECT_TRUE(mentions(logged_by([] { Worker({.settings = {{"ports", "7400-7402"}, {"advertise", ":9400"}}}); }),
                       "may not lead to this worker"));
}

TEST(Advertise, WhatNobodyCouldDialIsRefused) {
  for (const char* bad : {"0.0.0.0:9400", "[::]", "10.1.0.1:0", "10.1.0.1:", "10.1.0.1:65536", "9400", "[fd00::1",
                          "10.1.0.1:1,10.1.0.2:2", "10.1.0.1:9400-9409"}) {
    const Thrown error = failure_to_start({{"advertise", bad}});
    EXPECT_EQ(error.code, Errc::invalid_argument) << bad;
    EXPECT_TRUE(mentions(error.text, "WEFT_ADVERTISE"));
  }
}

TEST_F(Candidates, TheDefaultRouteAndBothFamiliesSurviveACrowd) {
  Strings aliases;
  for (int i = 0; i < 20; ++i) aliases.push_back(fmt::format("172.20.{}.1/24", i));
  add_interface("crowd0", aliases);
  add_interface("ib0", {"10.88.0.1/24"});
  add_interface("eth0", {"10.77.0.1/24", "fd77::1/64"});
  host->ip("route add default via 10.77.0.2");
  Strings hosts;
  const std::string log = logged_by([&] { hosts = hosts_of(Worker()); });
  ASSERT_EQ(hosts.size(), 16U);
  EXPECT_EQ(Strings(hosts.begin(), hosts.begin() + 3), (Strings{"10.77.0.1", "172.20.0.1", "10.88.0.1"}));
  EXPECT_EQ(hosts.back(), "fd77::1");
  for (const char* part : {"172.20.19.1", "WEFT_INTERFACES"}) EXPECT_TRUE(mentions(log, part));
  EXPECT_EQ(logged_by([] { Worker(); }), "");
}

TEST_F(Candidates, InterfacesArePickedByNamePatternSubnetAndExclusion) {
  add_interface("eth1", {"10.1.0.1/24", "fd01::1/64"});
  add_interface("eth10", {"10.10.0.1/24"});
  add_interface("docker0", {"172.17.0.1/16"});
  host->ip("address add 172.18.0.1/16 dev docker0 label docker0:1");
  const std::pair<const char*, Strings> cases[] = {{"eth1", {"10.1.0.1", "fd01::1"}},
                                                   {"eth10,eth", {"10.10.0.1", "10.1.0.1", "fd01::1"}},
                                                   {"ib*,ETH1?", {"10.10.0.1"}},
                                                   {"eth*,^eth1", {"10.10.0.1"}},
                                                   {"^docker,eth1,absent0", {"10.10.0.1"}},
                                                   {"^docker0,^10.0.0.0/8", {"fd01::1"}},
                                                   {"=docker0", {"172.17.0.1"}},
                                                   {"docker0:1", {"172.18.0.1"}},
                                                   {"10.8.0.0/13", {"10.10.0.1"}},
                                                   {"fd01::/16,172.17.0.1", {"fd01::1", "172.17.0.1"}},
                                                   {"10.1.*,lo", {"10.1.0.1", "127.0.0.1", "::1"}}};
  for (const auto& [list, hosts] : cases)
    EXPECT_EQ(hosts_of(Worker({.settings = {{"interfaces", list}}})), hosts) << list;
  for (const char* bad : {"ib*", "=eth", "eth2,eth1", "10.2.0.0/16", "10.1.0.0/33", "10.1/16", "^*", "eth1,^"}) {
    const Thrown error = failure_to_start({{"interfaces", bad}});
    EXPECT_EQ(error.code, Errc::invalid_argument) << bad;
    EXPECT_TRUE(mentions(error.text, "WEFT_INTERFACES"));
  }
}

TEST_F(Candidates, AnExcludedInterfaceIsNotListenedOn) {
  add_interface("eth0", {"10.77.0.1/24"});
  add_interface("docker0", {"172.17.0.1/16"});
  const Worker worker({.secret = "word", .settings = {{"interfaces", "^docker0"}, {"ports", "7400"}}});
  EXPECT_EQ(link_to(Address("10.77.0.1:7400"), {.links = "tcp", .secret = "word"}), "tcp");
  EXPECT_TRUE(mentions(link_to(Address("172.17.0.1:7400"), {.secret = "word"}), "refused"));
}

TEST_F(Candidates, LoopbackAloneEarnsAWarningUnlessItWasAskedFor) {
  add_interface("eth0", {"fd77::1/64"});
  const Process process([](Pipe&) {
    set_hosts_file("127.0.0.1 localhost\n127.0.1.1 node\n127.0.1.1 both\nfd77::1 both\n");
    const auto log_of = [](SettingMap settings) {
      settings["secret"] = "word";
      return logged_by([&] { Worker({.settings = settings}); });
    };
    for (const SettingMap& unmeant : {SettingMap{{"listen", "node:0"}}, SettingMap{{"listen", "0.0.0.0:0"}},
                                      SettingMap{{"interfaces", "^eth0"}}, SettingMap{{"advertise", "node"}}}) {
      EXPECT_TRUE(mentions(log_of(unmeant), "loopback only"));
    }
    for (const char* listen : {"localhost:0", "127.0.1.1:0", "[::1]:0", "both:0", ":0"}) {
      EXPECT_EQ(log_of({{"listen", listen}}), "");
    }
    EXPECT_EQ(log_of({{"interfaces", "lo"}}), "");
    EXPECT_EQ(hosts_of(Worker({.listen = "both:0", .secret = "word"})), Strings{"fd77::1"});
    EXPECT_EQ(hosts_of(Worker({.settings = {{"advertise", "both"}}})), Strings{"fd77::1"});
  });
}

}  // namespace
}  // namespace weft::test
