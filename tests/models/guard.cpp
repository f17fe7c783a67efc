// The guard alone, with real threads. guard.pml checks every order of their steps; this checks that the C++ agrees.
#include "core/guard.hpp"

#include <gtest/gtest.h>

#include <future>
#include <thread>

#include "base/clock.hpp"

namespace weft::test {
namespace {

// Makes the guard light, where the build and the kernel allow it.
void lighten(Guard& guard) {
  Guard::prepare_process();
  guard.lock();
  guard.mutex().unlock();
}

void as_owner(Guard& guard, auto work) {
  const bool light = guard.enter_lightly();
  if (!light) guard.lock();
  work();
  light ? guard.leave_lightly() : guard.mutex().unlock();
}

bool another_thread_gets_in(Guard& guard) {
  const auto attempt = [&] {
    const bool taken = guard.try_take_over();
    if (taken) guard.mutex().unlock();
    return taken;
  };
  return std::async(std::launch::async, attempt).get();
}

TEST(Guard, EveryTakerGivesUpWhileTheOwnerStaysInside) {
  for (const bool thread_safe : {false, true}) {
    Guard guard(thread_safe);
    lighten(guard);
    as_owner(guard, [&] {
      EXPECT_FALSE(another_thread_gets_in(guard));
      EXPECT_FALSE(another_thread_gets_in(guard));
    });
    EXPECT_TRUE(another_thread_gets_in(guard));
  }
}

TEST(Guard, ASampleShowsAnyEntrySinceTheLastAndNeverHidesTheOwner) {
  using enum Guard::Place;
  for (const bool thread_safe : {false, true}) {
    Guard guard(thread_safe);
    lighten(guard);
    as_owner(guard, [] {});
    EXPECT_EQ(guard.sample_owner(), outside);
    EXPECT_EQ(guard.sample_owner(), unseen);
    EXPECT_TRUE(another_thread_gets_in(guard));

    // An entry by the mutex shows once, as `outside`. A light one shows until it has ended.
    lighten(guard);
    const bool light = guard.enter_lightly();
    if (!light) guard.lock();
    EXPECT_EQ(guard.sample_owner(), light ? inside : outside);
    EXPECT_FALSE(another_thread_gets_in(guard));
    light ? guard.leave_lightly() : guard.mutex().unlock();
    EXPECT_EQ(guard.sample_owner(), light ? outside : unseen);
  }
}

TEST(Guard, StayingLockedOutlastsLightening) {
  Guard guard(false);
  lighten(guard);
  guard.stay_locked();
  lighten(guard);
  EXPECT_FALSE(guard.enter_lightly());
  guard.leave_lightly();
}

TEST(Guard, LighteningDoesNotWaitForTheMutex) {
  Guard guard(false);
  guard.take_over();
  Guard::prepare_process();
  guard.mutex().unlock();
}

TEST(Guard, AnOwnerAndTwoTakersLoseNoUpdate) {
  Guard guard(false);
  lighten(guard);
  volatile std::uint64_t shared = 0;
  const auto add = [&] { shared = shared + 1; };
  const Time end = after(300ms);
  const auto take = [&](bool patient) {
    std::uint64_t added = 0;
    for (; Clock::now() < end; std::this_thread::sleep_for(10us)) {
      if (patient) guard.take_over();
      if (!patient && !guard.try_take_over()) continue;
      for (int i = 0; i < 100; ++i, ++added) add();
      guard.mutex().unlock();
    }
    return added;
  };
  auto keeper = std::async(std::launch::async, take, false);
  auto other = std::async(std::launch::async, take, true);
  std::uint64_t added = 0;
  for (; Clock::now() < end; ++added) as_owner(guard, add);
  added += keeper.get() + other.get();
  EXPECT_EQ(std::uint64_t{shared}, added);
}

}  // namespace
}  // namespace weft::test
