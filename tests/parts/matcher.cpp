// Matcher and PostedQueue: the indexes give the answers that a plain list would.
#include <random>

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

TEST(PostedQueueTest, AgreesWithAList) {
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    std::deque<Operation> records;
    PostedQueue queue;
    std::vector<Operation*> model;
    const auto oldest = [&](const auto& wanted) {
      const auto found = std::ranges::find_if(model, wanted);
      return found != model.end() ? *found : nullptr;
    };
    for (int step = 0; step < 2000; ++step) {
      const std::uint64_t tag = random() % 16;
      const std::uint64_t source = 1 + (random() % 4);
      const auto from_source = [&](const Operation* each) { return each->peer.id == source; };
      const std::uint64_t action = random() % 20;
      if (action < 8) {
        Operation& receive = records.emplace_back(nullptr, Kind::receive);
        receive.tag = tag;
        receive.match.ignore = random() % 4 == 0 ? 3 : 0;
        receive.peer.id = random() % 5;
        queue.add(receive);
        model.push_back(&receive);
      } else if (action < 15) {
        Operation* const expected = oldest([&](const Operation* each) {
          return (each->tag | each->match.ignore) == (tag | each->match.ignore) &&
                 (each->peer.id == 0 || from_source(each));
        });
        ASSERT_EQ(queue.match(tag, source), expected);
        std::erase(model, expected);
      } else if (action < 17) {
        ASSERT_EQ(queue.first_from(source), oldest(from_source));
      } else if (action < 18) {
        std::vector<Operation*> expected;
        std::ranges::copy_if(model, std::back_inserter(expected), from_source);
        const PeerRef to{nullptr, 1 + (source % 4)};
        std::vector<Operation*> moved;
        queue.redirect(source, to, moved);
        ASSERT_EQ(moved, expected);
        for (const Operation* const each : expected) ASSERT_EQ(each->peer.id, to.id);
      } else if (!model.empty()) {
        Operation* const removed = model[random() % model.size()];
        queue.remove(*removed);
        std::erase(model, removed);
      }
      ASSERT_EQ(queue.first(), model.empty() ? nullptr : model.front());
      ASSERT_EQ(queue.empty(), model.empty());
    }
  }
}

struct MatcherTest : testing::Test {
  Operation& post(Kind kind, Space space, std::uint64_t source) {
    Operation& made = records.emplace_back(nullptr, kind);
    made.space = space;
    made.peer.id = source;
    made.match.ignore = 0;
    matcher.post(made);
    return made;
  }

  SleepState sleep;
  Operations operations{nullptr, sleep, 0, 0};
  std::deque<Operation> records;
  Matcher matcher{operations};
};

TEST_F(MatcherTest, ASourceIsRedirectedAndCancelledInEveryQueue) {
  const Operation& any = post(Kind::receive, Space::tagged, 0);
  for (const Kind kind : {Kind::receive, Kind::watch}) {
    for (const Space space : {Space::tagged, Space::untagged}) post(kind, space, 1);
  }
  const std::vector<Operation*> moved = matcher.redirect(1, {nullptr, 2});
  EXPECT_EQ(moved.size(), 4U);
  EXPECT_FALSE(matcher.waits_for(1));
  EXPECT_TRUE(matcher.waits_for(2));
  matcher.cancel_from(2, Errc::peer_failed);
  for (const Operation* const each : moved) EXPECT_EQ(outcome(*each), Errc::peer_failed);
  EXPECT_EQ(matcher.match(Space::untagged, 0, 2, 0), nullptr);
  EXPECT_EQ(matcher.match(Space::tagged, 0, 2, 0), &any);
}

TEST_F(MatcherTest, AReceiveOfManyLeavesWhenItRunsLowAndFinishesAfterItsPortions) {
  Data buffer(100);
  Operation& whole = post(Kind::receive_many, Space::tagged, 0);
  whole.set_buffers(one_piece(buffer));
  whole.match.min_free = 30;
  whole.parts = 0;
  whole.context = nullptr;
  Operation* const first = matcher.match(Space::tagged, 0, 1, 70);
  Operation* const second = matcher.match(Space::tagged, 0, 1, 1);
  ASSERT_NE(second, nullptr);
  EXPECT_EQ(second->match.start, &buffer[70]);
  EXPECT_EQ(matcher.match(Space::tagged, 0, 1, 1), nullptr);
  operations.finish(*second, no_error);
  EXPECT_FALSE(outcome(whole));
  operations.finish(*first, Errc::cancelled);
  EXPECT_EQ(outcome(whole), no_error);
}

}  // namespace
}  // namespace weft::test
