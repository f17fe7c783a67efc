// What a server knows of its peers: who may come, who has come, and what each has cost.
#include <map>
#include <thread>

#include "service/helpers.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

std::string place_of(const Worker& worker) { return "127.0.0.1:" + std::to_string(worker.port()); }

TEST(Arrivals, AreReportedBeforeTheirCallsWhicheverHandlerIsSetFirst) {
  for (const bool peers_first : {true, false}) {
    Worker server, stays;
    const auto call = [&](Worker& client) {
      client.connect(server.address()).send_active(handler, {}, {}, {.until = Until::delivered}).get();
    };
    {
      Worker leaves, silent;
      call(leaves);
      silent.connect(server.address()).send(tag, {}, {.copy = true}).get();
      server.receive(tag, {}).get();
    }
    call(stays);
    while (server.statistics().peers != 1) std::this_thread::sleep_for(1ms);
    std::map<std::uint64_t, std::string> seen;
    const auto hear_peers = [&] {
      server.on_peer([&](Peer peer, std::error_code left) { seen[peer.id()] += left ? " left" : " came"; });
    };
    if (peers_first) hear_peers();
    server.on_message(handler, [&](const Message& message) { seen[message.peer().id()] += " call"; });
    if (!peers_first) hear_peers();
    server.progress();
    ASSERT_EQ(seen.size(), 2U);
    EXPECT_EQ(seen.begin()->second, " came call left");
    EXPECT_EQ(seen.rbegin()->second, " came call");
  }
}

TEST(UserData, FollowsAHandleThatTurnsOutToLeadToAKnownPeerAndLastsToItsDeparture) {
  Worker server({.listen = "127.0.0.1:0"}), client;
  int mark = 0;
  const Peer by_address = client.connect(server.address());
  const Peer by_port = client.connect("localhost:" + std::to_string(server.port()));
  by_address.flush().get();
  EXPECT_EQ(by_address.user_data(), nullptr);
  by_port.set_user_data(&mark);
  by_port.flush().get();
  EXPECT_EQ(by_address.user_data(), &mark);
  void* at_departure = nullptr;
  client.on_peer([&](Peer peer, std::error_code left) { at_departure = left ? peer.user_data() : nullptr; });
  server = Worker();
  drive_until(client, [&] { return at_departure == &mark; });
}

TEST(Port, IsTheOneThatWasBound) {
  Context context({.listen = "127.0.0.1:0"});
  const Worker worker(context);
  EXPECT_EQ(worker.port(), context.port());
  EXPECT_TRUE(listening_ports().contains(worker.port()));
}

TEST(Dial, IsRepeatedUntilTheServerIsThereOrItsTimeHasRunOut) {
  const std::string place = loopback_port();
  Worker client;
  const auto start = Clock::now();
  EXPECT_EQ(client.connect(place, {.retry_for = 200ms}).flush().wait().error, Errc::unreachable);
  EXPECT_GE(Clock::now() - start, 200ms);
  Request send = client.connect(place, {.retry_for = forever}).send(tag, {}, {.until = Until::delivered});
  EXPECT_FALSE(send.wait_for(100ms));
  const Worker server({.listen = place});
  send.get();
}

TEST(Screening, AdmitsRefusesAndSurvivesAnException) {
  std::vector<std::string> asked;
  Worker server({.listen = "127.0.0.1:0", .links = "tcp"}, [&](Newcomer& newcomer) {
    asked.push_back(newcomer.ip);
    if (asked.size() == 1) newcomer.refusal = "the house is full";
    if (asked.size() == 2) throw std::runtime_error("a mistake in the hook");
  });
  std::size_t arrivals = 0, exceptions = 0;
  server.on_peer([&](Peer, std::error_code left) { arrivals += left ? 0 : 1; });
  Worker client;
  const auto dial = [&] {
    Request send = client.connect(place_of(server)).send(tag, {}, {.until = Until::delivered});
    EXPECT_FALSE(send.wait_for(50ms)) << "nobody has been asked yet";
    while (!send.done()) {
      try {
        server.wait(1ms);
      } catch (const std::runtime_error&) {
        ++exceptions;
      }
    }
    return thrown([&] { send.get(); });
  };
  const Thrown refused = dial();
  EXPECT_EQ(refused.code, Errc::access_denied);
  EXPECT_TRUE(mentions(refused.text, "the house is full"));
  EXPECT_EQ(dial().code, Errc::access_denied);
  EXPECT_EQ(exceptions, 1U);
  EXPECT_FALSE(server.probe(tag));
  EXPECT_EQ(dial().code, no_error);
  EXPECT_EQ(server.receive(tag, {}).get().peer.ip(), "127.0.0.1");
  server.progress();
  EXPECT_EQ(asked, std::vector<std::string>(3, "127.0.0.1"));
  EXPECT_EQ(arrivals, 1U);
  EXPECT_EQ(server.statistics().connections_refused, 2U);
}

LINK_SUITE(Served, main_links);

TEST_P(Served, BytesErrorsQueuesAndPeersAreCounted) {
  run(
      [](Side& near) {
        const Target target(*near.worker, Kind::exposed, large);
        near.tell(target.key());
        const Request receive = near.worker->receive(other_tag, {});
        near.sync();
        for (const Statistics& each : {near.peer.statistics(), near.worker->statistics()}) {
          EXPECT_EQ(each.bytes_written, large + 1 + 8);
          EXPECT_EQ(each.bytes_read, large + 8);
          EXPECT_EQ(each.accesses_refused, 1U);
          EXPECT_EQ(each.held_messages, 1U);
          EXPECT_EQ(each.peers, 1U);
        }
        EXPECT_EQ(near.worker->statistics().posted_receives, 1U);
        near.sync();
        near.until([&] { return near.worker->statistics().peers == 0; });
        EXPECT_EQ(near.worker->statistics().peers_closed, 1U);
        EXPECT_EQ(near.worker->statistics().peers_failed, 0U);
        EXPECT_EQ(near.worker->statistics().bytes_read, large + 8);
      },
      [](Side& far) {
        const auto key = far.hear<RemoteKey>();
        Data buffer(large);
        std::uint64_t before = 0;
        far.peer.put(key, 0, buffer).get();
        far.peer.put(key, 0, "x"sv).get();
        far.peer.get(key, 0, buffer).get();
        far.peer.atomic(AtomicOp::add, key, 0, 1, &before).get();
        EXPECT_EQ(far.peer.get(key, 1, buffer).wait().error, Errc::out_of_range);
        const Request unmatched = far.peer.send(tag, buffer);
        far.peer.flush().get();
        const Statistics mine = far.peer.statistics();
        EXPECT_EQ(mine.failed_operations, 1U);
        EXPECT_EQ(mine.started_operations, 1U);
        EXPECT_EQ(mine.queued_operations, 0U);
        far.sync();
        far.sync();
        far.peer.close().get();
      });
}

}  // namespace
}  // namespace weft::test
