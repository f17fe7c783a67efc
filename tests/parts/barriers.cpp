// Barriers: each waits for what came before it, and for nothing after.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct BarriersTest : WithOutbox {
  void post(Operation& operation) {
    operation.barrier = barriers.next();
    barriers.unsettle(operation);
  }

  Keepalive keepalive{outbox, counters};
  Barriers barriers;
  Operation earlier{nullptr, Kind::put};
  Operation later{nullptr, Kind::put};
  Operation flush{nullptr, Kind::flush};
};

TEST_F(BarriersTest, ABarrierWaitsOnlyForEarlierOperations) {
  post(earlier);
  barriers.unsettle(earlier);  // it counts once
  barriers.add(flush);
  post(later);
  EXPECT_FALSE(barriers.pass(keepalive));
  EXPECT_TRUE(barriers.settle(earlier));
  EXPECT_FALSE(barriers.settle(earlier));
  EXPECT_EQ(barriers.pass(keepalive), &flush);
  EXPECT_FALSE(barriers.drained(keepalive));
  barriers.settle(later);
  EXPECT_TRUE(barriers.drained(keepalive));
}

TEST_F(BarriersTest, ACancelledBarrierStillHoldsBackTheNext) {
  Operation second(nullptr, Kind::flush);
  post(earlier);
  barriers.add(flush);
  barriers.add(second);
  barriers.cancel(flush);
  std::vector<Operation*> pending;
  barriers.for_each_pending([&](Operation& each) { pending.push_back(&each); });
  EXPECT_EQ(pending, std::vector{&second});
  EXPECT_FALSE(barriers.pass(keepalive));
  barriers.settle(earlier);
  EXPECT_EQ(barriers.pass(keepalive), std::optional<Operation*>(nullptr));
  EXPECT_EQ(barriers.pass(keepalive), &second);
}

TEST_F(BarriersTest, AMessageThatIsAskedForBeforeThePongNeedsAnotherPing) {
  earlier.barrier = barriers.next();
  ++counters.rendezvous_sends;
  barriers.add(flush);
  EXPECT_FALSE(barriers.pass(keepalive));
  barriers.unsettle(earlier);
  keepalive.on_pong(wire.take().value);
  keepalive.count_stream();
  barriers.settle(earlier);
  EXPECT_FALSE(barriers.pass(keepalive));
  keepalive.on_pong(wire.take().value);
  EXPECT_EQ(barriers.pass(keepalive), &flush);
}

}  // namespace
}  // namespace weft::test
