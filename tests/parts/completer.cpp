// Completer: the peer's answers, and how they cross a cancellation.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct CompleterTest : WithCompleter {
  const Data payload = pattern(20'000, 1);
};

TEST_F(CompleterTest, StreamsOnlyWhatThePeerAsksFor) {
  const Operation& send = issued(payload);
  wire.take();
  completer.on_cts({.id = send.id, .value = 100}, {});
  completer.pump_streams();
  EXPECT_EQ(wire.take().body, pattern(100, 1));
  EXPECT_EQ(outcome(send), no_error);
  EXPECT_FALSE(ids.in_use(send.id));
}

TEST_F(CompleterTest, ACancelledSendKeepsItsIdUntilThePeerAnswers) {
  Operation& send = issued(payload);
  completer.cancel(send, Errc::timed_out);
  completer.on_cts({.id = send.id, .value = 100}, {});
  EXPECT_EQ(completer.pump_streams(), 0U);
  EXPECT_EQ(wire.take_types(), (Types{FrameType::rts, FrameType::abort}));
  EXPECT_TRUE(ids.in_use(send.id));
  completer.on_done({.id = send.id}, {});
  EXPECT_FALSE(ids.in_use(send.id));
  EXPECT_EQ(outcome(send), Errc::timed_out);
}

TEST_F(CompleterTest, RefusesAnswersOutOfTurn) {
  EXPECT_THROW(completer.on_done({}, {}), ProtocolError);
  const std::uint32_t id = issued(payload).id;
  EXPECT_THROW(completer.on_done({.aux = 999, .id = id}, {}), ProtocolError);
  EXPECT_THROW(completer.on_cts({.id = id, .value = payload.size() + 1}, {}), ProtocolError);
  completer.on_cts({.id = id, .value = 1}, {});
  EXPECT_THROW(completer.on_cts({.id = id, .value = 1}, {}), ProtocolError);
  EXPECT_THROW(completer.on_done({.id = id}, {}), ProtocolError);
}

TEST_F(CompleterTest, ANoticeFollowsOnlyASuccessAndGoesAheadOfTheQueue) {
  Operation& queued = make(Kind::send);
  conversation.enqueue(queued);
  const auto end_put = [&](Errc error) {
    Operation& put = make(Kind::put);
    put.more().notice = Notice{.tag = 5};
    completer.end_access(conversation, put, error);
  };
  end_put(Errc::access_denied);
  EXPECT_EQ(conversation.first_queued(), &queued);
  end_put(no_error);
  EXPECT_EQ(conversation.first_queued()->kind, Kind::notice);
}

TEST_F(CompleterTest, CancellingOneConversationSparesTheStreamsOfAnother) {
  Conversation other(resources, nullptr, outbox, endpoint.shared_mailbox(), 2);
  const Operation& spared = issued(ConstSpan(payload).first(eager_limit));
  Operation& doomed = make(other, Kind::send);
  Sender::prepare(doomed, {}, one_piece(ConstSpan(payload).first(eager_limit)));
  ASSERT_TRUE(sender.issue(other, doomed));
  completer.cancel_all(other, [](const Operation&) { return true; }, Errc::peer_failed);
  completer.pump_streams();
  EXPECT_EQ(outcome(doomed), Errc::peer_failed);
  EXPECT_EQ(outcome(spared), no_error);
}

}  // namespace
}  // namespace weft::test
