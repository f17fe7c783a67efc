// A session outlives the loss of any path, and still knows a dead peer from a stopped one. bench/cuts.cpp times both.
#include <thread>

#include "multipath/traffic.hpp"
#include "support/system.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

std::vector<LinkCase> with_failover() {
  const SettingMap quiet{{"failover", "yes"}, {"log", "off"}};
  return {over_paths("tcp", "tcp", 2, quiet), over_paths("udp", "udp", 2, quiet)};
}

class Failover : public LinkTest {
 protected:
  const TwoHosts& hosts() const { return stage.value().hosts.value(); }
};
ON_LINKS(Failover, with_failover);

constexpr std::size_t small = 100;
Body serving(std::size_t size) {
  return [size](Side& side) { serve_traffic(side, size); };
}
Arrangement on_one_path() { return {.settings = {{"interfaces", "eth0"}}}; }

TEST_P(Failover, TrafficGoesOnAfterAnyCut) {
  for (const Cut how : {Cut::silent, Cut::near_to_far, Cut::far_to_near, Cut::link_down}) {
    for (const std::size_t size : {small, large}) {
      const Body drive = [&](Side& side) {
        Traffic traffic(side, size);
        traffic.round();
        hosts().cut(0, how);
        for (int i = 0; i < 3; ++i) traffic.round();
        EXPECT_EQ(path_of(side.peer, 1).state, PathState::up);
        hosts().restore(0, how);
        traffic.finish();
      };
      const bool dialler_drives = (size == small) == (how == Cut::silent || how == Cut::near_to_far);
      dialler_drives ? run(drive, serving(size)) : run(serving(size), drive);
    }
  }
}

TEST_P(Failover, APathThatComesBackIsUsedAgainAndBothAreLogged) {
  run(
      [&](Side& near) {
        LogLines log;
        Traffic traffic(near, small);
        hosts().cut(0, Cut::silent);
        traffic.until([&] { return path_of(near.peer, 0).losses == 1; });
        EXPECT_TRUE(mentions(log.text(), "lost the path " + link() + " 10.77.0.1 to 10.77.0.2: "));
        EXPECT_TRUE(mentions(near.peer.explain(), "lost 1 time(s)"));
        hosts().restore(0, Cut::silent);
        const std::uint64_t sent = path_of(near.peer, 0).bytes_sent;
        traffic.until([&] { return path_of(near.peer, 0).bytes_sent > sent + (100 * small); });
        EXPECT_TRUE(mentions(log.text(), "10.77.0.1 to 10.77.0.2 works again"));
        const Statistics statistics = near.worker->statistics();
        EXPECT_EQ(statistics.paths_lost, 1U);
        EXPECT_EQ(statistics.paths_regained, 1U);
        EXPECT_GT(statistics.bytes_replayed, 0U);
        traffic.finish();
      },
      [](Side& far) {
        const LogLines unread;
        serve_traffic(far, small);
      },
      {.settings = {{"log", "warn"}}});
}

TEST_P(Failover, ACutIsOutlivedWhileTheDiallerOnlyWaits) {
  run([](Side& near) { near.worker->receive(tag, {}, {.from = near.peer}).get(); },
      [&](Side& far) {
        hosts().cut(0, Cut::silent);
        far.peer.send(tag, {}, {.until = Until::matched}).get();
      });
}

TEST_P(Failover, TheOnlyPathIsResetAgainAndAgain) {
  if (link() == "udp") GTEST_SKIP() << "it has no connection to reset";
  run(
      [&](Side& near) {
        Traffic traffic(near, large);
        std::atomic<bool> done = false;
        const std::jthread resets([&] {
          for (int i = 0; i < 30; ++i) hosts().reset(0, i % 2 == 0 ? End::near : End::far);
          done = true;
        });
        traffic.until([&] { return done.load(); });
        EXPECT_GT(near.peer.statistics().paths_regained, 0U);
        traffic.finish();
      },
      serving(large), on_one_path());
}

TEST_P(Failover, TheOnlyPathHasAnOutage) {
  run(
      [&](Side& near) {
        Traffic traffic(near, large);
        hosts().cut(0, Cut::silent);
        const std::jthread repair([&] {
          std::this_thread::sleep_for(1500ms);
          hosts().restore(0, Cut::silent);
        });
        traffic.round();
        EXPECT_EQ(near.peer.statistics().paths_lost, 1U) << near.peer.explain();
        traffic.finish();
      },
      serving(large), on_one_path());
}

TEST_P(Failover, ThePeerFailsWhenNoPathHasWorkedForTheTimeout) {
  const Body idle = [](Side& side) {
    side.until([&] { return side.peer.error() == Errc::peer_failed; });
    EXPECT_TRUE(mentions(side.peer.explain(), "WEFT_PEER_TIMEOUT"));
  };
  run(
      [&](Side& near) {
        hosts().partition();
        idle(near);
        EXPECT_TRUE(mentions(near.peer.explain(), "10.77.1.1 to 10.77.1.2: down"));
      },
      [&](Side& far) {
        far.until([&] { return far.peer.send(tag, {}, {.until = Until::delivered}).wait().error != no_error; });
        idle(far);
      },
      {.timeout = short_timeout()});
}

// With no timeout at all, only the refusal can end the wait.
TEST_P(Failover, AKilledPeerIsSeenByEitherEnd) {
  const auto expect_death = [](Worker& worker, const Peer& peer) {
    worker.receive(tag, {}, {.from = peer}).detach();
    const Thrown error = thrown([&] {
      while (true) peer.send(tag, {}, {.until = Until::delivered}).get();
    });
    EXPECT_EQ(error.code, Errc::peer_failed) << error.text;
    EXPECT_TRUE(mentions(error.text, "its process ended"));
    EXPECT_EQ(peer.statistics().paths_lost, 0U);
  };
  for (const bool victim_dials : {false, true}) {
    Process victim([&](Pipe& pipe) {
      Worker worker = far_worker({.timeout = forever});
      pipe.write(worker.address().str());
      if (const std::string address = pipe.read(); victim_dials) worker.connect(address).send(tag, {}).get();
      sleep_until_killed();
    });
    Worker worker = near_worker({.timeout = forever});
    const std::string address = victim.pipe.read();
    victim.pipe.write(worker.address().str());
    const Peer peer = victim_dials ? worker.receive(tag, {}).get().peer : worker.connect(address);
    peer.send(tag, {}, {.until = Until::delivered}).get();
    victim.kill();
    expect_death(worker, peer);
  }
}

TEST_P(Failover, AStoppedPeerIsKeptAndWhatWaitsForItIsBounded) {
  constexpr std::size_t count = 40;
  run(
      [](Side& near) {
        const Data payload = pattern(100 * kib, 1);
        near.other->stop();
        drive_for(*near.worker, 3 * short_timeout());
        EXPECT_EQ(near.peer.error(), no_error) << near.peer.explain();
        std::vector<Request> sends;
        sends.reserve(count);
        for (std::size_t i = 0; i < count; ++i) sends.push_back(near.peer.send(tag, payload));
        near.linger();
        EXPECT_GT(near.peer.statistics().replay_bytes, 0U);
        near.other->resume();
        for (Request& send : sends) {
          near.until([&] {
            EXPECT_LE(near.peer.statistics().replay_bytes, 256 * kib);
            return send.done();
          });
          send.get();
        }
        near.until([&] { return near.peer.statistics().replay_bytes == 0; });
      },
      [](Side& far) {
        Data payload(100 * kib);
        for (std::size_t i = 0; i < count; ++i) far.worker->receive(tag, payload).get();
        EXPECT_TRUE(has_pattern(payload, 1));
      },
      {.settings = {{"replay_limit", "256KiB"}}, .timeout = short_timeout()});
}

TEST_P(Failover, AStoppedPeerIsKeptThoughItsConnectionIsReset) {
  if (link() == "udp") GTEST_SKIP() << "it has no connection to reset";
  run(
      [&](Side& near) {
        near.other->stop();
        hosts().reset(0, End::far);
        drive_for(*near.worker, 3 * short_timeout());
        near.other->resume();
        near.peer.send(tag, {}, {.until = Until::matched}).get();
      },
      [](Side& far) { far.worker->receive(tag, {}).get(); }, {.timeout = short_timeout()});
}

TEST_P(Failover, StopsLeaveNoConnectionsBehind) {
  if (link() == "udp") GTEST_SKIP() << "its rails cannot be counted by their sockets";
  run(
      [](Side& near) {
        Traffic traffic(near, small);
        const std::size_t sockets = open_sockets();
        for (int stop = 0; stop < 3; ++stop) {
          near.other->stop();
          near.peer.send(Tag{9}, {}).get();
          near.until([&] { return count_paths(near.peer, PathState::up) == 0; });
          near.linger();
          near.other->resume();
          for (int i = 0; i < 100; ++i) traffic.round();
        }
        traffic.until([&] { return open_sockets() <= sockets + 1; });
        traffic.finish();
      },
      serving(small));
}

// As most hosts do, the dialler's lets no connection in. The listener then learns nothing by dialling it.
TEST_P(Failover, AFirewallAtTheDiallerIsNotTakenForItsDeath) {
  for (const std::string verdict : {"reject with tcp reset", "drop"}) {
    hosts().far.run("nft -f -", "flush ruleset; table ip wall { chain input { type filter hook input priority 0; " +
                                    ("tcp flags == syn " + verdict) + "; }; }");
    Process dialler([&](Pipe& pipe) {
      Worker worker = far_worker({.timeout = 2 * short_timeout()});
      worker.connect(pipe.read()).send(tag, {}).get();
      drive_until_readable(worker, pipe);
    });
    Worker worker = near_worker({.timeout = 2 * short_timeout()});
    dialler.pipe.write(worker.address().str());
    const Peer peer = worker.receive(tag, {}).get().peer;
    dialler.stop();
    peer.send(tag, {}).get();
    drive_for(worker, 3 * short_timeout());
    dialler.resume();
    EXPECT_EQ(peer.send(tag, {}, {.until = Until::delivered}).wait().error, no_error) << peer.explain();
    hosts().cut(0, Cut::silent);
    EXPECT_EQ(peer.send(tag, {}, {.until = Until::delivered}).wait().error, no_error) << peer.explain();
    hosts().restore(0, Cut::silent);
    dialler.pipe.write("");
  }
}

TEST_P(Failover, AWorkerThatHasStoppedListeningTakesItsPeersBackButNoOthers) {
  run(
      [&](Side& near) {
        near.sync();
        Traffic traffic(near, small);
        hosts().cut(0, Cut::silent);
        traffic.round();
        Worker stranger = near_worker();
        hosts().restore(0, Cut::silent);
        EXPECT_EQ(stranger.connect(near.other_address).send(tag, {}).wait().error, Errc::unreachable);
        traffic.finish();
      },
      [](Side& far) {
        far.worker->stop_listening();
        far.sync();
        serve_traffic(far, small);
      });
}

TEST_P(Failover, IsOffUnlessBothEndsAskForIt) {
  Process other([&](Pipe& pipe) {
    Worker worker = far_worker({.settings = {{"failover", "no"}}});
    pipe.write(worker.address().str());
    drive_until_readable(worker, pipe);
  });
  Worker worker = near_worker();
  const Peer peer = worker.connect(other.pipe.read());
  peer.send(tag, {}, {.until = Until::delivered}).get();
  EXPECT_TRUE(mentions(peer.explain(), "without failover (WEFT_FAILOVER"));
  EXPECT_TRUE(mentions(peer.explain(), "only this end asks for it"));
  other.pipe.write("");
}

}  // namespace
}  // namespace weft::test
