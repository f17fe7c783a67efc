// ChunkCopier: the faster method is taken, and either copies every byte.
#include "link/shm/chunk_copier.hpp"

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

// Each reading takes `tick`, which so stands for the time of memcpy. The rival adds `handicap` to that.
struct ChunkCopierTest : testing::Test {
  static constexpr Duration tick = 100us;
  struct TickingClock {
    static Time now() { return SetClock::time += tick; }
  };
  using Copier = shm::ChunkCopier<TickingClock>;

  static void rival(std::byte* to, const std::byte* from, std::size_t size) {
    std::memcpy(to, from, size);
    SetClock::time += handicap;
    ++rival_calls;
  }
  std::size_t rival_calls_in_a_period(Duration its_handicap) {
    handicap = its_handicap;
    rival_calls = 0;
    for (std::size_t i = 0; i < Copier::period; ++i) {
      Data to(64);
      copier.copy(to.data(), pattern(to.size(), i).data(), to.size());
      EXPECT_EQ(intact(to, i), to.size());
    }
    return rival_calls;
  }

  static inline Duration handicap;
  static inline std::size_t rival_calls;
  Copier copier{rival};
};

TEST_F(ChunkCopierTest, EachTrialDecidesUntilTheNext) {
  EXPECT_EQ(rival_calls_in_a_period(tick), Copier::samples);
  EXPECT_EQ(rival_calls_in_a_period(-tick / 5), Copier::period - Copier::samples);
  EXPECT_EQ(rival_calls_in_a_period(-tick / 20), Copier::samples);
}

TEST_F(ChunkCopierTest, ThePrefetchingLoopCopiesToAnyAddress) {
  const shm::CopyMethod copy = shm::prefetching_copy();
  if (copy == nullptr) GTEST_SKIP() << "it does not suit this processor";
  const Data from = pattern(8192, 1);
  for (const std::size_t offset : {0, 1, 63}) {
    Data to(offset + from.size() + 1), expected = to;
    std::ranges::copy(from, &expected[offset]);
    copy(&to[offset], from.data(), from.size());
    EXPECT_TRUE(to == expected);
  }
}

}  // namespace
}  // namespace weft::test
