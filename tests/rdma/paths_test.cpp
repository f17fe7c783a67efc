// Rails and failover on rc. Runs in tools/rdma-lab with LAB_PAIRS=2: rxe0 and rxe2 are near, rxe1 and rxe3 far.
#include <algorithm>

#include "multipath/traffic.hpp"
#include "rdma/device_counters.hpp"

namespace weft::test {
namespace {

std::vector<LinkCase> rc_on_two_ports() { return {soft_roce_pairs("rc", {{"log", "off"}})}; }
LINK_SUITE(RcPaths, rc_on_two_ports);

constexpr std::size_t transfer_size = mib / 2;

void serve_transfers(Side& side) { serve_traffic(side, transfer_size); }

PathStatus path_named(const Peer& peer, const std::string& start) {
  for (const PathStatus& path : peer.paths()) {
    if ((path.link + " " + path.name).starts_with(start)) return path;
  }
  return {};
}

// Whether so many more bytes have come to each device, in packets that took few receives.
std::function<bool()> rdma_reaches(const std::vector<std::string>& devices) {
  const auto by_rdma = [](const std::string& device) {
    return static_cast<std::int64_t>(device_counter(device, "rcvd_pkts") - (3 * device_counter(device, "rdma_recvs")));
  };
  std::map<std::string, std::int64_t> before;
  for (const std::string& device : devices) before[device] = by_rdma(device);
  return [=] {
    return std::ranges::all_of(before, [&](const auto& each) { return by_rdma(each.first) - each.second > 300; });
  };
}

TEST_P(RcPaths, RdmaIsStripedOverBothPorts) {
  run(
      [](Side& near) {
        Traffic traffic(near, transfer_size);
        traffic.until(rdma_reaches({"rxe0", "rxe1", "rxe2", "rxe3"}));
        EXPECT_EQ(count_paths(near.peer, PathState::up), 2U) << near.peer.explain();
        EXPECT_GT(path_named(near.peer, "rc rxe2").bytes_sent, transfer_size);
        traffic.finish();
      },
      serve_transfers);
}

TEST_P(RcPaths, TwoWorkersMayShareBothPorts) {
  run(
      [](Side& near) {
        Traffic traffic(near, transfer_size);
        traffic.until(rdma_reaches({"rxe0", "rxe1"}));
        EXPECT_EQ(count_paths(near.peer, PathState::up), 2U) << near.peer.explain();
        traffic.finish();
      },
      serve_transfers, {.settings = {{"rdma_devices", "rxe0,rxe1"}}});
}

TEST_P(RcPaths, ASessionGoesOverTheOtherPortThenOverTcpAndThenBack) {
  run(
      [](Side& near) {
        const LabCables cables;
        Traffic traffic(near, transfer_size);
        traffic.round();
        cables.cut(0, Cut::silent);
        traffic.until(rdma_reaches({"rxe3"}));
        cables.cut(1, Cut::silent);
        traffic.until([&] { return path_named(near.peer, "tcp").bytes_sent > transfer_size; });
        cables.restore(0, Cut::silent);
        traffic.until(rdma_reaches({"rxe1"}));
        cables.restore(1, Cut::silent);
        EXPECT_EQ(near.peer.link(), "rc");
        EXPECT_GE(near.peer.statistics().paths_regained, 1U) << near.peer.explain();
        traffic.finish();
      },
      serve_transfers, {.settings = {{"failover", "yes"}, {"links", "rc,tcp"}}});
}

TEST_P(RcPaths, AKilledPeerIsSeen) {
  run(
      [](Side& near) {
        near.other->kill();
        near.until([&] { return near.peer.error() == Errc::peer_failed; });
        EXPECT_TRUE(mentions(near.peer.explain(), "its process ended"));
      },
      [](Side&) { sleep_until_killed(); }, {.settings = {{"failover", "yes"}}, .timeout = forever});
}

}  // namespace
}  // namespace weft::test
