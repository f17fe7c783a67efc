// A handle for host:port that turns out, when it connects, to lead to a peer that is known already.
#include "support/pair.hpp"
#include "support/system.hpp"
#include "support/tags.hpp"

namespace weft::test {
namespace {

// Only a handshake can tell whom a host's name leads to. The first use of `alias` starts it.
class Alias : public testing::Test {
 protected:
  void SetUp() override {
    known.send(tag, {}).get();
    back = server.receive(tag, {}).get().peer;
    ASSERT_FALSE(alias == known);
  }
  void merge() {
    alias.flush().get();
    ASSERT_TRUE(alias == known);
  }
  void deliver(Tag with, std::uint64_t number) const {
    back.send(with, {}, {.until = Until::delivered, .data = number}).get();
  }
  // Receives that all take the server's messages with `tag`: by every handle and by none, with and without wildcards.
  std::vector<Request> post_mixed(std::size_t count) {
    const Peer sources[] = {alias, Peer(), known};
    const std::uint64_t masks[] = {0, 0, 0xff00, 0xf0};
    std::vector<Request> receives(count);
    for (std::size_t i = 0; i < count; ++i) {
      receives[i] = client.receive(tag, {}, {.ignore = masks[i % 4], .from = sources[i % 3]});
    }
    return receives;
  }
  void expect_matched_in_order(std::vector<Request>& receives) const {
    for (std::uint64_t i = 0; i < receives.size(); ++i) back.send(tag, {}, {.data = i}).detach();
    for (std::uint64_t i = 0; i < receives.size(); ++i) {
      const Outcome got = receives[i].get();
      ASSERT_EQ(got.data, i);
      ASSERT_TRUE(got.peer == known && got.peer == alias);
    }
  }

  const std::string port = std::to_string(free_port());
  Worker server{{.listen = "127.0.0.1:" + port}};
  Worker client;
  const Peer known = client.connect(server.address());
  const Peer alias = client.connect("localhost:" + port);
  Peer back;
};

TEST_F(Alias, ItsReceivesKeepTheirPlaceAmongOthers) {
  std::vector<Request> receives = post_mixed(7);
  merge();
  expect_matched_in_order(receives);
}

TEST_F(Alias, ItsReceivesKeepTheirPlaceInADeepQueueThatHasBeenSearched) {
  const Peer itself = client.connect(client.address());
  std::vector<Request> receives = post_mixed(300);
  // This message passes all of those, and none of the next.
  Request deepest = client.receive(other_tag, {});
  itself.send(other_tag, {}).get();
  deepest.get();
  for (Request& receive : post_mixed(30)) receives.push_back(std::move(receive));
  merge();
  for (Request& receive : post_mixed(30)) receives.push_back(std::move(receive));
  expect_matched_in_order(receives);
}

TEST_F(Alias, ItsReceivesTakeTheMessagesThatAlreadyWaitInOrder) {
  constexpr std::uint64_t waiting = 40;
  client.connect(client.address()).send(tag, {}, {.until = Until::delivered, .data = 999}).get();
  for (std::uint64_t i = 0; i < waiting; ++i) back.send(tag, {}, {.data = i}).detach();
  deliver(other_tag, 0);
  std::vector<Request> receives(waiting + 2);
  for (std::size_t i = 0; i < receives.size(); ++i) {
    receives[i] = client.receive(tag, {}, {.ignore = i % 2 == 0 ? 0U : 0xff00U, .from = alias});
  }
  EXPECT_EQ(client.receive(tag, {}).get().data, 999U);
  merge();
  EXPECT_TRUE(receives[waiting - 1].done());
  EXPECT_FALSE(receives[waiting].done());
  receives.push_back(client.receive(tag, {}));
  for (std::uint64_t i = waiting; i < receives.size(); ++i) deliver(tag, i);
  for (std::uint64_t i = 0; i < receives.size(); ++i) ASSERT_EQ(receives[i].get().data, i);
  EXPECT_TRUE(client.probe(other_tag, {.from = alias}));
}

TEST_F(Alias, ItsReceivesThatFindNoWaitingMessageStayAheadOfLaterOnes) {
  deliver(other_tag, 7);
  Request first = client.receive(tag, {}, {.from = alias});
  Request served = client.receive(other_tag, {}, {.from = alias});
  Request second = client.receive(tag, {});
  merge();
  EXPECT_EQ(served.get().data, 7U);
  deliver(tag, 1);
  deliver(tag, 2);
  EXPECT_EQ(first.get().data, 1U);
  EXPECT_EQ(second.get().data, 2U);
}

TEST_F(Alias, ArrivalSeesWhatWaitsAndWhatComesLaterInTheOrderOfAsking) {
  deliver(other_tag, 1);
  Request of_waiting = client.arrival(other_tag, {.from = alias});
  std::vector<int> order;
  int asked = 0;
  for (const Peer& from : {alias, Peer(), alias, known}) {
    client.arrival(tag, {.from = from}).then([&, number = asked++](const Outcome& outcome) {
      EXPECT_TRUE(outcome.data == 2U && outcome.peer == known);
      order.push_back(number);
    });
  }
  merge();
  EXPECT_EQ(of_waiting.get().data, 1U);
  EXPECT_TRUE(order.empty());
  deliver(tag, 2);
  drive_until(client, [&] { return order.size() == 4; });
  EXPECT_EQ(order, (std::vector{0, 1, 2, 3}));
  EXPECT_TRUE(client.probe(tag, {.from = alias}) && client.probe(other_tag, {.from = alias}));
}

TEST_F(Alias, ItsQueuedSendsFencesAndFlushesKeepTheirOrder) {
  constexpr std::uint64_t rounds = 3;
  const std::size_t size = 4 * large;
  Data memory(rounds * size);
  const Region region = server.expose(memory);
  const Data payloads[rounds] = {pattern(size, 0), pattern(size, 1), pattern(size, 2)};
  std::vector<std::uint64_t> flushed;
  for (std::uint64_t i = 0; i < rounds; ++i) {
    alias.put(region.key(), i * size, payloads[i]).detach();
    alias.fence();
    alias.send(tag, {}, {.data = i}).detach();
    alias.flush().then([&, i](const Outcome& outcome) { flushed.push_back(outcome.error ? 99 : i); });
  }
  drive_until(client, [&] { return alias == known; });
  known.send(tag, {}, {.data = rounds}).detach();
  for (std::uint64_t i = 0; i <= rounds; ++i) {
    Request receive = server.receive(tag, {});
    while (!receive.done()) client.progress(), server.progress();
    ASSERT_EQ(receive.get().data, i);
    EXPECT_TRUE(i == rounds || has_pattern(std::span(memory).subspan(i * size, size), i)) << "round " << i;
  }
  drive_until(client, [&] { return flushed.size() == rounds; });
  EXPECT_EQ(flushed, (std::vector<std::uint64_t>{0, 1, 2}));
}

TEST_F(Alias, ItsReceivesCanStillBeCancelledAndFailWithThePeer) {
  Request cancelled = client.receive(tag, {}, {.from = alias});
  Request orphans[] = {client.receive(tag, {}, {.from = alias}), client.arrival(tag, {.from = alias}),
                       client.receive(tag, {}, {.from = known})};
  const Request undirected = client.receive(tag, {});
  merge();
  cancelled.cancel();
  EXPECT_EQ(cancelled.wait().error, Errc::cancelled);
  back.close().get();
  for (Request& orphan : orphans) EXPECT_EQ(orphan.wait().error, Errc::peer_closed);
  EXPECT_EQ(alias.error(), Errc::peer_closed);
  EXPECT_FALSE(undirected.done());
}

TEST(ForgottenAlias, LeavesNothingOnTheHeapAndNeverLeadsToALaterPeer) {
  const std::string port = std::to_string(free_port());
  Process other([&](Pipe& pipe) {
    Worker server({.listen = "127.0.0.1:" + port});
    pipe.write(server.address().str());
    drive_until_readable(server, pipe);
  });
  const std::string address = other.pipe.read();
  Worker client;
  const auto visit = [&] {
    const Peer known = client.connect(address);
    known.send_active(handler, {}, {}, {.until = Until::delivered}).get();
    const Peer alias = client.connect("localhost:" + port);
    alias.flush().get();
    EXPECT_TRUE(alias == known);
    known.close().get();
    return alias;
  };
  // A worker remembers the last 1,024 peers that have gone. Ones that were never used push out the others cheaply.
  const auto heap_after_visits = [&](std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) visit();
    for (int i = 0; i < 2500; ++i) client.connect("127.0.0.1:1").abort();
    client.progress();
    return heap_bytes();
  };
  const Peer first = visit();
  constexpr std::size_t visits = 150;
  const std::size_t before = heap_after_visits(20);
  EXPECT_LT(heap_after_visits(visits), before + (visits * 128));

  const Peer latest = client.connect(address);
  EXPECT_FALSE(first == latest);
  EXPECT_NE(first.send(tag, {}).wait().error, no_error);
  EXPECT_EQ(latest.error(), no_error);
  other.pipe.write("");
}

}  // namespace
}  // namespace weft::test
