// Closer: a goodbye waits for all that was sent, and a close for both goodbyes.
#include "protocol/session/closer.hpp"

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct CloserTest : WithCompleter, Closer::Owner {
  void end(Conversation& ending, Errc error, std::string_view cause) noexcept override {
    ending.end(error, cause);
    closer.finish_requests(ending);
    completer.cancel_all(ending, [](const Operation&) { return true; }, error);
    ending.Hook<Roster>::unlink();
  }
  Operation& close() {
    Operation& made = make(Kind::close);
    closer.close(conversation, made);
    return made;
  }

  ConversationTable numbered{resources, nullptr, outbox};
  Submitter submitter{resources, outbox, ids, keepalive, sender, initiator, completer, counters};
  Closer closer{resources, outbox, keepalive, completer, submitter, numbered, *this};
};

TEST_F(CloserTest, SaysGoodbyeAfterThePongAndEndsAfterThePeers) {
  issued({});
  const Operation& closing = close();
  EXPECT_EQ(conversation.error(), Errc::peer_closed);
  closer.advance(conversation);
  EXPECT_EQ(wire.take_types(), (Types{FrameType::message, FrameType::ping}));
  keepalive.on_pong(1);
  closer.advance(conversation);
  closer.advance(conversation);
  EXPECT_EQ(wire.take_types(), Types{FrameType::goodbye});
  EXPECT_FALSE(outcome(closing));
  closer.on_goodbye(conversation);
  closer.advance(conversation);
  EXPECT_EQ(outcome(closing), no_error);
  EXPECT_EQ(outcome(close()), no_error);
}

TEST_F(CloserTest, DoesNotEndWhileItsGoodbyeIsInTheBacklog) {
  wire.capacity = 0;
  closer.on_goodbye(conversation);
  closer.advance(conversation);
  EXPECT_FALSE(conversation.ended());
  wire.capacity = 1;
  outbox.drain_backlog();
  closer.advance(conversation);
  EXPECT_TRUE(conversation.ended());
}

TEST_F(CloserTest, ThePeersGoodbyeSparesOnlyWhatWasReportedAsSent) {
  Operation& reported = message({});
  Operation& held = message({});
  reported.reported = true;
  conversation.enqueue(reported);
  conversation.enqueue(held);
  closer.on_goodbye(conversation);
  EXPECT_FALSE(outcome(reported));
  EXPECT_EQ(outcome(held), Errc::peer_closed);
}

TEST_F(CloserTest, TheSessionsGoodbyeWaitsForNumberedConversations) {
  Conversation& other = numbered.add(endpoint.shared_mailbox(), {});
  other.set_state(State::open);
  close();
  closer.advance(conversation);
  closer.advance(other);
  EXPECT_EQ(wire.take().number, other.number());
  EXPECT_TRUE(wire.frames.empty());
  closer.on_goodbye(other);
  closer.advance(other);
  closer.advance(conversation);
  EXPECT_EQ(wire.take_types(), Types{FrameType::goodbye});
}

TEST_F(CloserTest, ACloseFailsIfThePeerGoesBeforeItHasConfirmed) {
  issued({});
  const Operation& closing = close();
  end(conversation, Errc::peer_failed, "it was told to");
  EXPECT_EQ(outcome(closing), Errc::peer_failed);
}

}  // namespace
}  // namespace weft::test
