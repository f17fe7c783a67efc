// A waiter on a slow link spins for as long as its answer takes.
#include "link/rc/round_trip.hpp"

#include <gtest/gtest.h>

#include <thread>

#include "core/backoff.hpp"
#include "support/system.hpp"

namespace weft::test {
namespace {

TEST(RoundTrips, TheShortestOfSeveralIsReported) {
  SleepState sleep;
  rc::RoundTrip round_trip(sleep);
  for (std::uint64_t id = 1; round_trip.wants_sample(); ++id) {
    EXPECT_EQ(sleep.round_trip(), 0ns);
    round_trip.on_posted(id);
    round_trip.on_completed(id + 100);  // of another queue pair
    std::this_thread::sleep_for(id % 8 == 0 ? 200ms : 1ms);
    round_trip.on_completed(id);
  }
  EXPECT_GE(sleep.round_trip(), 1ms);
  EXPECT_LT(sleep.round_trip(), 200ms);
}

// The processor time that a waiter uses before it first sleeps.
Duration spin_with(Duration round_trip) {
  bool slept = false;
  const Duration start = thread_cpu_time();
  core::Backoff backoff;
  const auto poll = [&] {
    backoff.reset();  // so that it never yields, and finds no crowd
    return core::Backoff::Polled{slept, false};
  };
  backoff.wait(poll, [&] { slept = true; }, never, round_trip);
  return thread_cpu_time() - start;
}

// A waiter may be preempted, or have a stall charged to it. So one of many tries has to show each.
TEST(RoundTrips, AWaiterSpinsForSeveralButNotForLong) {
  const auto at_times = [](Duration round_trip, Duration least, Duration most) {
    for (int i = 0; i < 5000; ++i) {
      if (const Duration spun = spin_with(round_trip); spun >= least && spun < most) return true;
    }
    return false;
  };
  EXPECT_TRUE(at_times(0us, 50us, 200us));
  EXPECT_TRUE(at_times(100us, 750us, 900us));
  EXPECT_TRUE(at_times(1s, 1900us, 2200us));
}

}  // namespace
}  // namespace weft::test
