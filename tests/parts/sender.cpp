// Sender: which first frame a message gets, and what it costs.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

using SenderTest = WithSender;

TEST_F(SenderTest, TheSizeChoosesBetweenWholePushedAndAnnounced) {
  const Data payload = pattern(eager_limit + 1, 1);
  EXPECT_EQ(outcome(issued(ConstSpan(payload).first(max_inline))), no_error);
  EXPECT_EQ(wire.take().body, pattern(max_inline, 1));
  EXPECT_EQ(issued(ConstSpan(payload).first(eager_limit)).stage, Stage::streaming);
  EXPECT_EQ(wire.take().flags, message_flag::pushed);
  EXPECT_EQ(issued(payload).stage, Stage::announced);
  EXPECT_EQ(wire.take().flags, 0);
  EXPECT_EQ(conversation.credit(Space::tagged), credit_floor - max_inline - eager_limit - (2 * message_overhead));
}

TEST_F(SenderTest, WithoutCreditATaggedMessageIsAnnouncedAndAnActiveOneWaits) {
  const Data payload(8);
  conversation.credit(Space::tagged) = conversation.credit(Space::active) = message_overhead + 7;
  EXPECT_FALSE(sender.send_now(conversation, 0, Space::tagged, 1, nullptr, payload));
  EXPECT_FALSE(sender.issue(conversation, message(payload, {.space = Space::active})));
  EXPECT_EQ(issued(payload).stage, Stage::announced);
  EXPECT_EQ(wire.take().flags, message_flag::pull);
  EXPECT_TRUE(wire.frames.empty());
}

TEST_F(SenderTest, AFullChannelCostsNoCreditAndNoId) {
  wire.capacity = 0;
  EXPECT_FALSE(sender.send_now(conversation, 0, Space::tagged, 1, nullptr, {}));
  EXPECT_FALSE(sender.issue(conversation, message({}, {.options = {.until = Until::matched}})));
  EXPECT_EQ(conversation.credit(Space::tagged), credit_floor);
  EXPECT_FALSE(ids.in_use(0));
  EXPECT_EQ(counters.eager_sends, 0U);
}

TEST_F(SenderTest, TheFastPathWritesTheSameBytesAsTheOther) {
  const Data payload = pattern(11, 2);
  const std::uint64_t data = 42;
  ASSERT_TRUE(sender.send_now(conversation, 0, Space::untagged, 5, &data, payload));
  issued(payload, {Space::untagged, 5, {.data = data}});
  EXPECT_EQ(wire.frames.at(0), wire.frames.at(1));
}

}  // namespace
}  // namespace weft::test
