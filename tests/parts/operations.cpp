// Operations: who destroys a record and when, the order of callbacks, and the limit on copies.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

struct OperationsTest : testing::Test {
  static constexpr CallbackType callback{[](detail::Result& /*request*/, void* /*context*/) {}};

  void TearDown() override { EXPECT_FALSE(operations.any_alive()); }

  SleepState sleep;
  Operations operations{nullptr, sleep, 0, 4000};
};

TEST_F(OperationsTest, ARecordLivesUntilItIsBothFinishedAndLetGo) {
  Operation& detached = operations.make(Kind::send);
  operations.detach(detached);
  EXPECT_TRUE(operations.any_alive());
  operations.finish(detached, no_error);
  EXPECT_FALSE(operations.any_alive());

  Operation& held = operations.make(Kind::send);
  EXPECT_FALSE(operations.release_quickly(held));
  operations.finish(held, Errc::timed_out);
  EXPECT_EQ(outcome(held), Errc::timed_out);
  EXPECT_TRUE(operations.release_quickly(held));
}

TEST_F(OperationsTest, CallbacksAreDueInOrderAndAReleaseTakesOneBack) {
  Operation& early = operations.make(Kind::send);
  Operation& late = operations.make(Kind::send);
  operations.set_callback(early, {&callback, &early});
  operations.finish(late, no_error);
  operations.finish(early, no_error);
  operations.set_callback(late, {&callback, &late});
  EXPECT_EQ(addresses_in(operations.due()), (std::vector{&early, &late}));
  EXPECT_EQ(operations.release(late).context, &late);

  EXPECT_EQ(operations.begin_call(early).context, &early);
  EXPECT_FALSE(operations.release(early));
  EXPECT_TRUE(operations.any_alive()) << "its callback is still running";
  operations.end_call(early);
}

TEST_F(OperationsTest, ACopyCountsAgainstTheLimitUntilItsOperationFinishes) {
  const Data payload(3000);
  Operation& send = operations.make(Kind::send);
  send.set_buffers(one_piece(payload));
  std::uint64_t held = 0;
  ASSERT_TRUE(operations.copy_payload(send, held));
  EXPECT_GT(held, 3000U);
  EXPECT_FALSE(operations.may_copy(1000, held));
  operations.finish(send, Errc::cancelled);
  EXPECT_EQ(held, 0U);
  EXPECT_TRUE(operations.may_copy(4000, held));
  EXPECT_FALSE(operations.may_copy(4001, held));
  operations.release(send);
}

TEST(CopyBudgetTest, HoardersStayWithinTheCapAndLeaveRoomForAPeerThatHoldsNothing) {
  constexpr std::uint64_t limit = 256 << 20, floor = 1 << 20;
  for (const std::uint64_t size : {64 << 10, 512 << 10, 32 << 20}) {
    CopyBudget budget(limit);
    std::uint64_t total = 0;
    for (std::size_t hoarders = 1; hoarders <= 100; ++hoarders) {
      for (std::uint64_t held = 0; budget.admits(size, held); held += size, total += size) budget.charge(size);
      EXPECT_GE(total, limit);
      EXPECT_LE(total, limit + (limit / 4) + (hoarders * floor));
      EXPECT_TRUE(budget.admits(hoarders == 1 ? limit / 8 : floor, 0)) << hoarders;
    }
  }
}

}  // namespace
}  // namespace weft::test
