// Tray: its room comes back however its items are taken.
#include "front/ucp/tray.hpp"

#include <gtest/gtest.h>

namespace weft::ucp {
namespace {

TEST(UcpTray, IsWhollyFreeAfterItsLastItemHasThrown) {
  Tray tray;
  const auto fill = [&] {
    std::size_t count = 0;
    while (tray.put({})) ++count;
    return count;
  };
  const std::size_t capacity = fill();
  ASSERT_NE(capacity, 0U);
  for (std::size_t i = 0; i < capacity; ++i) {
    ASSERT_THROW(tray.take_all([](const Tray::Item&) { throw std::bad_alloc(); }), std::bad_alloc);
  }
  EXPECT_TRUE(tray.empty());
  EXPECT_EQ(fill(), capacity);
}

}  // namespace
}  // namespace weft::ucp
