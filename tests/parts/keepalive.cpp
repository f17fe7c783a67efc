// Keepalive: what a pong confirms, and when silence counts.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct KeepaliveTest : WithOutbox {
  Keepalive keepalive{outbox, counters};
};

TEST_F(KeepaliveTest, APongConfirmsOnlyWhatCameBeforeItsPing) {
  counters.eager_sends = 2;
  EXPECT_FALSE(keepalive.confirm(2));
  EXPECT_FALSE(keepalive.confirm(1));
  ASSERT_EQ(wire.frames.size(), 1U);
  keepalive.count_stream();
  keepalive.on_pong(wire.take().value);
  EXPECT_TRUE(keepalive.confirm(2));
  EXPECT_FALSE(keepalive.all_confirmed());
  EXPECT_THROW(keepalive.on_pong(3), ProtocolError);
}

TEST_F(KeepaliveTest, SilenceCountsOnlyWhileSomethingWaits) {
  for (unsigned i = 0; i < 3 * Keepalive::ticks_per_timeout; ++i) EXPECT_TRUE(keepalive.tick(false));
  EXPECT_TRUE(wire.frames.empty());
  for (unsigned i = 0; i < Keepalive::ticks_per_timeout; ++i) EXPECT_TRUE(keepalive.tick(true));
  EXPECT_FALSE(keepalive.tick(true));
  EXPECT_EQ(wire.take_types(), Types{FrameType::ping});
}

TEST_F(KeepaliveTest, AnyInputStartsTheCountAgain) {
  for (int round = 0; round < 3; ++round) {
    for (unsigned i = 0; i < Keepalive::ticks_per_timeout; ++i) EXPECT_TRUE(keepalive.tick(true));
    keepalive.heard();
    EXPECT_TRUE(keepalive.tick(true));
  }
}

TEST_F(KeepaliveTest, BytesAheadOfThePingCountAsLifeButThoseBehindItDoNot) {
  wire.headway.written = 100;
  for (; wire.headway.acknowledged < 100; ++wire.headway.acknowledged) ASSERT_TRUE(keepalive.tick(true));
  unsigned ticks = 0;
  for (; keepalive.tick(true); ++ticks) wire.headway.written = ++wire.headway.acknowledged;
  EXPECT_EQ(ticks, Keepalive::ticks_per_timeout);
}

TEST_F(KeepaliveTest, HalfAFrameCountsAsLife) {
  for (; wire.headway.received < 100; ++wire.headway.received) ASSERT_TRUE(keepalive.tick(true));
}

}  // namespace
}  // namespace weft::test
