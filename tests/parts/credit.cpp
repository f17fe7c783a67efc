// Account: credit is neither made nor lost, and the pool gets back all that it gave.
#include <random>

#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

TEST(AccountTest, GrantsOnlyWhatHasBeenFreed) {
  CreditPool pool{.limit = 0};
  Account account;
  ASSERT_TRUE(account.spend(credit_floor));
  account.hold(credit_floor);
  EXPECT_TRUE(account.low());
  EXPECT_EQ(account.replenish(pool), 0U);
  account.free(100);
  EXPECT_EQ(account.replenish(pool), 0U) << "too little for a frame";
  account.free(credit_floor / 2);
  EXPECT_EQ(account.replenish(pool), (credit_floor / 2) + 100);
  EXPECT_FALSE(account.spend(account.available() + 1));
}

TEST(AccountTest, WindowsTakeAtMostHalfOfThePoolAndGiveItAllBack) {
  CreditPool pool{.limit = 16 << 20};
  std::array<Account, 8> accounts;
  std::mt19937_64 random(1);
  for (int i = 0; i < 5000; ++i) {
    Account& account = accounts[random() % accounts.size()];
    const std::uint64_t cost = random() % (account.available() + 1);
    ASSERT_TRUE(account.spend(cost));
    account.hold(cost);
    account.free(random() % (account.in_use() + 1));
    if (account.low()) account.replenish(pool);
    ASSERT_GE(pool.left, pool.limit / 2);
    ASSERT_LE(account.available() + account.in_use(), credit_floor + pool.limit - pool.left);
  }
  EXPECT_LT(pool.left, pool.limit);
  for (Account& account : accounts) {
    account.free(account.in_use());
    account.shrink(pool);
  }
  EXPECT_EQ(pool.left, pool.limit);
}

TEST(AccountTest, LendsNoMoreThanThePoolHas) {
  CreditPool pool{.limit = 1000};
  Account account;
  EXPECT_TRUE(account.borrow(pool, 600));
  EXPECT_FALSE(account.borrow(pool, 401));
  EXPECT_EQ(account.in_use(), 600U);
  account.repay(pool, 600);
  EXPECT_TRUE(account.borrow(pool, 1000));
}

}  // namespace
}  // namespace weft::test
