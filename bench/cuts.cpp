// How long traffic stands still when a path fails, and how soon a killed peer is seen, with failover. It runs on the
// tests' hosts, and so needs root.
#include <algorithm>
#include <cstdio>
#include <thread>

#include "multipath/traffic.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

constexpr int rounds = 9;

std::vector<LinkCase> with_failover() {
  const SettingMap settings{{"failover", "yes"}, {"log", "off"}};
  return {over_paths("tcp", "tcp", 2, settings), over_paths("udp", "udp", 2, settings)};
}
LINK_SUITE(Pause, with_failover);

void report(const std::string& link, const std::string& what, std::vector<Duration> times, Duration target) {
  std::ranges::sort(times);
  const auto milliseconds = [](Duration time) { return std::chrono::duration<double, std::milli>(time).count(); };
  std::printf("%-4s %-32s median %6.1f ms, longest %6.1f ms\n", link.c_str(), what.c_str(),
              milliseconds(times[times.size() / 2]), milliseconds(times.back()));
  EXPECT_LT(times.back(), target);
}

TEST_P(Pause, AfterACut) {
  allow(300s);
  const TwoHosts& hosts = stage.value().hosts.value();
  const std::map<std::string, std::optional<Cut>> faults{
      {"packets vanish", Cut::silent}, {"one way", Cut::far_to_near}, {"link down", Cut::link_down}, {"reset", {}}};
  for (const auto& [name, cut] : faults) {
    if (!cut && link() == "udp") continue;
    for (const std::size_t size : {std::size_t{8}, mib}) {
      std::vector<Duration> times;
      const Body drive = [&, how = cut](Side& side) {
        Traffic traffic(side, size);
        traffic.round();
        std::atomic<bool> done = false;
        const std::jthread fault([&] {
          how ? hosts.cut(0, *how) : hosts.reset(0, End::far);
          done = true;
        });
        int afterwards = 0;
        times.push_back(traffic.until([&] { return done && ++afterwards > 3; }));
        if (how) hosts.restore(0, *how);
        traffic.finish();
      };
      for (int round = 0; round < rounds; ++round) run(drive, [&](Side& side) { serve_traffic(side, size); });
      report(link(), name + ", " + std::to_string(size) + " bytes", times, 1s);
    }
  }
}

// On udp, only the ICMP that a packet draws shows that the peer has gone, and Linux sends six of those in a row.
TEST_P(Pause, UntilADeathIsSeen) {
  stage.value().hosts.value().far.set("ipv4/icmp_ratemask", "0");
  std::vector<Duration> times;
  const Body kill = [&](Side& near) {
    const auto start = Clock::now();
    near.other->kill();
    EXPECT_EQ(near.peer.send(tag, {}, {.until = Until::delivered}).wait().error, Errc::peer_failed);
    times.push_back(Clock::now() - start);
  };
  for (int round = 0; round < rounds; ++round) run(kill, [](Side&) { sleep_until_killed(); });
  report(link(), "a killed peer", times, 100ms);
}

}  // namespace
}  // namespace weft::test
