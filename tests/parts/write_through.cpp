// WriteThrough: a channel stops batching for an application that computes, and not for one that is still sending.
#include "link/write_through.hpp"

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct WriteThroughTest : testing::Test {
  static constexpr std::uint32_t spell = 16;
  using Through = WriteThrough<spell, SetClock>;

  // Polls, sends so many, and returns how many of them were written at once.
  std::uint32_t burst(std::uint32_t sends, Push push = Push::first) {
    ++polls;
    std::uint32_t written = 0;
    while (sends-- != 0) written += through.take(push, polls) ? 1 : 0;
    return written;
  }
  void compute() {
    through.keeper_flushed();
    SetClock::time += away_time;
  }
  std::uint32_t pairs_until_one_is_held() {
    std::uint32_t pairs = 0;
    while (burst(2) == 2) ++pairs;
    return pairs;
  }

  Through through;
  std::uint64_t polls = 0;
};

TEST_F(WriteThroughTest, ABurstBeginsAtOnceAndTheRestIsHeld) {
  EXPECT_EQ(burst(12), 1U);
  EXPECT_EQ(burst(12, Push::blocking), Through::blocking_at_once);
  EXPECT_EQ(burst(12, Push::later), 0U);
}

TEST_F(WriteThroughTest, SpellsGrowWhileTheKeeperHasToFlushAndStartAgainWhenItHasNot) {
  for (const std::uint32_t times : {1, 2, 4, 8, 16, 32, 32}) {
    compute();
    EXPECT_EQ(pairs_until_one_is_held(), times * spell);
  }
  burst(spell + 1);
  compute();
  EXPECT_EQ(pairs_until_one_is_held(), spell);
}

TEST_F(WriteThroughTest, ALongBurstEndsASpell) {
  for (int i = 0; i < 3; ++i) compute();
  EXPECT_EQ(burst(3 * spell), spell);
  EXPECT_EQ(burst(2), 1U);
}

TEST_F(WriteThroughTest, ABurstThatTheKeeperInterruptsStaysBatched) {
  through.keeper_flushed();
  SetClock::time += away_time / 2;
  EXPECT_EQ(burst(2), 1U);
  SetClock::time += away_time;
  EXPECT_EQ(burst(2), 1U);
}

TEST_F(WriteThroughTest, AStreamMergesOnlyWithinABurstThatIsHeld) {
  EXPECT_FALSE(through.merges_stream(Through::largest_merged, Push::first, polls));
  EXPECT_TRUE(through.merges_stream(Through::largest_merged, Push::first, polls));
  EXPECT_FALSE(through.merges_stream(Through::largest_merged + 1, Push::first, polls));
  EXPECT_FALSE(through.merges_stream(Through::largest_merged, Push::blocking, polls));
  compute();
  EXPECT_FALSE(through.merges_stream(Through::largest_merged, Push::first, polls));
}

}  // namespace
}  // namespace weft::test
