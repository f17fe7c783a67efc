// Paths and Scheduler: dialling, turns, and when a channel is destroyed.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct PathsTest : WithPaths {
  std::size_t step() {
    scheduler.begin_step();
    return scheduler.end_step();
  }
};

TEST_F(PathsTest, DialOnceAndGiveNoTurnUntilOpen) {
  paths.connect();
  paths.connect();
  paths.schedule();
  EXPECT_EQ(owner.dials, 1);
  EXPECT_EQ(step(), 0U);
  open();
  EXPECT_EQ(step(), 1U);
}

TEST_F(PathsTest, ATaskGetsOneTurnInAStepAndAnotherOnlyIfItAsks) {
  open();
  paths.schedule();
  owner.again = true;
  EXPECT_EQ(step(), 1U);
  EXPECT_EQ(step(), 1U);
  EXPECT_EQ(step(), 0U);
}

TEST_F(PathsTest, LackOfRoomBringsATurnUnlessItWasOnlyATry) {
  open();
  step();
  wire.capacity = 0;
  EXPECT_EQ(paths.try_reserve(16), nullptr);
  EXPECT_FALSE(paths.blocked());
  EXPECT_EQ(step(), 0U);
  EXPECT_EQ(paths.reserve(16), nullptr);
  EXPECT_TRUE(paths.take_blocked());
  EXPECT_FALSE(paths.blocked());
  EXPECT_EQ(step(), 1U);
}

TEST_F(PathsTest, AChannelThatClosesInAStepLivesToItsEnd) {
  open();
  scheduler.begin_step();
  paths.close();
  EXPECT_FALSE(wire.destroyed);
  scheduler.end_step();
  EXPECT_TRUE(wire.destroyed);
  EXPECT_EQ(owner.turns, 0);
}

TEST_F(PathsTest, ClosingBetweenStepsIsImmediateAndFinal) {
  open();
  paths.close();
  EXPECT_TRUE(wire.destroyed);
  paths.connect();
  EXPECT_EQ(owner.dials, 0);
}

}  // namespace
}  // namespace weft::test
