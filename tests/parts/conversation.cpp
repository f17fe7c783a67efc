// Conversation: its handles, its queue, its credit and the failures that it keeps.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

using ConversationTest = WithConversation;

TEST_F(ConversationTest, AStaleHandleNeverLeadsToTheNextUserOfItsSlot) {
  std::optional<Conversation> other(std::in_place, resources, nullptr, outbox, endpoint.shared_mailbox(), 2);
  const PeerRef stale = other->ref();
  other.emplace(resources, nullptr, outbox, endpoint.shared_mailbox(), 4);
  ASSERT_EQ(other->ref().slot, stale.slot);
  EXPECT_EQ(find_conversation(stale), nullptr);
  EXPECT_EQ(find_conversation(other->ref()), &*other);
}

TEST_F(ConversationTest, NothingStartsDirectlyWhileSomethingIsQueued) {
  EXPECT_TRUE(conversation.direct());
  Operation& queued = make(Kind::send);
  conversation.enqueue(queued);
  EXPECT_FALSE(conversation.direct());
  EXPECT_FALSE(conversation.refresh_direct());
  EXPECT_FALSE(outbox.waiting().empty());
  conversation.conclude(queued, no_error);
  EXPECT_TRUE(conversation.refresh_direct());
  EXPECT_TRUE(conversation.barriers().settled());
}

TEST_F(ConversationTest, KeepsTheFirstFailureThatNobodyWillSee) {
  const auto end = [&](bool held, Errc error) {
    Operation& put = make(Kind::put);
    put.held = held;
    conversation.conclude(put, error);
  };
  end(true, Errc::too_large);
  end(false, Errc::cancelled);
  end(false, Errc::out_of_range);
  end(false, Errc::access_denied);
  EXPECT_EQ(conversation.take_unobserved(), Errc::out_of_range);
  EXPECT_EQ(conversation.take_unobserved(), no_error);
}

TEST_F(ConversationTest, AGrantGoesToOneAccountAndIsChecked) {
  conversation.on_credit({.aux = 1, .value = 5});
  EXPECT_EQ(conversation.credit(Space::active), credit_floor + 5);
  EXPECT_EQ(conversation.credit(Space::tagged), credit_floor);
  EXPECT_THROW(conversation.on_credit({.aux = 2}), ProtocolError);
  EXPECT_THROW(conversation.on_credit({.value = UINT64_MAX}), ProtocolError);
}

TEST_F(ConversationTest, OnceEndedItLeavesItsMailboxAndGrantsNothing) {
  ASSERT_TRUE(conversation.account(Space::tagged).spend(credit_floor));
  conversation.end(Errc::peer_failed, "it was told to");
  conversation.replenish(Space::tagged);
  conversation.schedule();
  EXPECT_TRUE(wire.frames.empty());
  EXPECT_TRUE(outbox.waiting().empty());
  EXPECT_TRUE(endpoint.mailbox().all_ended());
}

}  // namespace
}  // namespace weft::test
