// Submitter: operations start in order, and buffers are free when it says so.
#include "protocol/session/submitter.hpp"

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct SubmitterTest : WithCompleter {
  Operation& send(const Envelope& envelope, ConstSpan payload = {}) {
    Operation& made = make(Kind::send);
    submitter.send(conversation, made, envelope, one_piece(payload));
    return made;
  }
  void access(Kind kind, std::size_t size) {
    const Extent extent{0, size};
    const Target target{.key = key, .extents = {&extent, 1}};
    const auto local = one_piece(ConstSpan(memory).first(size));
    kind == Kind::get ? submitter.get(conversation, make(kind), target, local)
                      : submitter.put(conversation, make(kind), target, local, PutMode::delivered);
  }
  void turn() {
    submitter.issue_queued(conversation);
    submitter.finish_waiting(conversation);
  }

  Submitter submitter{resources, outbox, ids, keepalive, sender, initiator, completer, counters};
};

TEST_F(SubmitterTest, AQueuedCopyKeepsItsPlaceItsHeaderAndItsPayload) {
  Data bytes = pattern(20, 1);
  wire.capacity = 0;
  send({Space::active, 1, {.copy = true}, ConstSpan(bytes).first(8)}, ConstSpan(bytes).subspan(8));
  fill(bytes, 2);
  wire.capacity = Wire::unlimited;
  send({.tag = 2});
  EXPECT_TRUE(wire.frames.empty());
  turn();
  EXPECT_EQ(wire.take().body, pattern(20, 1));
  EXPECT_EQ(wire.take().value, 2U);
}

TEST_F(SubmitterTest, AFenceHoldsBackLaterSendsUntilThePong) {
  send({.tag = 1});
  submitter.fence(conversation);
  const Operation& after = send({.tag = 2});
  turn();
  EXPECT_EQ(wire.take_types(), (Types{FrameType::message, FrameType::ping}));
  keepalive.on_pong(1);
  turn();
  turn();
  EXPECT_EQ(outcome(after), no_error);
}

TEST_F(SubmitterTest, OrderAtThePeerCostsNothingBetweenAccessesThatTheChannelOrders) {
  access(Kind::put, 8);
  submitter.order_at_peer(conversation);
  access(Kind::get, 8);
  EXPECT_EQ(wire.take_types(), (Types{FrameType::put, FrameType::get}));
}

TEST_F(SubmitterTest, OrderAtThePeerWaitsForAGet) {
  access(Kind::get, 20'000);
  submitter.order_at_peer(conversation);
  access(Kind::put, 8);
  turn();
  EXPECT_EQ(wire.take_types(), Types{FrameType::get});
}

TEST_F(SubmitterTest, OrderAtThePeerLetsAnAnnouncedMessageGoFirst) {
  send({.tag = 1}, memory);
  submitter.order_at_peer(conversation);
  access(Kind::put, 8);
  turn();
  EXPECT_EQ(wire.take_types(), (Types{FrameType::rts, FrameType::ping}));
}

TEST_F(SubmitterTest, OrderAtThePeerWaitsForAStream) {
  wire.capacity = 2;
  access(Kind::put, 20'000);
  wire.capacity = Wire::unlimited;
  submitter.order_at_peer(conversation);
  access(Kind::put, 8);
  turn();
  EXPECT_EQ(wire.take_types(), (Types{FrameType::put, FrameType::data}));
}

TEST_F(SubmitterTest, AFlushReportsAnUnobservedFailureOnce) {
  Operation& lost = make(Kind::put);
  lost.held = false;
  conversation.conclude(lost, Errc::out_of_range);
  for (const Errc expected : {Errc::out_of_range, no_error}) {
    Operation& flush = make(Kind::flush);
    submitter.flush(conversation, flush);
    turn();
    EXPECT_EQ(outcome(flush), expected);
  }
}

TEST_F(SubmitterTest, WritableWaitsForTheCreditThatWasLacking) {
  conversation.credit(Space::active) = 0;
  Operation& tried = make(Kind::send);
  submitter.try_send(conversation, tried, {.space = Space::active}, {});
  EXPECT_EQ(outcome(tried), Errc::would_block);
  Operation& writer = make(Kind::writable);
  submitter.writable(conversation, writer);
  conversation.on_credit({.aux = 1, .value = message_overhead - 1});
  turn();
  EXPECT_FALSE(outcome(writer));
  conversation.on_credit({.aux = 1, .value = 1});
  turn();
  EXPECT_EQ(outcome(writer), no_error);
}

TEST_F(SubmitterTest, ARefusedSendWritesNothing) {
  const Data large(copy_limit + 1);
  EXPECT_EQ(outcome(send({.options = {.copy = true}}, large)), Errc::out_of_resources);
  EXPECT_EQ(outcome(send({.space = Space::active, .header = large})), Errc::too_large);
  conversation.refuse_new_operations(Errc::peer_closed, "it was told to");
  EXPECT_EQ(outcome(send({})), Errc::peer_closed);
  EXPECT_TRUE(wire.frames.empty());
}

}  // namespace
}  // namespace weft::test
