// Paths that are slow, swallow large packets, translate addresses, or lose the last packets of a connection.
#include "networks/site.hpp"
#include "support/tags.hpp"
#include "support/target.hpp"

namespace weft::test {
namespace {

class Path : public testing::Test {
 protected:
  void SetUp() override {
    SKIP_WITHOUT_HOSTS();
    site.emplace();
  }
  void swallow_large_packets() const { site->rules("ip length > 1300 drop"); }
  void translate_ports_to(const std::string& ports) const {
    site->rules("oifname outer meta l4proto { tcp, udp } masquerade to :" + ports, "nat hook postrouting priority 100");
  }

  std::optional<Site> site;
};

void ask_for_an_echo(Side& side) {
  const Data payload = pattern(large, 1);
  Data back(large);
  side.peer.send(tag, payload).get();
  side.worker->receive(tag, back, {.from = side.peer}).get();
  EXPECT_TRUE(back == payload);
}

void echo(Side& side) {
  Data buffer(large);
  side.worker->receive(tag, buffer).get();
  side.peer.send(tag, buffer).get();
}

// The put takes about two timeouts, and the ping waits behind all of it.
TEST_F(Path, APeerBehindAPathThatHasSlowedIsNotBlamed) {
  constexpr std::size_t size = 512 * kib;
  for (const auto& [link, encrypt] : {std::pair{"tcp", "no"}, {"tcp", "yes"}, {"udp", "no"}}) {
    site->run(
        {{"links", link}, {"encrypt", encrypt}, {"peer_timeout", "1s"}},
        [&](Side& near) {
          const auto key = near.hear<RemoteKey>();
          const Data payload = pattern(size, 1);
          for (int i = 0; i < 8; ++i) near.peer.put(key, 0, payload).get();
          run_on(site->router, "tc qdisc add dev outer root tbf rate 2mbit burst 16k limit 1m");
          EXPECT_EQ(near.peer.put(key, 0, payload).wait().error, no_error) << near.peer.explain();
          run_on(site->router, "tc qdisc delete dev outer root");
          near.sync();
        },
        [&](Side& far) {
          const Target target(*far.worker, Kind::exposed, size);
          far.tell(target.key());
          far.sync();
        });
  }
}

TEST_F(Path, UdpGoesOnWhenLargePacketsBeginToVanish) {
  site->run(
      {{"links", "udp"}},
      [&](Side& near) {
        ask_for_an_echo(near);
        swallow_large_packets();
        ask_for_an_echo(near);
      },
      [](Side& far) {
        echo(far);
        echo(far);
      });
}

TEST_F(Path, AUdpProbeThatLosesOnlyLargePacketsNamesTheMtu) {
  site->run(
      {{"links", "udp"}},
      [&](Side& near) {
        swallow_large_packets();
        Worker second({.links = "udp"});
        const Peer peer = second.connect(near.other_address);
        EXPECT_EQ(peer.send(tag, {}, {.until = Until::delivered}).wait().error, Errc::unreachable);
        EXPECT_TRUE(mentions(peer.explain(), "WEFT_UDP_MTU"));
      },
      nothing);
}

TEST_F(Path, TcpNamesTheMtuAtBothEndsOfABlackHole) {
  const Data payload(100 * kib);
  const auto expect_the_hint = [](Side& side) {
    EXPECT_EQ(side.worker->receive(other_tag, {}, {.from = side.peer}).wait().error, Errc::peer_failed);
    EXPECT_TRUE(mentions(side.peer.explain(), "MTU"));
  };
  site->run(
      {{"links", "tcp"}, {"peer_timeout", "1s"}, {"log", "off"}},
      [&](Side& near) {
        swallow_large_packets();
        const Request send = near.peer.send(tag, payload);
        near.sync();
        expect_the_hint(near);
      },
      [&](Side& far) {
        far.sync();
        expect_the_hint(far);
      });
}

TEST_F(Path, TcpDoesNotNameTheMtuOfAPathThatHasCarriedLargePackets) {
  site->run(
      {{"links", "tcp"}, {"peer_timeout", "1s"}, {"log", "off"}},
      [&](Side& near) {
        ask_for_an_echo(near);
        near.sync();
        site->cut();
        const Data payload(100 * kib);
        EXPECT_EQ(near.peer.send(tag, payload, {.until = Until::delivered}).wait().error, Errc::peer_failed);
        EXPECT_FALSE(mentions(near.peer.explain(), "MTU"));
      },
      [](Side& far) {
        echo(far);
        far.sync();
      });
}

TEST_F(Path, UdpFollowsADiallerWhosePortIsTranslatedAndThenTranslatedAnew) {
  for (const char* encrypt : {"no", "yes"}) {
    translate_ports_to("20000-20099");
    for (const std::string name : {"udp_timeout", "udp_timeout_stream"}) {
      site->router.set("netfilter/nf_conntrack_" + name, "1");
    }
    site->run(
        {{"links", "udp"}, {"encrypt", encrypt}, {"keepalive", "inf"}},
        [&](Side& near) {
          ask_for_an_echo(near);
          translate_ports_to("21000-21099");
          drive_for(*near.worker, 1500ms);
          ask_for_an_echo(near);
        },
        [](Side& far) {
          echo(far);
          echo(far);
        });
  }
}

// The refusals are those of a NAT that has forgotten the mapping.
TEST_F(Path, UdpOutlastsTheRefusalsOfANatThatKeepsThePort) {
  site->rules("oifname outer masquerade", "nat hook postrouting priority 100");
  site->run(
      {{"links", "udp"}, {"keepalive", "300ms"}},
      [&](Side& near) {
        run_on(site->router,
               "nft 'table ip forgot { chain only { type filter hook forward priority 0; iifname inner drop; "
               "meta l4proto udp counter reject; }; }'");
        drive_for(*near.worker, 1s);
        EXPECT_NO_THROW(run_on(site->router, "nft list ruleset | grep -q 'counter packets [1-9]'"));
        run_on(site->router, "nft delete table ip forgot");
        ask_for_an_echo(near);
      },
      echo);
}

TEST_F(Path, AUdpProbeThatThisHostRefusesNamesTheError) {
  site->run(
      {{"links", "tcp,udp"}},
      [&](Side& near) {
        run_on(site->client,
               "nft 'table ip wall { chain only { type filter hook output priority 0; meta l4proto udp drop; }; }'");
        Worker second({.links = "udp"});
        const Peer peer = second.connect(near.other_address);
        EXPECT_EQ(peer.send(tag, {}, {.until = Until::delivered}).wait().error, Errc::unreachable);
        EXPECT_TRUE(mentions(peer.explain(), "nothing came back"));
        EXPECT_TRUE(mentions(peer.explain(), "Operation not permitted"));
      },
      nothing);
}

TEST_F(Path, AUdpCloseEndsThoughThePeersLastPacketsAreLost) {
  site->run(
      {{"links", "udp"}, {"keepalive", "inf"}},
      [&](Side& near) {
        near.peer.flush().get();
        // Acks pass, so this end has nothing to resend. Data does not, nor do three resets in four.
        site->rules("iifname outer @th,304,8 1 drop; iifname outer @th,304,8 4 numgen inc mod 4 != 3 drop");
        EXPECT_EQ(near.peer.close().timeout(10s).wait().error, no_error);
      },
      nothing);
}

}  // namespace
}  // namespace weft::test
