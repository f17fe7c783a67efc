// Messages that nobody takes: they are kept, with one warning, unless the program says otherwise.
#include <thread>

#include "service/helpers.hpp"

namespace weft::test {
namespace {

constexpr HandlerId missing{900};

// Sends about 2 MiB, which arrives.
void flood(Peer to, bool active) {
  const Data payload(32 * kib);
  for (int i = 0; i < 64; ++i) {
    const SendOptions options{.until = Until::delivered};
    (active ? to.send_active(missing, {}, payload, options) : to.send(tag, payload, options)).get();
  }
}

const Options small_limit{.settings = {{"unexpected_limit", "16MiB"}}};

TEST(Unclaimed, OfDepartedPeersAreKeptWithOneWarningUntilTheyAreDiscarded) {
  const Warnings warnings;
  Worker server(small_limit);
  std::vector<Peer> peers;
  for (int i = 0; i < 3; ++i) {
    Worker client;
    peers.push_back(introduce(client, server));
    flood(client.connect(server.address()), i == 1);
  }
  drive_until(server, [&] { return server.statistics().peers == 0; });
  ASSERT_EQ(warnings.lines().size(), 1U);
  EXPECT_TRUE(mentions(warnings.lines()[0], "Peer::discard()"));
  EXPECT_EQ(server.statistics().held_messages, 3 * 64U);
  const std::optional<Claim> claimed = server.claim(tag, {.from = peers[0]});
  EXPECT_EQ(peers[0].discard(), 63U);
  EXPECT_EQ(peers[1].discard(), 64U);
  EXPECT_EQ(peers[1].discard(), 0U);
  EXPECT_EQ(peers[2].statistics().held_messages, 64U);
  EXPECT_EQ(server.probe(tag).value().peer, peers[2]);
}

TEST(Unclaimed, AFewFromAPeerThatHasLeftAreNoReasonToWarn) {
  const Warnings warnings;
  Worker server;
  Worker().connect(server.address()).send(tag, "bye"sv, {.until = Until::delivered}).get();
  drive_for(server, 1200ms);
  EXPECT_TRUE(server.probe(tag));
  EXPECT_TRUE(warnings.lines().empty());
}

TEST(Unclaimed, LateRepliesOfALivePeerDrawOneWarningAndCanBeDiscarded) {
  const Warnings warnings;
  Worker asker({.peer_timeout = 1s, .settings = small_limit.settings}), answerer;
  const Peer peer = introduce(answerer, asker);
  flood(answerer.connect(asker.address()), false);
  const Data announced(large);
  Request waiting = answerer.connect(asker.address()).send(tag, announced);
  drive_until(asker, [&] { return !warnings.lines().empty(); });
  drive_for(asker, 1200ms);
  ASSERT_EQ(warnings.lines().size(), 1U);
  EXPECT_TRUE(mentions(warnings.lines()[0], "WEFT_MESSAGE_EXPIRY"));
  EXPECT_EQ(peer.discard(), 65U);
  waiting.get();
  EXPECT_EQ(asker.counters().unexpected_bytes, 0U);
}

TEST(Unclaimed, CallsToAMissingHandlerDrawOneWarningAndGoToTheHandlerForUnknownIds) {
  const Warnings warnings;
  Worker server(small_limit), client;
  std::size_t known = 0, unknown = 0;
  server.on_message(handler, [&](const Message&) { ++known; });
  const Peer peer = client.connect(server.address());
  flood(peer, true);
  drive_until(server, [&] { return !warnings.lines().empty(); });
  EXPECT_TRUE(mentions(warnings.lines()[0], "handler 900") && mentions(warnings.lines()[0], "on_unknown_message"));
  server.on_unknown_message([&](const Message& message) { unknown += message.handler() == missing ? 1 : 0; });
  peer.send_active(missing, {}).get();
  peer.send_active(handler, {}).get();
  drive_until(server, [&] { return known == 1; });
  EXPECT_EQ(unknown, 65U);
  EXPECT_EQ(warnings.lines().size(), 1U);
}

LINK_SUITE(Expiry, main_links);

TEST_P(Expiry, DropsOldMessagesOfEveryKindAndFreesTheirSender) {
  run(
      [](Side& near) {
        const Data payload(large);
        const auto start = Clock::now();
        const SendOptions matched{.until = Until::matched};
        Request sends[] = {near.peer.send(tag, payload), near.peer.send(tag, "small"sv, matched),
                           near.peer.send_active(missing, {}, payload, matched)};
        for (Request& each : sends) {
          each.get();
          EXPECT_GE(Clock::now() - start, 200ms);
        }
        // More than its credit, with no limit to draw on.
        for (int i = 0; i < 6; ++i)
          near.peer.send_active(missing, {}, std::span(payload).first(60 * kib), matched).get();
        near.sync();
      },
      [](Side& far) {
        far.compute();
        EXPECT_EQ(far.worker->statistics().expired_messages, 9U);
        EXPECT_EQ(far.worker->counters().unexpected_bytes, 0U);
        EXPECT_FALSE(far.worker->probe(tag));
      },
      {.settings = {{"message_expiry", "200ms"}, {"unexpected_limit", "0"}}});
}

LINK_SUITE(Growth, main_links);

// As in an MPI program whose sends are received only after a barrier.
TEST_P(Growth, TheLimitGivesWayToAProgramThatWaitsAndNotToOneThatComputes) {
  constexpr std::size_t count = 600;
  constexpr Tag last{77};
  const Data payload = pattern(8 * kib, 1);
  run(
      [&](Side& near) {
        near.sync();
        for (std::size_t sent = 0; sent < count;) {
          const Thrown refusal = thrown([&] { near.peer.send(tag, payload, {.copy = true}).get(); });
          refusal.code == Errc::out_of_resources ? void(near.worker->wait(10ms)) : void(++sent);
        }
        near.peer.send(last, {}).get();
        near.sync();
      },
      [&](Side& far) {
        far.sync();
        std::this_thread::sleep_for(1600ms);
        EXPECT_LE(far.worker->counters().unexpected_bytes, mib + (128 * kib));
        far.worker->receive(last, {}).get();
        Data buffer(payload.size());
        for (std::size_t i = 0; i < count; ++i) far.worker->receive(tag, buffer).get();
        EXPECT_EQ(buffer, payload);
        far.sync();
      },
      {.settings = {{"unexpected_growth", "yes"}, {"unexpected_limit", "1MiB"}, {"copy_limit", "2MiB"}}});
}

}  // namespace
}  // namespace weft::test
