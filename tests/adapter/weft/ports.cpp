// Which ports are opened and chosen, and what is said when none is.
#include <sched.h>

#include <list>

#include "adapter/weft/hosts.hpp"

namespace weft::test {
namespace {

using Ports = OnModel;

bool in_use(const std::string& device) { return model::counters(device).alive.qps != 0; }

// Those of `devices` that have a queue pair.
std::string used_of(std::initializer_list<const char*> devices) {
  std::string used;
  for (const char* const device : devices) used += in_use(device) ? device + " "s : "";
  return used;
}

TEST_F(Ports, AFastRoutedOneBeatsASlowOneInTheSameSubnet) {
  SKIP_WITHOUT_HOSTS();
  const TwoHosts hosts;
  const Inside inside(hosts.near);
  for (const char* const address : {"10.1.0.0/31", "10.2.0.0/31", "10.9.0.1/24", "10.9.0.2/24"}) {
    ASSERT_EQ(std::system(("ip address add "s + address + " dev lo").c_str()), 0);
  }
  model::set_devices({{.name = "a0", .gigabits = 25, .ip = "10.9.0.1"},
                      {.name = "a1", .gigabits = 400, .ip = "10.1.0.0"},
                      {.name = "b0", .gigabits = 25, .ip = "10.9.0.2"},
                      {.name = "b1", .gigabits = 400, .ip = "10.2.0.0"}});
  {
    const Two two("a*", "b*");
    EXPECT_EQ(used_of({"a0", "a1", "b0", "b1"}), "a1 b1 ");
  }
  const Two slow_dialler("a0", "b*");
  EXPECT_EQ(used_of({"b0", "b1"}), "b0 ");
}

TEST_F(Ports, ANearOneBeatsAFarOneButNotAFasterOne) {
  cpu_set_t all, one;
  checked(sched_getaffinity(0, sizeof all, &all), "sched_getaffinity");
  const int cpu = sched_getcpu();
  CPU_ZERO(&one);
  CPU_SET(cpu, &one);
  checked(sched_setaffinity(0, sizeof one, &one), "sched_setaffinity");
  const std::string here = "2000-2003," + std::to_string(cpu), elsewhere = "2004-2007";
  model::set_devices({{.name = "a0", .cpus = elsewhere},
                      {.name = "a1", .cpus = here},
                      {.name = "a2", .cpus = elsewhere},
                      {.name = "b0", .gigabits = 25, .cpus = here},
                      {.name = "b1", .cpus = elsewhere}});
  for (int i = 0; i < 4; ++i) {
    const Two two("a*", "b*");
    EXPECT_EQ(used_of({"a0", "a1", "a2", "b0", "b1"}), "a1 b1 ");
  }
  sched_setaffinity(0, sizeof all, &all);
}

TEST_F(Ports, RanksSpreadEvenlyOverEqualOnes) {
  std::vector<model::Device> devices{{"far"}};
  for (int i = 0; i < 8; ++i) devices.push_back({"a" + std::to_string(i)});
  model::set_devices(devices);
  Worker far = worker_on("far");
  std::list<Worker> ranks;
  for (std::size_t each = 1; each <= 2; ++each) {
    for (int i = 0; i < 8; ++i) {
      ranks.emplace_back(worker_on("a*")).connect(far.address()).send(tag, {}, {.until = Until::delivered}).get();
    }
    for (int i = 0; i < 8; ++i) EXPECT_EQ(model::counters("a" + std::to_string(i)).alive.qps, each);
  }
}

TEST_F(Ports, ThePairThatSharesAFabricIsFoundAndTheOthersAreClosedAgain) {
  model::set_devices({{.name = "a0", .fabric = 1},
                      {.name = "a1", .fabric = 2},
                      {.name = "b0", .fabric = 3},
                      {.name = "b1", .fabric = 2}});
  Two two("a0,a1", "b0,b1");
  EXPECT_EQ(two.peer.link(), "rc") << two.peer.explain();
  EXPECT_TRUE(mentions(two.peer.explain(), "rc: failed on a0:1: nothing came back"));
  two.until([] { return model::counters("a0").alive.contexts + model::counters("b0").alive.contexts == 0; });
  EXPECT_EQ(used_of({"a1", "b1"}), "a1 b1 ");
  EXPECT_EQ(warnings(), "");
}

TEST_F(Ports, OneOfAnotherKindIsPassedOver) {
  model::set_devices(
      {{.name = "a0", .gigabits = 400}, {.name = "a1", .ip = "127.0.0.1"}, {.name = "b0", .ip = "127.0.0.1"}});
  const Two two("a*", "b0", {{"ib_roce_reachability_mode", "all"}});
  EXPECT_EQ(two.peer.link(), "rc") << two.peer.explain();
  EXPECT_TRUE(mentions(two.peer.explain(), "one is InfiniBand and the other RoCE"));
}

TEST_F(Ports, BothEndsWarnOnceIfNoPairWorks) {
  model::set_devices({{.name = "a0", .fabric = 1}, {.name = "b0", .fabric = 2}, {.name = "b1", .fabric = 3}});
  Two two("a0", "b*");
  EXPECT_EQ(two.peer.link(), "tcp");
  const std::string said = warnings();
  EXPECT_EQ(std::ranges::count(said, '\n'), 2) << said;
  EXPECT_TRUE(
      mentions(said, "is reached over tcp, though this host has an RDMA device: rc was tried, and nothing came back"));

  const Worker third = worker_on("b0", {{"ib_max_num_eps", "0"}, {"log", "off"}});
  two.finish(two.near.connect(third.address()).send(tag, {}, {.until = Until::delivered}));
  EXPECT_EQ(warnings(), said);
}

TEST_F(Ports, NothingIsSaidWithoutADeviceOrIfRdmaIsNotWanted) {
  EXPECT_EQ(Two({{"links", "^rc,shm"}}).peer.link(), "tcp");
  model::set_devices({});
  EXPECT_EQ(Two("", "").peer.link(), "tcp");
  EXPECT_EQ(warnings(), "");
}

TEST_F(Ports, RcTakesTheLowestServiceLevelWithAdaptiveRouting) {
  model::set_devices({{.name = "near", .adaptive_levels = 0x0a00}, {.name = "far"}});
  const auto levels = [](const SettingMap& settings) {
    const Two two("near", "far", settings);
    return std::pair(model::counters("near").last.service_level, model::counters("far").last.service_level);
  };
  EXPECT_EQ(levels({}), std::pair(9U, 0U));
  EXPECT_EQ(levels({{"ib_sl", "2"}}), std::pair(2U, 2U));
  EXPECT_EQ(levels({{"links", "ud"}}), std::pair(0U, 0U));
}

}  // namespace
}  // namespace weft::test
