// Which worker a host and port is taken to lead to, and what a worker knows of where its peers are.
#include "connecting/rig.hpp"

namespace weft::test {
namespace {

// Each host has that address, and a worker at the same port of it. The remote one comes in through a proxy.
void expect_the_local_worker(const std::string& host, bool connects_first) {
  SCOPED_TRACE(host);
  const TwoHosts hosts;
  for (const Host* each : {&hosts.near, &hosts.far}) each->ip("address add 172.17.0.1/32 dev lo");
  const Options twin{.listen = host + ":7500", .links = "tcp", .secret = "s"};
  const Inside inside(hosts.far);
  const Worker local(twin);
  Worker server({.listen = host + ":7400", .secret = "s"});
  const Relay proxy("10.77.0.2:15000", host + ":7400", {});
  if (connects_first) server.connect(twin.listen);
  const Inside elsewhere(hosts.near);
  Worker remote(twin);
  ASSERT_EQ(greet(remote.connect("10.77.0.2:15000")), no_error);
  const Inside back(hosts.far);
  const Peer caller = server.receive(tag, {}).get().peer;
  const Peer neighbour = server.connect(twin.listen);
  EXPECT_EQ(greet(neighbour), no_error);
  EXPECT_FALSE(neighbour == caller);
  EXPECT_EQ(local.counters().messages_received, 1U);
  EXPECT_EQ(remote.counters().messages_received, 0U);
}

TEST(Places, TheSourceOfAProxiedConnectionDoesNotLeadBackToItsDialler) {
  SKIP_WITHOUT_HOSTS();
  for (const bool connects_first : {false, true}) {
    for (const char* host : {"127.0.0.1", "172.17.0.1"}) expect_the_local_worker(host, connects_first);
  }
}

TEST(Places, TheSourceOfADirectConnectionDoesWithoutADial) {
  SKIP_WITHOUT_HOSTS();
  const TwoHosts hosts;
  Worker server = worker_on(hosts.far, {.listen = "10.77.0.2:7400", .secret = "s"});
  const Inside inside(hosts.near);
  Worker client({.listen = "10.77.0.1:7500", .secret = "s"});
  client.stop_listening();
  ASSERT_EQ(greet(client.connect("10.77.0.2:7400")), no_error);
  EXPECT_TRUE(server.connect("10.77.0.1:7500") == server.receive(tag, {}).get().peer);
}

TEST(Places, AnUnusedHandleBecomesThePeerThatDialsFromThere) {
  for (const char* link : {"shm", "tcp"}) {
    const std::string place = loopback_port();
    Worker client({.listen = place, .links = link});
    Worker server({.links = link});
    const Peer expected = server.connect(place);
    ASSERT_EQ(greet(client.connect(server.address())), no_error);
    EXPECT_TRUE(server.receive(tag, {}).get().peer == expected) << link;
  }
}

TEST(Places, AnAdvertisedAddressDoesNotProveWhoIsThere) {
  const std::string place = loopback_port();
  const Worker owner({.listen = place});
  Worker heir({.settings = {{"advertise", place}, {"log", "off"}}});
  Worker dialled, dialling;
  ASSERT_EQ(greet(heir.connect(dialled.address())), no_error);
  ASSERT_EQ(greet(dialling.connect(heir.address())), no_error);
  for (Worker* const each : {&dialled, &dialling}) EXPECT_EQ(greet(each->connect(place)), no_error);
  EXPECT_EQ(owner.counters().messages_received, 2U);
  EXPECT_EQ(heir.counters().messages_received, 1U);
}

// Nothing reports the death of an idle peer on udp.
TEST(Places, AWorkerThatWasRestartedAndDialsInTakesOverItsPlace) {
  const Options options{.listen = loopback_port(), .links = "udp"};
  Process first([&](Pipe& pipe) {
    const Worker worker(options);
    pipe.write("");
    sleep_until_killed();
  });
  first.pipe.read();
  Worker client({.links = "udp", .peer_timeout = forever});
  const Peer old = client.connect(options.listen);
  ASSERT_EQ(greet(old), no_error);
  first.kill();
  Worker second(options);
  ASSERT_EQ(greet(second.connect(client.address())), no_error);
  const Peer fresh = client.connect(options.listen);
  EXPECT_EQ(greet(fresh), no_error);
  EXPECT_TRUE(fresh == client.receive(tag, {}).get().peer);
  old.abort();
}

TEST(Places, EachEndKnowsTheOthersAddressIfTcpWasUsedAtAll) {
  const auto remote = [](Worker& worker, const Worker& other) {
    SocketAddress address;
    const std::uint64_t id = Contact::parse(other.address().str()).worker;
    with_connector(worker, [&](Connector& connector) { address = connector.find(id)->profile().remote; });
    return address;
  };
  for (const std::string link : {"shm", "tcp", "udp"}) {
    for (const bool by_port : {false, true}) {
      const std::string place = loopback_port();
      Worker server({.listen = place}), client({.links = link});
      ASSERT_EQ(greet(client.connect(by_port ? place : server.address().str())), no_error);
      const bool over_tcp = by_port || link != "shm";
      EXPECT_EQ(remote(client, server).str(), over_tcp ? place : SocketAddress().str()) << link;
      EXPECT_EQ(remote(server, client).str().starts_with("127.0.0.1:"), over_tcp) << link;
    }
  }
}

}  // namespace
}  // namespace weft::test
