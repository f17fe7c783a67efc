// Dialling a worker again: at once after closing it, and after an outage.
#include "connecting/rig.hpp"

namespace weft::test {
namespace {

class Redial : public testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, Redial, testing::Values("shm", "tcp", "udp"),
                         [](const auto& each) { return std::string(each.param); });

// Three sessions, by every combination of the three kinds of address. The other end dials too, before or after them, or
// not at all. If it is first, one address may lead to an open connection while another has yet to be found to, and
// then no order between the two can be promised.
TEST_P(Redial, EverySessionDeliversInItsTurn) {
  for (unsigned round = 0; round < 27 * 3; ++round) {
    SCOPED_TRACE(round);
    const std::string port = std::to_string(free_port());
    Worker server({.listen = "127.0.0.1:" + port, .links = GetParam()});
    Worker client({.links = GetParam()});
    const std::string addresses[] = {server.address().str(), "127.0.0.1:" + port, "localhost:" + port};
    const auto server_dials = [&] { server.connect(client.address()).send(other_tag, {}, {.copy = true}).get(); };
    const bool before = round % 3 == 1, after = round % 3 == 2;
    const bool one_address = round / 3 % 13 == 0;
    if (before) server_dials();
    std::vector<Request> closes;
    Peer last;
    for (unsigned i = 0, kinds = round / 3; i < 3; ++i, kinds /= 3) {
      last = client.connect(addresses[kinds % 3]);
      last.send(tag, {}, {.data = i, .copy = true}).get();
      if (i < 2) closes.push_back(last.close());
    }
    if (after) server_dials();
    for (Request& close : closes) ASSERT_EQ(close.wait().error, no_error);
    std::vector<std::uint64_t> got(3);
    for (std::uint64_t& each : got) each = server.receive(tag, {}).timeout(stretched(10s)).get().data.value();
    if (before && !one_address) std::ranges::sort(got);
    ASSERT_EQ(got, (std::vector<std::uint64_t>{0, 1, 2}));
    if (before || after) client.receive(other_tag, {}).timeout(stretched(10s)).get();
    if (before && !one_address) continue;
    ASSERT_EQ(greet(last), no_error) << last.explain();
  }
}

// Leaves a session with `address` closing, behind a message that nothing has room for, and returns its peer.
Peer stuck_in_closing(Worker& client, const std::string& address) {
  const Peer peer = client.connect(address);
  EXPECT_EQ(greet(peer), no_error);
  const Data payload(4 * large);
  peer.send(other_tag, payload, {.copy = true}).get();
  peer.close().detach();
  return peer;
}

TEST_P(Redial, ASessionThatWaitsForAnEarlierOneStartsWhenThatIsAborted) {
  const Options options{
      .links = GetParam(), .peer_timeout = forever, .settings = {{"log", "off"}, {"unexpected_limit", "1MiB"}}};
  Worker server(options), client(options);
  const Peer first = stuck_in_closing(client, server.address().str());
  Request second = greeting(client.connect(server.address()));
  drive_for(client, 50ms);
  EXPECT_FALSE(second.done());
  first.abort();
  EXPECT_EQ(second.wait().error, no_error);
}

// Each dials once as it is made, and once in its turn. If all dialled after every close, it would take 1,800 tries.
TEST(Redialling, QueuedSessionsDoNotAllShakeHandsAfterEachClose) {
  const Options options{.links = "shm", .peer_timeout = forever};
  Worker server(options), client(options);
  constexpr std::uint64_t count = 60;
  for (std::uint64_t i = 0; i < count; ++i) {
    const Peer peer = client.connect(server.address());
    peer.send(tag, {}, {.data = i, .copy = true}).get();
    peer.close().detach();
  }
  for (std::uint64_t i = 0; i < count; ++i) ASSERT_EQ(server.receive(tag, {}).get().data, i);
  EXPECT_LT(server.statistics().connections_refused, 3 * count);
}

// Queues a session that has one message and is closed.
Request queue_one_message(Worker& client, const std::string& address) {
  const Peer peer = client.connect(address);
  peer.send(tag, {}, {.copy = true}).get();
  Request close = peer.close();
  drive_for(client, stretched(100ms));
  return close;
}

TEST(Redialling, QueuedSessionsAllGoOnWhenAnotherWorkerHasTakenThePort) {
  const std::string address = loopback_port();
  Options options{.links = "tcp", .peer_timeout = forever, .settings = {{"log", "off"}, {"unexpected_limit", "1MiB"}}};
  Worker client(options);
  options.listen = address;
  std::optional<Worker> server(options);
  stuck_in_closing(client, address);
  std::array closes{queue_one_message(client, address), queue_one_message(client, address)};
  // With the guard held, since the client's keeper must not dial while nobody has the port.
  with_connector(client, [&](Connector&) {
    server->receive(tag, {}).get().peer.abort();
    server.emplace(options);
  });
  for (Request& close : closes) EXPECT_EQ(std::move(close).timeout(stretched(10s)).wait().error, no_error);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(server->receive(tag, {}).timeout(stretched(5s)).wait().error, no_error);
}

TEST(Redialling, AQueuedSessionWhosePathIsDeadDoesNotHoldUpOneWhosePathWorks) {
  SKIP_WITHOUT_HOSTS();
  const TwoHosts hosts;
  hosts.near.plug(hosts.far, "eth1");
  hosts.near.ip("address add 10.78.0.1/24 dev eth1");
  hosts.far.ip("address add 10.78.0.2/24 dev eth1");
  const Options options{.listen = "0.0.0.0:7400",
                        .links = "tcp",
                        .secret = "s",
                        .peer_timeout = forever,
                        .settings = {{"log", "off"}, {"unexpected_limit", "1MiB"}}};
  const Worker server = worker_on(hosts.far, options);
  const Inside inside(hosts.near);
  Worker client(options);
  const Peer first = stuck_in_closing(client, "10.77.0.2:7400");
  std::array closes{queue_one_message(client, "10.77.0.2:7400"), queue_one_message(client, "10.78.0.2:7400")};
  hosts.partition();
  first.abort();
  for (Request& close : closes) EXPECT_EQ(std::move(close).timeout(stretched(10s)).wait().error, no_error);
}

// The first close makes headway for twice the timeout, since the server takes its messages slowly.
TEST(Redialling, ASessionThatIsClosedWhileItWaitsItsTurnStillDelivers) {
  const Options options{
      .links = "tcp", .peer_timeout = stretched(1s), .settings = {{"log", "off"}, {"unexpected_limit", "1MiB"}}};
  Worker server(options), client(options);
  const Peer first = client.connect(server.address());
  ASSERT_EQ(greet(first), no_error);
  constexpr int count = 10;
  Data payload(2 * kib * kib);
  for (int i = 0; i < count; ++i) first.send(other_tag, payload, {.copy = true}).get();
  const Request first_close = first.close();
  const Peer second = client.connect(server.address());
  second.send(tag, {}, {.copy = true}).get();
  Request second_close = second.close();
  for (int i = 0; i < count; ++i) {
    drive_for(client, stretched(200ms));
    ASSERT_EQ(server.receive(other_tag, payload).wait().error, no_error);
  }
  EXPECT_EQ(second_close.wait().error, no_error) << second.explain();
  for (int i = 0; i < 2; ++i) EXPECT_EQ(server.receive(tag, {}).timeout(stretched(5s)).wait().error, no_error);
}

TEST(Outage, AClientWhosePathWentForGoodIsServedOverAnother) {
  SKIP_WITHOUT_HOSTS();
  for (const char* link : {"tcp", "udp"}) {
    for (const Duration timeout : {Duration(30s), forever}) {
      const TwoHosts hosts;
      hosts.near.plug(hosts.far, "eth1");
      hosts.near.ip("address add 10.78.0.1/24 dev eth1");
      hosts.far.ip("address add 10.78.0.2/24 dev eth1");
      const Options options{.listen = "0.0.0.0:7400", .links = link, .secret = "s", .peer_timeout = timeout};
      Worker server = worker_on(hosts.far, options);
      const Inside inside(hosts.near);
      Worker client(options);
      const Peer old = client.connect("10.77.0.2:7400");
      ASSERT_EQ(greet(old), no_error);
      hosts.partition();
      old.abort();
      const Peer fresh = client.connect("10.78.0.2:7400");
      ASSERT_EQ(greeting(fresh).timeout(stretched(10s)).wait().error, no_error) << link << fresh.explain();
      const Peer before = server.receive(tag, {}).get().peer;
      EXPECT_EQ(before.error(), Errc::peer_failed);
      EXPECT_TRUE(mentions(before.explain(), "dialled again"));
      EXPECT_EQ(server.receive(tag, {}).get().peer.error(), no_error);
    }
  }
}

TEST(Outage, AClientOfTheFirstReleaseDisplacesItsOldConnectionOrHandshake) {
  for (const bool confirmed : {false, true}) {
    const Worker server({.listen = "127.0.0.1:0", .peer_timeout = forever});
    MockDialler before(server.address(), 7);
    ASSERT_EQ(before.propose("tcp").type, Handshake::Type::answer);
    if (confirmed) before.confirm();
    EXPECT_EQ(MockDialler(server.address(), 7).insist("tcp").type, Handshake::Type::answer);
  }
}

TEST(Outage, OneProposalThatCrossedAConnectionLeavesItAlone) {
  Worker server({.listen = "127.0.0.1:0", .links = "tcp"});
  Worker client({.links = "tcp"});
  const Peer peer = client.connect(server.address());
  MockDialler late(server.address(), Contact::parse(client.address().str()).worker);
  ASSERT_EQ(greet(peer), no_error);
  EXPECT_EQ(late.propose("tcp").type, Handshake::Type::busy);
  drive_for(client, 400ms);
  EXPECT_EQ(greet(peer), no_error);
}

TEST(Outage, AConnectionThatAnswersIsNotDisplacedByAnotherWhoClaimsItsId) {
  for (const char* link : {"tcp", "udp"}) {
    Worker server({.listen = "127.0.0.1:0"});
    Worker client({.links = link});
    const Peer peer = client.connect(server.address());
    ASSERT_EQ(greet(peer), no_error);
    MockDialler other(server.address(), Contact::parse(client.address().str()).worker);
    for (int i = 0; i < 40; ++i, drive_for(client, 10ms)) ASSERT_EQ(other.propose("tcp").type, Handshake::Type::busy);
    EXPECT_EQ(greet(peer), no_error);
  }
}

TEST(Outage, AConfirmationThatIsLateIsTakenThoughThisEndDialsToo) {
  Worker server({.listen = "127.0.0.1:0"});
  const Worker client;
  MockDialler late(server.address(), Contact::parse(client.address().str()).worker);
  ASSERT_EQ(late.propose("tcp").type, Handshake::Type::answer);
  const Peer peer = server.connect(client.address());
  Request send = peer.send(tag, {});
  drive_for(server, 3s);
  ASSERT_EQ(server.counters().drops, 0U);
  late.confirm();
  EXPECT_EQ(send.get().peer.link(), "tcp");
  peer.abort();
}

TEST(Outage, AHandshakeThatWasCutOffDoesNotKeepThisEndFromDialling) {
  for (const Duration timeout : {forever, stretched(3s)}) {
    Worker server({.listen = "127.0.0.1:0", .peer_timeout = timeout});
    const Worker client;
    MockDialler cut_off(server.address(), Contact::parse(client.address().str()).worker);
    ASSERT_EQ(cut_off.propose("tcp").type, Handshake::Type::answer);
    EXPECT_EQ(greeting(server.connect(client.address())).timeout(stretched(15s)).wait().error, no_error);
  }
}

}  // namespace
}  // namespace weft::test
