// Idle connections: firewalls that forget them, and peers that go or stop while nothing waits for them.
#include "networks/site.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

// With a peer_timeout of a second, TCP gives a host one idle second and three probes.
constexpr Duration tcp_limit = 4s;

SettingMap impatient(const std::string& link) { return {{"links", link}, {"peer_timeout", "1s"}, {"log", "off"}}; }

void await_failure(Side& side) {
  side.until([&] { return static_cast<bool>(side.peer.error()); });
  EXPECT_EQ(side.peer.error(), Errc::peer_failed);
}

class Idle : public testing::TestWithParam<std::string> {
  void SetUp() override { SKIP_WITHOUT_HOSTS(); }
};
INSTANTIATE_TEST_SUITE_P(, Idle, testing::Values("tcp", "udp"), [](const auto& each) { return each.param; });

TEST_P(Idle, AStoppedPeerSurvivesBehindAFirewallThatForgets) {
  const Site site;
  site.rules(
      "policy drop; ct state established accept; iifname inner tcp flags syn accept; "
      "iifname inner meta l4proto udp accept");
  for (const std::string name : {"tcp_timeout_established", "udp_timeout", "udp_timeout_stream"}) {
    site.router.set("netfilter/nf_conntrack_" + name, "3");
  }
  site.router.set("netfilter/nf_conntrack_tcp_loose", "0");
  site.run(
      impatient(GetParam()),
      [](Side& near) {
        drive_for(*near.worker, 200ms);
        near.other->stop();
        drive_for(*near.worker, tcp_limit + 1s);
        EXPECT_EQ(near.peer.error(), no_error) << near.peer.explain();
        near.other->resume();
        near.sync();
        near.worker->receive(tag, {}).timeout(10s).get();
      },
      [](Side& far) {
        far.sync();
        far.peer.send(tag, {}, {.until = Until::delivered}).get();
      });
}

TEST_P(Idle, NothingIsSentWithKeepalivesOff) {
  const Site site;
  SettingMap settings = impatient(GetParam());
  settings["keepalive"] = "inf";
  site.run(
      settings,
      [&](Side& near) {
        drive_for(*near.worker, 500ms);
        site.rules("counter");
        drive_for(*near.worker, 1500ms);
        EXPECT_NO_THROW(run_on(site.router, "nft list ruleset | grep -q 'counter packets 0 '"));
      },
      nothing);
}

TEST(IdleUdp, AProcessThatHasEndedIsHeardOf) {
  SKIP_WITHOUT_HOSTS();
  const Site site;
  for (const char* encrypt : {"no", "yes"}) {
    SettingMap settings = impatient("udp");
    settings["encrypt"] = encrypt;
    site.run(
        settings,
        [](Side& near) {
          drive_for(*near.worker, 200ms);
          near.other->kill();
          await_failure(near);
        },
        nothing);
  }
}

TEST(IdleTcp, ADeadHostIsHeardOfWithOrWithoutBytesOnTheirWay) {
  SKIP_WITHOUT_HOSTS();
  const Site site;
  const auto hear_of_it = [](Side& side) {
    await_failure(side);
    EXPECT_TRUE(mentions(side.peer.explain(), "its host no longer answers"));
    EXPECT_FALSE(mentions(side.peer.explain(), "MTU"));
  };
  site.run(
      impatient("tcp"),
      [&](Side& near) {
        site.cut();
        const Data larger_than_any_before(600);
        near.peer.send(tag, larger_than_any_before).get();
        hear_of_it(near);
      },
      hear_of_it);
}

TEST(IdleTcp, AnEndThatHasOnlyReceivedOutlastsAShortOutage) {
  SKIP_WITHOUT_HOSTS();
  const Site site;
  constexpr int count = 20;
  site.run(
      impatient("tcp"),
      [&](Side& near) {
        for (int i = 0; i < count; ++i) near.worker->receive(tag, {}).get();
        site.cut();
        near.peer.send(tag, {}).get();
        drive_for(*near.worker, 1200ms);
        site.rules("accept");
        EXPECT_EQ(near.peer.error(), no_error) << near.peer.explain();
      },
      [&](Side& far) {
        for (int i = 0; i < count; ++i) {
          drive_for(*far.worker, (tcp_limit + 500ms) / count);
          far.peer.send(tag, {}).get();
        }
        far.worker->receive(tag, {}).timeout(10s).get();
      });
}

TEST(IdleTcp, AStoppedPeerSurvivesWithItsWindowClosed) {
  SKIP_WITHOUT_HOSTS();
  const Site site;
  site.server.set("ipv4/tcp_rmem", "4096 4096 4096");
  site.client.set("ipv4/tcp_wmem", "1048576 1048576 1048576");
  const Data payload = pattern(4 * kib, 1);
  constexpr int count = 16;
  site.run(
      impatient("tcp"),
      [&](Side& near) {
        near.other->stop();
        for (int i = 0; i < count; ++i) near.peer.send(tag, payload).get();
        drive_for(*near.worker, tcp_limit + 1s);
        EXPECT_EQ(near.peer.error(), no_error) << near.peer.explain();
        near.other->resume();
      },
      [&](Side& far) {
        Data buffer(payload.size());
        for (int i = 0; i < count; ++i) far.worker->receive(tag, buffer).get();
        EXPECT_TRUE(buffer == payload);
      });
}

TEST(IdleTcp, WithNoPeerTimeoutALongOutageIsOutlasted) {
  SKIP_WITHOUT_HOSTS();
  const Site site;
  site.run(
      {{"links", "tcp"}, {"peer_timeout", "inf"}, {"keepalive", "1s"}},
      [&](Side& near) {
        site.rules("counter drop");
        drive_for(*near.worker, tcp_limit + 1s);
        EXPECT_NO_THROW(run_on(site.router, "nft list ruleset | grep -q 'counter packets [1-9]'"));
        site.rules("accept");
        near.peer.send(tag, {}, {.until = Until::delivered}).get();
      },
      nothing);
}

}  // namespace
}  // namespace weft::test
