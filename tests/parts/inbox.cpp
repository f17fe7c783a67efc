// Inbox: payloads reach their receives, and each id gets exactly the answers that it is due.
#include "parts/fixtures.hpp"
#include "protocol/session/receives.hpp"

namespace weft::test {
namespace {

struct InboxTest : WithConversation {
  void announce(std::uint32_t id, std::uint64_t size, std::uint8_t flags = 0) {
    inbox.on_rts(conversation, {.type = FrameType::rts, .flags = flags, .id = id, .value = 1}, bytes_of(size));
  }
  void stream(std::uint32_t id, ConstSpan bytes) {
    Arrival* const message = inbox.find(id);
    ASSERT_NE(message, nullptr);
    message->cursor.copy_in(bytes.data(), std::min(bytes.size(), message->cursor.left()));
    inbox.on_bulk(*message, bytes.size());
  }
  void TearDown() override {
    inbox.abort_all(Errc::peer_failed);
    endpoint.close();
    EXPECT_FALSE(resources.arrivals.any_alive());
    EXPECT_EQ(conversation.unexpected_bytes(), 0U);
  }

  Inbox inbox{resources, outbox, counters};
  const Data payload = pattern(100, 1);
  Data buffer = Data(100);
};

TEST_F(InboxTest, AMatchIsAcknowledgedOnlyWhenAReceiveComes) {
  inbox.on_message(conversation, {.flags = message_flag::ack_matched, .id = 4, .value = 1}, payload);
  EXPECT_TRUE(wire.frames.empty());
  EXPECT_EQ(conversation.unexpected_bytes(), message_overhead + payload.size());
  EXPECT_EQ(outcome(receive(1, buffer)), no_error);
  EXPECT_EQ(buffer, payload);
  EXPECT_EQ(wire.take_types(), Types{FrameType::done});
}

TEST_F(InboxTest, AShortReceiveAsksOnlyForWhatFits) {
  announce(0, 50'000);
  const Operation& received = receive(1, buffer);
  EXPECT_EQ(wire.take().value, buffer.size());
  stream(0, payload);
  EXPECT_EQ(outcome(received), Errc::truncated);
  EXPECT_EQ(received.size, 50'000U);
  EXPECT_TRUE(wire.frames.empty());
}

TEST_F(InboxTest, AReceiveTakesOverAStreamThatHasBegun) {
  announce(0, payload.size(), message_flag::pushed);
  stream(0, ConstSpan(payload).first(30));
  const Operation& received = receive(1, buffer);
  EXPECT_FALSE(outcome(received));
  stream(0, ConstSpan(payload).subspan(30));
  EXPECT_EQ(outcome(received), no_error);
  EXPECT_EQ(buffer, payload);
}

TEST_F(InboxTest, TheStreamOfACancelledReceiveGoesNowhereAndIsAnsweredAtItsEnd) {
  Operation& received = receive(1, buffer);
  announce(0, payload.size(), message_flag::pushed | message_flag::ack_delivered);
  cancel_receive(received, Errc::cancelled);
  EXPECT_EQ(outcome(received), Errc::cancelled);
  EXPECT_TRUE(wire.frames.empty());
  stream(0, payload);
  EXPECT_TRUE(all_zero(buffer));
  EXPECT_EQ(wire.take_types(), Types{FrameType::done});
}

TEST_F(InboxTest, AnAbortWithdrawsAMessageThatNobodyHasTaken) {
  announce(0, 50'000);
  inbox.on_abort(*inbox.find(0));
  EXPECT_FALSE(outcome(receive(1, buffer)));
  EXPECT_EQ(error_in(wire.take()), Errc::cancelled);
  EXPECT_TRUE(wire.frames.empty());
}

TEST_F(InboxTest, RefusesWhatBreaksItsBounds) {
  announce(0, 50'000);
  EXPECT_THROW(announce(0, 50'000), ProtocolError);
  EXPECT_THROW(announce(max_ids, 50'000), ProtocolError);
  EXPECT_THROW(inbox.on_bulk(*inbox.find(0), 1), ProtocolError);
  EXPECT_THROW(announce(1, credit_floor, message_flag::pushed), ProtocolError);
}

}  // namespace
}  // namespace weft::test
