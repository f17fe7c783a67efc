// Which port a worker takes, and what it says when it can have none.
#include <sys/resource.h>
#include <unistd.h>

#include <thread>

#include "deploying/support.hpp"
#include "support/pace.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

using Ports = OwnHost;

TEST_F(Ports, EveryWayOfListeningTakesTheFirstFreeOne) {
  add_interface("eth0", {"10.77.0.1/24"});
  const SettingMap ways[] = {{},
                             {{"interfaces", "eth0,lo"}},
                             {{"listen", "0.0.0.0:0"}},
                             {{"listen", ":0"}},
                             {{"listen", "10.77.0.1"}},
                             {{"listen", "[::]"}}};
  for (SettingMap settings : ways) {
    settings.insert({{"ports", "7500, 7400-7401"}, {"secret", "word"}});
    std::vector<Worker> workers;
    for (const std::uint16_t port : {7500, 7400, 7401}) {
      EXPECT_EQ(contact_of(workers.emplace_back(Options{.settings = settings})).port, port);
    }
    EXPECT_EQ(link_to(Address("10.77.0.1:7401"), {.links = "tcp", .secret = "word"}), "tcp");
    const Thrown error = failure_to_start(settings);
    EXPECT_EQ(error.code, Errc::address_in_use);
    EXPECT_TRUE(mentions(error.text, "WEFT_PORTS=7500,7400-7401"));
  }
}

TEST_F(Ports, OneThatIsTakenOnAnyChosenAddressIsPassedOver) {
  add_interface("eth0", {"10.77.0.1/24"});
  const Worker first({.listen = "127.0.0.1:7400"});
  const Worker second({.settings = {{"interfaces", "eth0,lo"}, {"ports", "7400:7401"}}});
  EXPECT_EQ(listening_ports(), (std::set<std::uint16_t>{7400, 7401}));
  EXPECT_EQ(failure_to_start({{"listen", "10.77.0.1:7400"}, {"open", "yes"}}).text, "");
}

TEST_F(Ports, ThatOfListenWinsOverTheRange) {
  EXPECT_EQ(contact_of(Worker({.listen = "127.0.0.1:9000", .settings = {{"ports", "7400-7409"}}})).port, 9000);
  for (const char* everywhere : {"9000", "*:9000", "\":9000\""}) {
    EXPECT_EQ(contact_of(Worker({.listen = everywhere, .secret = "word", .settings = {{"log", "off"}}})).port, 9000);
    EXPECT_EQ(failure_to_start({{"listen", everywhere}}).code, Errc::access_denied);
  }
}

TEST_F(Ports, AFailureNamesItsCause) {
  const Worker first({.listen = "127.0.0.1:7400"});
  const Thrown taken = failure_to_start({{"listen", "127.0.0.1:7400"}});
  EXPECT_EQ(taken.code, Errc::address_in_use);
  EXPECT_TRUE(mentions(taken.text, "WEFT_PORTS"));
  const Thrown foreign = failure_to_start({{"listen", "10.99.0.1:7400"}, {"open", "yes"}});
  EXPECT_EQ(foreign.code, Errc::invalid_argument);
  EXPECT_TRUE(mentions(foreign.text, "WEFT_ADVERTISE"));
}

TEST_F(Ports, APrivilegedOneIsCalledSo) {
  const Process user([](Pipe&) {
    checked(seteuid(65534), "seteuid");
    const Thrown error = failure_to_start({{"listen", "127.0.0.1:80"}});
    checked(seteuid(0), "seteuid");
    EXPECT_EQ(error.code, Errc::access_denied);
    EXPECT_TRUE(mentions(error.text, "CAP_NET_BIND_SERVICE"));
  });
}

TEST(PortList, AMalformedOneIsRefused) {
  for (const char* bad : {"0", "7409-7400", "7400-", "-7400", "7400-65536", "1-2-3", "http", "7400/tcp"}) {
    const Thrown error = failure_to_start({{"ports", bad}});
    EXPECT_EQ(error.code, Errc::invalid_argument) << bad;
    EXPECT_TRUE(mentions(error.text, "7400-7409"));
  }
}

TEST(Backlog, ADiallerWaitsUntilTheListenerHasDescriptorsAgain) {
  if (sanitized) GTEST_SKIP() << "UndefinedBehaviorSanitizer needs a pipe to check a virtual call";
  Process client([](Pipe& pipe) { EXPECT_EQ(link_to(Address(pipe.read()), {.links = "tcp"}), "tcp"); });
  Worker server;
  const std::string address = server.address().str();
  rlimit limit{};
  checked(getrlimit(RLIMIT_NOFILE, &limit), "getrlimit");
  const rlimit none{0, limit.rlim_max};
  checked(setrlimit(RLIMIT_NOFILE, &none), "setrlimit");
  client.pipe.write(address);
  std::this_thread::sleep_for(stretched(300ms));
  checked(setrlimit(RLIMIT_NOFILE, &limit), "setrlimit");
  client.join();
  EXPECT_EQ(server.counters().messages_received, 1U);
}

}  // namespace
}  // namespace weft::test
