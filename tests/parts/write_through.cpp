// WriteThrough: a channel stops batching for an application that computes, and not for one that is still sending.
#include "link/write_through.hpp"

#include <gtest/gtest.h>

namespace weft::test {
namespace {

struct SetClock {
  static Time now() { return time; }
  static inline Time time;
};

TEST(WriteThroughTest, SendsThatComeLongAfterTheKeepersFlushAreWrittenAtOnce) {
  WriteThrough<2, SetClock> through;
  EXPECT_FALSE(through.take());
  through.keeper_flushed();
  SetClock::time += away_time;
  EXPECT_TRUE(through.take());
  EXPECT_TRUE(through.take());
  EXPECT_FALSE(through.take());
}

TEST(WriteThroughTest, ABurstThatTheKeeperInterruptsStaysBatched) {
  WriteThrough<2, SetClock> through;
  through.keeper_flushed();
  SetClock::time += away_time / 2;
  EXPECT_FALSE(through.take());
  SetClock::time += away_time;
  EXPECT_FALSE(through.take());
}

}  // namespace
}  // namespace weft::test
