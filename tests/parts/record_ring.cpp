// RingWriter and RingReader: frames of any mix of sizes come out as they went in, by every way in and out.
#include "link/record_ring.hpp"

#include <random>

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

using namespace rings;

TEST(RecordRingTest, RunsOfLikeAndUnlikeSizesSurviveManyLaps) {
  SharedMemory memory("test", control_size + 32768, true);
  RingReader in(memory.mapping.alias());
  RingWriter out(std::move(memory.mapping));
  std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): seeded, so that a failure repeats
  constexpr std::array<std::size_t, 10> sizes{1, 24, 56, 57, 120, 121, 184, 500, 4096, max_frame};
  std::deque<Data> sent;
  std::size_t size = 1;
  for (int round = 0; round < 2000; ++round) {
    for (auto count = random() % 12; count != 0; --count) {
      if (random() % 3 == 0) size = sizes.at(random() % sizes.size());
      const bool by_line = size <= line_payload && out.has_line();
      std::byte* const room = by_line ? out.reserve_line() : out.reserve(size);
      if (room == nullptr) break;
      std::ranges::copy(sent.emplace_back(pattern(size, random())), room);
      EXPECT_FALSE(by_line ? out.commit_line(size) : out.commit_frame(size));
    }
    while (const std::uint64_t word = in.peek()) {
      std::array<ConstSpan, 8> frames;
      const std::size_t ready = in.peek_frames(frames);
      if (ready == 0) {
        ASSERT_EQ(in.take(word).type, RecordType::skip);
        continue;
      }
      for (const ConstSpan frame : std::span(frames).first(ready)) {
        ASSERT_TRUE(std::ranges::equal(frame, sent.at(0)));
        sent.pop_front();
      }
      in.pass(frames.at(ready - 1));
    }
    in.give_back();
    ASSERT_TRUE(sent.empty());
  }
  EXPECT_GT(in.position(), 100 * in.size());
}

TEST(RecordRingTest, AShortCopyMovesItsBytesAndNoOthers) {
  const Data from = pattern(longest_short_copy, 1);
  for (std::size_t size = 0; size <= from.size(); ++size) {
    Data to(from.size() + 2), expected = to;
    std::copy_n(from.data(), size, &expected[1]);
    copy_short(&to[1], from.data(), size);
    EXPECT_TRUE(to == expected) << size;
  }
}

}  // namespace
}  // namespace weft::test
