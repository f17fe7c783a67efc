// Which paths there are, and how much each is given.
#include <gtest/gtest.h>

#include <deque>

#include "connect/address_pairs.hpp"
#include "protocol/bond/governor.hpp"
#include "support/pace.hpp"

namespace weft::test {
namespace {

SocketAddress ip(const std::string& text, std::uint16_t port = 0) { return resolve(text, port, true).at(0); }

// Each interface is a name and an address in a /24; the first connection joins the first of each.
using Addresses = std::vector<std::pair<std::string, std::string>>;
std::vector<std::string> paths_between(const Addresses& here, const Addresses& there) {
  std::vector<Interface> own;
  for (const auto& [name, address] : here) {
    own.push_back({.name = name, .address = ip(address), .bridge = name == "docker0", .prefix = 24});
  }
  Hello theirs{.port = 7000};
  for (const auto& [name, address] : there) {
    theirs.candidates.push_back(ip(address, 7000));
    theirs.multipath.interfaces.push_back(name == "docker0" ? Multipath::no_interface : name.back());
  }
  std::vector<std::string> names;
  for (const AddressPair& pair : pair_addresses({true, own[0].address, theirs.candidates[0]}, {}, theirs, own)) {
    names.push_back(path_name(pair.local, pair.remote) + (pair.use == AddressPair::Use::crossed ? ", crossed" : ""));
  }
  return names;
}

using Names = std::vector<std::string>;

TEST(AddressPairs, TwoAddressesOfOneInterfaceAreOnePath) {
  EXPECT_EQ(paths_between({{"eth0", "10.0.0.1"}, {"eth0:1", "10.0.1.1"}}, {{"eth0", "10.0.0.2"}, {"eth0", "10.0.1.2"}}),
            Names{"10.0.0.1 to 10.0.0.2"});
}

TEST(AddressPairs, InterfacesOfOneSubnetPairOff) {
  EXPECT_EQ(paths_between({{"eth0", "10.0.0.1"}, {"eth1", "10.0.0.3"}}, {{"eth0", "10.0.0.2"}, {"eth1", "10.0.0.4"}}),
            (Names{"10.0.0.1 to 10.0.0.2", "10.0.0.3 to 10.0.0.4", "10.0.0.3 to 10.0.0.2, crossed",
                   "10.0.0.1 to 10.0.0.4, crossed"}));
}

TEST(AddressPairs, OneInterfaceMayFaceSeveral) {
  EXPECT_EQ(paths_between({{"eth0", "10.0.0.1"}}, {{"eth0", "10.0.0.2"}, {"eth1", "10.0.0.4"}}),
            (Names{"10.0.0.1 to 10.0.0.2", "10.0.0.1 to 10.0.0.4"}));
}

TEST(AddressPairs, BridgesAndThisHostsOwnAddressesLeadToNoPeer) {
  EXPECT_EQ(paths_between({{"eth0", "10.0.0.1"}, {"docker0", "172.17.0.1"}, {"eth1", "192.168.1.1"}},
                          {{"eth0", "10.0.0.2"}, {"docker0", "172.17.0.2"}, {"eth1", "192.168.1.1"}}),
            Names{"10.0.0.1 to 10.0.0.2"});
}

TEST(AddressPairs, ADiallerBehindNatCannotBeDialledBack) {
  const Hello theirs{.port = 7000, .candidates = {ip("192.168.1.1", 7000)}, .multipath = {.interfaces = {0}}};
  EXPECT_TRUE(pair_addresses({false, ip("10.0.0.1"), ip("10.0.0.9", 5555)}, {}, theirs, {}).empty());
}

// A rail of fixed speed, on a clock of the test's own.
struct Modelled {
  double rate;
  Gauge gauge{};
  std::deque<std::pair<Time, std::size_t>> arrivals{};
};

// The time that each of `count` transfers of 1 MiB takes on average, if each waits for the last.
double seconds_each(std::vector<Modelled> rails, int count) {
  const Time start = Time() + 1h;
  Time now = start;
  for (int transfer = 0; transfer < count; ++transfer) {
    for (std::size_t left = mib;;) {
      Earliest<Modelled> earliest(now);
      for (Modelled& rail : rails) earliest.consider(rail, rail.gauge, std::min(left, 128 * kib));
      if (Modelled* const rail = earliest.rail()) {
        const Time from = rail->arrivals.empty() ? now : rail->arrivals.back().first;
        const Gauge::Seconds takes(static_cast<double>(earliest.size()) / rail->rate);
        rail->arrivals.emplace_back(from + std::chrono::duration_cast<Duration>(takes), earliest.size());
        rail->gauge.on_sent(earliest.size(), now);
        left -= earliest.size();
        continue;
      }
      const auto next_of = [](const Modelled& each) { return each.arrivals.empty() ? never : each.arrivals[0].first; };
      Modelled& next = *std::ranges::min_element(rails, {}, next_of);
      if (next.arrivals.empty()) break;
      now = next_of(next);
      next.gauge.on_arrived(next.arrivals[0].second, now);
      next.arrivals.pop_front();
    }
  }
  return Gauge::Seconds(now - start).count() / count;
}

TEST(Scheduling, EqualRailsShareAndASlowOneCostsNothingOnceItIsKnown) {
  constexpr double fast = 50e6, alone = mib / fast;
  EXPECT_LT(seconds_each({{fast}, {fast}, {fast}, {fast}}, 200), alone / 3.5);
  EXPECT_LT(seconds_each({{fast}, {fast / 10}}, 200), alone);
  EXPECT_LT(seconds_each({{fast / 10}, {fast}}, 200), alone);
  EXPECT_LT(seconds_each({{fast}, {fast / 100}}, 2000), alone * 1.01);
}

// The share of the time in which it stripes.
double striping_share(double striped_rate, double lone_rate) {
  Governor governor;
  Time now = Time() + 1h;
  governor.on_busy(now);
  int striped = 0;
  for (int step = 0; step < 10'000; ++step) {
    striped += governor.stripes() ? 1 : 0;
    governor.on_delivered(static_cast<std::size_t>((governor.stripes() ? striped_rate : lone_rate) / 1000), now += 1ms);
  }
  return striped / 10'000.0;
}

TEST(Scheduling, StripingStopsWhereItIsSlower) {
  EXPECT_EQ(striping_share(100e6, 50e6), 1);
  EXPECT_GT(striping_share(4e9, 2e9), 0.97);
  EXPECT_LT(striping_share(5e9, 7e9), 0.03);
}

}  // namespace
}  // namespace weft::test
