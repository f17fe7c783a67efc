// Large transfers use every path, and nothing else opens one.
#include "multipath/traffic.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

std::vector<LinkCase> over_three_paths() {
  return {over_paths("tcp", "tcp", 3), over_paths("udp", "udp", 3),
          over_paths("tcp_encrypted", "tcp", 3, {{"encrypt", "yes"}})};
}

class Rails : public LinkTest {
 protected:
  // So that the paths are the limit, and not the processors.
  void slow_down() const {
    for (std::size_t path = 0; path < 3; ++path) hosts().shape(path, 400);
  }
  const TwoHosts& hosts() const { return stage.value().hosts.value(); }
};
ON_LINKS(Rails, over_three_paths);

void serve_megabytes(Side& side) { serve_traffic(side, mib); }

void carry_over_all_paths(Side& side) {
  Traffic traffic(side, mib);
  traffic.until([&] {
    const std::vector<PathStatus> paths = side.peer.paths();
    const auto is_busy = [](const PathStatus& each) { return std::min(each.bytes_sent, each.bytes_received) > mib; };
    return std::ranges::count_if(paths, is_busy) == 3;
  });
  EXPECT_EQ(count_paths(side.peer, PathState::up), 3U) << side.peer.explain();
  EXPECT_EQ(side.peer.statistics().paths_lost, 0U);
  traffic.finish();
}

TEST_P(Rails, CarryLargeTransfersWhicheverEndHasDialled) {
  slow_down();
  run(carry_over_all_paths, serve_megabytes);
  run(serve_megabytes, carry_over_all_paths);
}

TEST_P(Rails, AreDialledByAListenerThatHasStoppedListening) {
  slow_down();
  run(carry_over_all_paths, [](Side& far) {
    far.worker->stop_listening();
    EXPECT_TRUE(listening_ports().empty());
    serve_megabytes(far);
  });
}

TEST_P(Rails, AreNotOpenedForSmallMessages) {
  run(
      [](Side& near) {
        Traffic traffic(near, 64 * kib);
        const std::size_t sockets = open_sockets();
        for (int i = 0; i < 50; ++i) traffic.round();
        near.linger();
        EXPECT_EQ(open_sockets(), sockets);
        EXPECT_EQ(count_paths(near.peer, PathState::unused), 2U);
        EXPECT_TRUE(mentions(near.peer.explain(), "path " + link() + " 10.77.2.1 to 10.77.2.2: unused"));
        EXPECT_TRUE(mentions(
            near.peer.explain(),
            "10.77.0.1 to 10.77.0.2: up, " + std::to_string(path_of(near.peer, 0).bytes_sent) + " bytes sent"));
        traffic.finish();
      },
      [](Side& far) { serve_traffic(far, 64 * kib); });
}

TEST_P(Rails, KeepToTheirCap) {
  for (const std::size_t cap : {1, 2}) {
    run(
        [&](Side& near) {
          Traffic traffic(near, mib);
          traffic.until([&] { return cap == 1 || count_paths(near.peer, PathState::up) == cap; });
          for (int i = 0; i < 10; ++i) traffic.round();
          EXPECT_EQ(near.peer.paths().size(), cap == 1 ? 0U : 3U);
          EXPECT_EQ(count_paths(near.peer, PathState::unused), cap == 1 ? 0U : 1U);
          traffic.finish();
        },
        serve_megabytes, {.settings = {{"rails", std::to_string(cap)}}});
  }
}

TEST_P(Rails, LeaveScarceDescriptorsToPeers) {
  if (link() == "udp") GTEST_SKIP() << "its rails hold none";
  run(
      [](Side& near) {
        Traffic traffic(near, mib);
        traffic.until([&] { return count_paths(near.peer, PathState::down) == 2; });
        EXPECT_TRUE(mentions(near.peer.explain(), "WEFT_CONNECTION_LIMIT"));
        traffic.finish();
      },
      serve_megabytes, {.settings = {{"connection_limit", "1"}}});
}

TEST_P(Rails, MayShareOnePath) {
  if (link() == "udp") GTEST_SKIP() << "its rails cannot be counted by their sockets";
  run(
      [](Side& near) {
        Traffic traffic(near, mib);
        const std::size_t sockets = open_sockets();
        traffic.until([&] { return open_sockets() == sockets + 3; });
        for (int i = 0; i < 10; ++i) traffic.round();
        EXPECT_EQ(open_sockets(), sockets + 3);
        EXPECT_EQ(near.peer.paths().size(), 1U);
        traffic.finish();
      },
      serve_megabytes, {.settings = {{"interfaces", "eth0"}, {"rails_per_path", "4"}}});
}

TEST_P(Rails, ThatAreLostFailNothingEvenWithoutFailover) {
  slow_down();
  run(
      [&](Side& near) {
        Traffic traffic(near, mib);
        traffic.until([&] { return count_paths(near.peer, PathState::up) == 3; });
        hosts().cut(1, Cut::silent);
        hosts().reset(2, End::far);
        traffic.until([&] { return path_of(near.peer, 1).losses != 0; });
        hosts().restore(1, Cut::silent);
        traffic.until([&] { return count_paths(near.peer, PathState::up) == 3; });
        traffic.finish();
      },
      serve_megabytes, {.settings = {{"log", "off"}}});
}

TEST_P(Rails, DoNotHideTheLossOfTheFirstPathWithoutFailover) {
  run(
      [&](Side& near) {
        Traffic traffic(near, mib);
        traffic.until([&] { return count_paths(near.peer, PathState::up) == 3; });
        hosts().cut(0, Cut::silent);
        EXPECT_EQ(thrown([&] { traffic.round(); }).code, Errc::peer_failed);
        EXPECT_TRUE(mentions(near.peer.explain(), "WEFT_FAILOVER"));
        near.other->kill();
      },
      [](Side& far) {
        thrown([&] { serve_megabytes(far); });
        sleep_until_killed();
      },
      {.timeout = short_timeout()});
}

TEST_P(Rails, ReachEveryAddressThatIsAdvertised) {
  Process other([&](Pipe& pipe) {
    Worker worker = far_worker({.settings = {{"advertise", "10.77.0.2,10.77.2.2"}}});
    pipe.write(worker.address().str());
    drive_until_readable(worker, pipe);
  });
  Worker worker = near_worker();
  const Peer peer = worker.connect(other.pipe.read());
  peer.send(Tag{1}, {}, {.until = Until::delivered}).get();
  ASSERT_EQ(peer.paths().size(), 2U);
  EXPECT_EQ(peer.paths()[1].name, "10.77.2.1 to 10.77.2.2");
  other.pipe.write("");
}

TEST_P(Rails, ThatNeverWorkAreNamedAndCostNothing) {
  hosts().cut(2, Cut::silent);
  hosts().far.run("nft -f -",
                  "table ip wall { chain input { type filter hook input priority 0; iifname eth1 reject; }; }");
  run(
      [](Side& near) {
        Traffic traffic(near, mib);
        traffic.until([&] { return path_of(near.peer, 1).state == PathState::down; });
        EXPECT_TRUE(mentions(path_of(near.peer, 1).problem, "refused"));
        traffic.until([&] { return path_of(near.peer, 2).state == PathState::down; });
        EXPECT_TRUE(mentions(path_of(near.peer, 2).problem, "no answer"));
        EXPECT_EQ(near.peer.statistics().paths_lost, 0U);
        traffic.finish();
      },
      serve_megabytes);
}

}  // namespace
}  // namespace weft::test
