// IdTable: ids that are in use stay so, and the windows are bounded.
#include "parts/fixtures.hpp"

namespace weft::test {
namespace {

TEST(IdTableTest, AnOrphanedIdIsNotUsedAgainUntilItIsFreed) {
  IdTable ids;
  Operation operation(nullptr, Kind::send);
  const std::uint32_t first = ids.take(operation, 0);
  ids.orphan(first);
  EXPECT_TRUE(ids.in_use(first));
  EXPECT_EQ(ids.operation(first), nullptr);
  EXPECT_NE(ids.take(operation, 0), first);
  ids.free(first);
  EXPECT_FALSE(ids.in_use(first));
  EXPECT_EQ(ids.take(operation, 0), first);
  EXPECT_FALSE(ids.in_use(UINT32_MAX));
  EXPECT_EQ(ids.operation(UINT32_MAX), nullptr);
}

TEST(IdTableTest, AnOrphanKeepsItsShareOfTheAccessWindow) {
  IdTable ids;
  Operation operation(nullptr, Kind::put);
  ids.orphan(ids.take(operation, access_window - 1));
  EXPECT_TRUE(ids.has_room_for_access(1));
  EXPECT_FALSE(ids.has_room_for_access(2));
  ids.free(operation.id);
  EXPECT_TRUE(ids.has_room_for_access(access_window));
}

TEST(IdTableTest, RunsOutAtTheLimitThatThePeerChecks) {
  IdTable ids;
  Operation operation(nullptr, Kind::send);
  while (ids.has_free()) ids.take(operation, 0);
  EXPECT_EQ(operation.id, max_ids - 1);
  EXPECT_FALSE(ids.has_room_for_access(1));
}

}  // namespace
}  // namespace weft::test
