// The time that a dial gets: stops and slow paths do not use it up, and retries extend it.
#include <csignal>

#include "connecting/rig.hpp"
#include "support/socket.hpp"

namespace weft::test {
namespace {

Peer connect_retrying(Worker& worker, const std::string& address, Duration limit) {
  with_connector(worker, [&](Connector& connector) { connector.connect(Contact::parse(address), {}, limit); });
  return worker.connect(address);
}

TEST(Patience, ADiallerThatWasStoppedDoesNotBlameItsPeer) {
  Process server([](Pipe& pipe) {
    Worker worker;
    pipe.write(worker.address().str());
    drive_until_readable(worker, pipe);
  });
  const std::string address = server.pipe.read();
  server.stop();  // so that the dial cannot finish first
  Process client([&](Pipe& pipe) {
    Worker worker({.peer_timeout = stretched(1s)});
    const Peer peer = worker.connect(address);
    Request send = greeting(peer);
    worker.progress();
    pipe.write("");
    EXPECT_EQ(send.wait().error, no_error) << peer.explain();
    EXPECT_EQ(peer.link(), "shm");
  });
  client.pipe.read();
  client.stop();
  std::this_thread::sleep_for(stretched(1500ms));
  client.resume();
  server.resume();
  client.join();
  server.pipe.write("");
}

TEST(Patience, AListenerThatWasStoppedDoesNotBlameItsDiallers) {
  const std::uint16_t port = free_port();
  Process server([&](Pipe& pipe) {
    Worker worker({.listen = "127.0.0.1:" + std::to_string(port), .peer_timeout = 2s});
    pipe.write(worker.address().str());
    drive_until_readable(worker, pipe);
    EXPECT_EQ(worker.counters().drops, 0U);
  });
  const Address address(server.pipe.read());
  const Socket stranger(port);
  MockDialler later(address, 7);  // so the stranger has been accepted
  server.stop();
  std::this_thread::sleep_for(2500ms);
  server.resume();
  EXPECT_EQ(later.propose("tcp").type, Handshake::Type::answer);
  server.pipe.write("");
  server.join();  // while the two are still connected
}

// The handshake takes three round trips, each of half the limit.
TEST(Patience, ASlowPathGetsTheTimeoutForEachStep) {
  const std::string place = loopback_port(), front = loopback_port();
  const Worker server({.listen = place});
  const Relay relay(front, place, {.delay = stretched(300ms)});
  Worker client({.links = "tcp", .peer_timeout = stretched(1200ms)});
  const Peer peer = client.connect(front);
  EXPECT_EQ(greet(peer), no_error) << peer.explain();
}

TEST(Retrying, FindsAServerThatStartsLaterAndKeepsTheOrder) {
  for (const std::string host : {"127.0.0.1:", "localhost:"}) {
    const std::string port = std::to_string(free_port());
    Worker client({.peer_timeout = short_timeout()});
    const Peer known = client.connect(host + port);
    const Peer peer = connect_retrying(client, host + port, forever);
    EXPECT_TRUE(peer == known);
    for (std::uint64_t i = 0; i < 3; ++i) peer.send(tag, {}, {.data = i}).detach();
    drive_for(client, short_timeout() + 200ms);
    Worker server({.listen = "127.0.0.1:" + port});
    for (std::uint64_t i = 0; i < 3; ++i) EXPECT_EQ(server.receive(tag, {}).timeout(stretched(10s)).get().data, i);
  }
}

TEST(Retrying, EndsAtItsLimitWithTheLastCauseAndTheNumberOfTries) {
  Worker client;
  const auto start = Clock::now();
  const Peer peer = connect_retrying(client, loopback_port(), stretched(400ms));
  EXPECT_EQ(greet(peer), Errc::unreachable);
  EXPECT_GE(Clock::now() - start, stretched(400ms) - 1ms);
  EXPECT_TRUE(mentions(peer.explain(), "refused"));
  EXPECT_TRUE(mentions(peer.explain(), " tries"));
}

TEST(Retrying, OutlastsAnOutageThatIsLongerThanTheTimeout) {
  SKIP_WITHOUT_HOSTS();
  const TwoHosts hosts;
  const Worker server = worker_on(hosts.far, {});
  const Inside inside(hosts.near);
  Worker client({.peer_timeout = short_timeout()});
  hosts.partition();
  Request send = greeting(connect_retrying(client, server.address().str(), 50s));
  drive_for(client, 2 * short_timeout());
  hosts.heal();
  EXPECT_EQ(send.wait().error, no_error);
}

// Its kernel takes connections, and nothing answers them.
struct SilentPort {
  SocketAddress address() const { return SocketAddress::local_end(socket.get()); }
  Fd socket = listen_tcp(resolve("127.0.0.1", 0, true).at(0), false);
};

TEST(Retrying, ASilentAddressDoesNotKeepItFromOneThatRefusedAtFirst) {
  const SilentPort silent;
  const std::string place = "127.0.0.2:" + std::to_string(silent.address().port());
  Contact contact = Contact::parse(place);
  contact.candidates.push_back(silent.address());
  Worker client({.peer_timeout = forever});
  with_connector(client, [&](Connector& connector) { connector.connect(contact, {}, forever); });
  Request send = greeting(client.connect(place));
  drive_for(client, 300ms);
  const Worker server({.listen = place});
  EXPECT_EQ(std::move(send).timeout(stretched(10s)).wait().error, no_error);
}

TEST(Retrying, ASilentTryDoesNotOutlastTheLimitByAWholeTimeout) {
  const SilentPort silent;
  Worker client({.peer_timeout = stretched(2s)});
  const Peer peer = connect_retrying(client, silent.address().str(), stretched(2300ms));
  EXPECT_EQ(greeting(peer).timeout(stretched(3800ms)).wait().error, Errc::unreachable);
}

TEST(Retrying, DoesNotHoldUpAClose) {
  const SilentPort silent;
  Worker client({.peer_timeout = short_timeout()});
  const Peer peer = connect_retrying(client, silent.address().str(), forever);
  peer.send(tag, {}, {.copy = true}).get();
  EXPECT_EQ(peer.close().wait().error, Errc::peer_failed);
}

TEST(Patience, ACloseWaitsForAHandshakeThatMakesHeadway) {
  const std::string place = loopback_port(), front = loopback_port();
  Worker server({.listen = place});
  const Relay relay(front, place, {.delay = stretched(250ms)});
  Worker client({.links = "tcp", .peer_timeout = stretched(1400ms)});
  const Peer peer = client.connect(front);
  peer.send(tag, {}, {.copy = true}).get();
  EXPECT_EQ(peer.close().wait().error, no_error) << peer.explain();
  EXPECT_EQ(server.receive(tag, {}).timeout(stretched(5s)).wait().error, no_error);
}

TEST(Retrying, AWrongSecretIsFinal) {
  const Worker server({.secret = "one"});
  Worker client({.secret = "another"});
  EXPECT_EQ(greet(connect_retrying(client, server.address().str(), forever)), Errc::access_denied);
}

}  // namespace
}  // namespace weft::test
