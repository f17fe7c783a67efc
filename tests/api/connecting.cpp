// Who may connect, which link is taken, and what explain() says about it.
#include "support/pair.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

std::error_code greet(const Peer& peer) { return peer.send(tag, {}, {.until = Until::delivered}).wait().error; }

TEST(Connecting, WithNoSettingsLocalWorkersTakeSharedMemoryByEitherKindOfAddress) {
  const std::string port = std::to_string(free_port());
  Worker server({.listen = "127.0.0.1:" + port});
  for (const std::string& address : {server.address().str(), "127.0.0.1:" + port, "localhost:" + port}) {
    Worker client;
    const Peer peer = client.connect(address);
    EXPECT_EQ(greet(peer), no_error) << peer.explain();
    EXPECT_EQ(peer.link(), "shm") << peer.explain();
  }
}

TEST(Connecting, EveryAddressOfOneWorkerLeadsToOnePeer) {
  const std::string listen = loopback_port();
  Worker server({.listen = listen});
  Worker client;
  const Peer by_port = client.connect(listen);
  const Peer by_address = client.connect(server.address());
  EXPECT_TRUE(client.connect(listen) == by_port);
  Request sends[] = {by_port.send(tag, {}), by_address.send(tag, {})};
  for (Request& send : sends) send.get();
  EXPECT_TRUE(by_port == by_address);
  EXPECT_EQ(std::hash<Peer>()(by_port), std::hash<Peer>()(by_address));
  EXPECT_TRUE(server.receive(tag, {}).get().peer == server.receive(tag, {}).get().peer);

  const Peer itself = server.connect(listen);
  EXPECT_EQ(greet(itself), no_error);
  EXPECT_EQ(itself.link(), "self");
}

TEST(Connecting, TwoWorkersThatDialEachOthersPortAtOnceShareOnePeer) {
  const auto play = [](Pipe& pipe) {
    for (std::size_t round = 0; round < scaled(40) + 2; ++round) {
      const std::string listen = loopback_port();
      Worker worker({.listen = listen, .links = round % 2 == 0 ? "" : "tcp"});
      pipe.write(listen);
      const Peer peer = worker.connect(pipe.read());
      for (std::uint64_t i = 0; i < 3; ++i) peer.send(tag, {}, {.data = i}).detach();
      for (std::uint64_t i = 0; i < 3; ++i) ASSERT_EQ(worker.receive(tag, {}, {.from = peer}).get().data, i);
      peer.flush().get();
      pipe.sync();
    }
  };
  Process other(play);
  play(other.pipe);
}

TEST(Connecting, ExplainGivesAReasonForEachLinkAndNeverTheToken) {
  Worker server({.links = "tcp"});
  Worker client({.links = "shm,tcp"});
  const Peer peer = client.connect(server.address());
  ASSERT_EQ(greet(peer), no_error);
  EXPECT_EQ(peer.link(), "tcp");
  const std::string explanation = peer.explain();
  EXPECT_TRUE(mentions(explanation, "shm"));
  EXPECT_TRUE(mentions(explanation, "tcp"));
  EXPECT_FALSE(mentions(explanation, server.address().str().substr(20, 16)));
  peer.close().get();
  EXPECT_TRUE(mentions(peer.explain(), "closed"));
}

TEST(Connecting, TheDiallersOrderOfLinksIsKept) {
  Worker server({.links = "tcp,shm"});
  Worker client({.links = "tcp,shm"});
  const Peer peer = client.connect(server.address());
  ASSERT_EQ(greet(peer), no_error);
  EXPECT_EQ(peer.link(), "tcp");
}

TEST(Admission, OnlyTheSameSecretIsAdmitted) {
  const std::string listen = loopback_port();
  Worker server({.listen = listen, .secret = "right", .settings = {{"log", "off"}}});
  for (const std::string& address : {server.address().str(), listen}) {
    for (const std::string secret : {"right", "wrong", ""}) {
      Worker client({.secret = secret});
      const Peer peer = client.connect(address);
      EXPECT_EQ(greet(peer), secret == "right" ? no_error : Errc::access_denied) << peer.explain();
    }
  }
  EXPECT_EQ(server.counters().messages_received, 2U);
}

TEST(Admission, ByDefaultKnowingThePortIsNotEnough) {
  SKIP_WITHOUT_HOSTS();
  const Host host;
  const Inside inside(host);
  host.set("ipv4/ip_local_port_range", "40000 40000");
  Worker server({.settings = {{"log", "off"}}});
  host.set("ipv4/ip_local_port_range", "41000 42000");
  Worker client;
  EXPECT_EQ(greet(client.connect("127.0.0.1:40000")), Errc::access_denied);
  drive_until(server, [&] { return server.counters().drops == 1; });
  EXPECT_EQ(greet(client.connect(server.address())), no_error);
}

TEST(Admission, AListenerOffLoopbackNeedsASecretOrToBeOpen) {
  SKIP_WITHOUT_HOSTS();
  const Thrown error = thrown([] { Worker({.listen = "0.0.0.0:0"}); });
  EXPECT_TRUE(mentions(error.text, "secret"));
  EXPECT_TRUE(mentions(error.text, "WEFT_OPEN"));
  EXPECT_EQ(thrown([] { Worker({.listen = "0.0.0.0:0", .secret = "a test"}); }).text, "");
  EXPECT_EQ(thrown([] { Worker({.listen = "0.0.0.0:0", .settings = {{"open", "1"}}}); }).text, "");
}

TEST(Admission, APortInUseIsNamed) {
  const std::string listen = loopback_port();
  const Worker first({.listen = listen});
  EXPECT_TRUE(mentions(thrown([&] { Worker({.listen = listen}); }).text, listen));
}

TEST(Admission, AWorkerThatEncryptsRefusesOneThatDoesNot) {
  for (const bool server_encrypts : {false, true}) {
    Worker server({.links = "tcp", .encrypt = server_encrypts, .settings = {{"log", "off"}}});
    Worker client({.links = "tcp", .encrypt = !server_encrypts});
    const Peer peer = client.connect(server.address());
    EXPECT_NE(greet(peer), no_error);
    EXPECT_TRUE(mentions(peer.explain(), "encrypt"));
  }
}

TEST(Admission, StopListeningKeepsThePeersThatAreThere) {
  Worker server, early, late;
  const Peer kept = early.connect(server.address());
  ASSERT_EQ(greet(kept), no_error);
  server.stop_listening();
  EXPECT_EQ(greet(late.connect(server.address())), Errc::unreachable);
  EXPECT_EQ(greet(kept), no_error);
  EXPECT_EQ(greet(server.connect(late.address())), no_error);
}

}  // namespace
}  // namespace weft::test
